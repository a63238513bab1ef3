// Stream compaction gives a task's boxes their slots in order.
#include "driveops/boxes/center_targets/kernels.h"
#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/launch.cuh"

namespace driveops::gpu {
namespace {

// A block per sample and task. The first task's block also answers for the padding.
template <class Real>
__global__ void __launch_bounds__(kBlockSize, 1)
    center_targets_forward_kernel(const __grid_constant__ CenterEncoder encoder) {
  auto& listed = shared<BlockList<int64_t, kBlockSize>>();
  const int64_t sample = blockIdx.x / encoder.num_tasks;
  const auto task = static_cast<int>(blockIdx.x % encoder.num_tasks);
  const int64_t first_slot = blockIdx.x * encoder.num_slots;

  int64_t taken = 0;
  for (int64_t first = 0; first < encoder.num_boxes; first += kBlockSize) {
    const int64_t box = first + thread_index();
    const bool exists = box < encoder.num_boxes;
    const int owner = exists ? encoder.task_of(encoder.labels.integer_at(sample, box)) : -1;
    if (exists && owner < 0 && task == 0) encoder.leave_undrawn(sample, box);
    const int count = listed.refill(owner == task, [&] { return box; });
    if (thread_index() < count) {
      const int64_t slot = taken + thread_index();
      if (slot < encoder.num_slots) {
        encoder.fill_slot<Real>(first_slot + slot, sample, listed.entries[thread_index()]);
      } else {
        encoder.leave_undrawn(sample, listed.entries[thread_index()]);
      }
    }
    taken += count;
  }
  for (int64_t slot = taken + thread_index(); slot < encoder.num_slots; slot += kBlockSize)
    encoder.clear_slot(first_slot + slot);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void center_targets_cuda(Context& context, const CenterEncoder& encoder) {
  dispatch_real(encoder.boxes.array.dtype, [&]<class Real>() {
    launch(context, center_targets_forward_kernel<Real>, Grid{encoder.batch_size * encoder.num_tasks}, encoder);
  });
}

}  // namespace driveops::gpu
