// Brute force over points and boxes: an AABB test, then the floating-point filter, and float64 only near a face.
#include "driveops/boxes/points_in_boxes/kernels.h"
#include "driveops/boxes/prepared.cuh"
#include "driveops/core/cuda/copy.cuh"

namespace driveops::gpu {
namespace {

struct Counts {
  int64_t batch_size;
  int64_t num_points;
  int64_t num_boxes;
};

// A thread per point; its warp reads each box as a broadcast. It fills `first_boxes`, or else a cleared mask.
__global__ void __launch_bounds__(kBlockSize)
    points_in_boxes_forward_kernel(Points points, const FilteredOrientedBox* boxes, Counts counts, int64_t* first_boxes,
                                   uint8_t* mask) {
  const int64_t flat_index = thread_item();
  const int64_t batch = flat_index / counts.num_points;
  if (batch >= counts.batch_size) return;
  const int64_t point = flat_index - (batch * counts.num_points);
  const auto rounded = points.at<float>(batch, point);
  int64_t found = -1;
  for (int64_t box = 0; box < counts.num_boxes && found < 0; ++box) {
    if (!points.is_in(boxes[(batch * counts.num_boxes) + box], batch, point, rounded)) continue;
    if (first_boxes == nullptr) {
      mask[(flat_index * counts.num_boxes) + box] = 1;
    } else {
      found = box;
    }
  }
  if (first_boxes != nullptr) first_boxes[flat_index] = found;
}

// Stream compaction, with a block per box that goes through the points in order until it has enough.
__global__ void __launch_bounds__(kBlockSize)
    sample_points_in_boxes_forward_kernel(Points points, const FilteredOrientedBox* boxes, Counts counts,
                                          int64_t num_samples, int64_t* samples) {
  auto& list = shared<BlockList<int64_t, kBlockSize>>();
  const int64_t batch = blockIdx.x / counts.num_boxes;
  samples += blockIdx.x * num_samples;
  int64_t found = 0;
  for (int64_t first = 0; first < counts.num_points && found < num_samples; first += kBlockSize) {
    const int64_t point = first + thread_index();
    const bool inside =
        point < counts.num_points && points.is_in(boxes[blockIdx.x], batch, point, points.at<float>(batch, point));
    const int count = list.refill(inside, [&]() { return point; });
    if (thread_index() < count && found + thread_index() < num_samples)
      samples[found + thread_index()] = list.entries[thread_index()];
    found += count;
  }
  __syncthreads();
  for (int64_t slot = found + thread_index(); slot < num_samples; slot += kBlockSize)
    samples[slot] = found == 0 ? -1 : samples[slot % found];
}

Counts counts_of(const PointsAndBoxes& scene) { return {scene.batch_size(), scene.num_points(), scene.num_boxes()}; }

void launch_points_in_boxes(Context& context, const PointsAndBoxes& scene, int64_t* first_boxes, uint8_t* mask) {
  const PreparedOrientedBoxes boxes(context, scene);
  launch(context, points_in_boxes_forward_kernel, thread_per_item(scene.batch_size() * scene.num_points()),
         Points(scene), boxes.data(), counts_of(scene), first_boxes, mask);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void points_in_boxes_cuda(Context& context, const PointsAndBoxes& scene,
                                                 const TensorView& first_boxes) {
  launch_points_in_boxes(context, scene, first_boxes.as<int64_t>(), nullptr);
}

DRIVEOPS_CUDA_LAUNCHER void points_in_boxes_mask_cuda(Context& context, const PointsAndBoxes& scene,
                                                      const TensorView& mask) {
  clear_tensor(context, mask);
  launch_points_in_boxes(context, scene, nullptr, mask.as<uint8_t>());
}

DRIVEOPS_CUDA_LAUNCHER void sample_points_in_boxes_cuda(Context& context, const PointsAndBoxes& scene,
                                                        const TensorView& samples) {
  const PreparedOrientedBoxes boxes(context, scene);
  launch(context, sample_points_in_boxes_forward_kernel, {scene.batch_size() * scene.num_boxes()}, Points(scene),
         boxes.data(), counts_of(scene), samples.sizes[2], samples.as<int64_t>());
}

}  // namespace driveops::gpu
