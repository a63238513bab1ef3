// Two passes over the pairs that overlap: the first finds each box's best IoU, and the second each anchor's box.
// A warp has 32 consecutive anchors and one sample. Its lanes test 32 boxes at a time against the anchors' bounds.
#include <bit>

#include "driveops/boxes/assign_anchors/kernels.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {
namespace {

using Rectangle = AlignedRectangle<float>;

// Peaks are stored with their bits inverted. A greater IoU is then a smaller integer, and bytes of 0xff are 0.
__device__ __forceinline__ unsigned peak_key(float iou) { return ~std::bit_cast<unsigned>(iou); }

struct LaneAnchor {
  __device__ __forceinline__ explicit LaneAnchor(const AnchorJob& job) {
    const int64_t warps_per_sample = ceil_div(job.num_anchors, kWarpSize);
    sample = warp_item() / warps_per_sample;
    index = ((warp_item() % warps_per_sample) * kWarpSize) + lane_index();
    if (index < job.num_anchors && in_range(job.anchor_class(index), job.rules.num_classes)) {
      anchor_class = static_cast<int>(job.anchor_class(index));
      rectangle = AnchorJob::rectangle(job.anchors, index);
    }
  }

  // Calls `visit(box, IoU)` for the boxes that meet and overlap this anchor, in order. All lanes make the call.
  template <class Visit>
  __device__ __forceinline__ void for_each_box(const AnchorJob& job, const Visit& visit) const {
    const Rectangle bounds{warp_reduce_min(rectangle.left), warp_reduce_min(rectangle.bottom),
                           -warp_reduce_min(-rectangle.right), -warp_reduce_min(-rectangle.top)};
    for (int64_t first = 0; first < job.num_boxes; first += kWarpSize) {
      Rectangle own;
      if (first + lane_index() < job.num_boxes) own = AnchorJob::rectangle(job.boxes, sample, first + lane_index());
      unsigned near = __ballot_sync(kFullWarpMask, has_area(intersection_of(own, bounds)));
      for (; near != 0; near &= near - 1) {
        const int lane = first_lane(near);
        const Rectangle box{__shfl_sync(kFullWarpMask, own.left, lane), __shfl_sync(kFullWarpMask, own.bottom, lane),
                            __shfl_sync(kFullWarpMask, own.right, lane), __shfl_sync(kFullWarpMask, own.top, lane)};
        const int box_class = job.box_class(sample, first + lane);
        const bool meets = box_class == AnchorJob::kEveryClass || box_class == anchor_class;
        if (meets && has_area(intersection_of(rectangle, box))) {
          visit(static_cast<int32_t>(first + lane), aligned_iou(rectangle, box));
        }
      }
    }
  }

  int64_t sample;
  int64_t index;
  int anchor_class = AnchorJob::kNoClass;
  Rectangle rectangle;
};

// The rules are indexed by class, which would copy them to the stack if they were not __grid_constant__.
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<float>)
    assign_anchors_forward_peaks_kernel(const __grid_constant__ AnchorJob job, unsigned* peaks) {
  const LaneAnchor anchor(job);
  if (anchor.sample >= job.batch_size) return;
  anchor.for_each_box(job, [&](int32_t box, float iou) {
    unsigned* peak = peaks + job.peak_index(anchor.sample, box, anchor.anchor_class);
    if (peak_key(iou) < *peak) atomicMin(peak, peak_key(iou));  // a stale read costs only an atomic
  });
}

__global__ void __launch_bounds__(kBlockSize)
    assign_anchors_forward_matches_kernel(const __grid_constant__ AnchorJob job, const unsigned* peaks,
                                          int64_t* matches) {
  const LaneAnchor anchor(job);
  if (anchor.sample >= job.batch_size) return;
  AnchorVerdict verdict;
  anchor.for_each_box(job, [&](int32_t box, float iou) {
    const auto peak = std::bit_cast<float>(~peaks[job.peak_index(anchor.sample, box, anchor.anchor_class)]);
    verdict.meet(box, iou, peak, job.rules.min_iou[anchor.anchor_class]);
  });
  if (anchor.index >= job.num_anchors) return;
  matches[(anchor.sample * job.num_anchors) + anchor.index] =
      anchor.anchor_class == AnchorJob::kNoClass ? kIgnoredAnchor : verdict.match(job.rules, anchor.anchor_class);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void assign_anchors_cuda(Context& context, const AnchorJob& job, int64_t* matches) {
  const Grid grid = warp_per_item(job.batch_size * ceil_div(job.num_anchors, kWarpSize));
  const Scratch<unsigned> peaks(context, job.num_peaks());
  if (job.num_peaks() > 0) {
    memset_async(context, peaks.data(), job.num_peaks() * int64_t{sizeof(unsigned)}, 0xff);
    launch(context, assign_anchors_forward_peaks_kernel, grid, job, peaks.data());
  }
  launch(context, assign_anchors_forward_matches_kernel, grid, job, peaks.data(), matches);
}

}  // namespace driveops::gpu
