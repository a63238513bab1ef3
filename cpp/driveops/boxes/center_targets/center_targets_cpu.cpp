#include <cstring>

#include "driveops/boxes/center_targets/kernels.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// CenterEncoder::clear_slot for a run of slots. Most slots are empty, so this is the bulk of the writing.
void clear_slots(const CenterEncoder& encoder, Range slots) {
  if (slots.size() == 0) return;
  const auto fill = [&]<class T>(T* rows, int64_t row_size, int byte) {
    std::memset(rows + (slots.begin * row_size), byte, slots.size() * row_size * sizeof(T));
  };
  fill(static_cast<char*>(encoder.regression.data), encoder.num_targets * dtype_bytes(encoder.regression.dtype), 0);
  fill(encoder.indices, 1, 0);
  fill(encoder.mask, 1, 0);
  fill(encoder.box_indices, 1, -1);
  fill(encoder.cells, 2, 0);
  fill(encoder.radii, 1, kNoRadius);
}

template <class Real>
void encode_sample(const CenterEncoder& encoder, int64_t sample) {
  const auto first_slot = [&](int task) { return ((sample * encoder.num_tasks) + task) * encoder.num_slots; };
  int64_t taken[kMaxCenterTasks] = {};
  for (int64_t box = 0; box < encoder.num_boxes; ++box) {
    const int task = encoder.task_of(encoder.labels.integer_at(sample, box));
    if (task >= 0 && taken[task] < encoder.num_slots) {
      encoder.fill_slot<Real>(first_slot(task) + taken[task]++, sample, box);
    } else {
      encoder.leave_undrawn(sample, box);
    }
  }
  for (int task = 0; task < encoder.num_tasks; ++task)
    clear_slots(encoder, {first_slot(task) + taken[task], first_slot(task + 1)});
}

}  // namespace

void center_targets_cpu(Context& context, const CenterEncoder& encoder) {
  constexpr double kOperationsPerBox = 200;
  const double per_sample = (static_cast<double>(encoder.num_boxes) * kOperationsPerBox) +
                            static_cast<double>(encoder.num_tasks * encoder.num_slots * encoder.num_targets);
  const Workers workers(context, static_cast<double>(encoder.batch_size) * per_sample);
  dispatch_real(encoder.boxes.array.dtype, [&]<class Real>() {
    workers.run(encoder.batch_size, [&](int64_t sample, int /*worker*/) { encode_sample<Real>(encoder, sample); });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
