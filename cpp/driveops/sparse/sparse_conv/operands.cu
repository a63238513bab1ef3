// Operand packing for the implicit GEMM: pads rows for aligned vector loads, and reorders a weight that cannot be read
// in place.
#include <limits>

#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/sparse/sparse_conv/operands.cuh"

namespace driveops::gpu {
namespace {

template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    sparse_conv_pad_rows_kernel(AnyTensor<2> matrix, int64_t num_columns, int64_t pitch, int64_t count, AnyArray rows) {
  if (thread_item() >= count) return;
  const int64_t row = thread_item() / pitch;
  const int64_t column = thread_item() - (row * pitch);
  rows.set(thread_item(), column < num_columns ? matrix.real_at<Real>(row, column) : 0);
}

// `packed` is [K, C / run, O, run], with zeros for padding.
template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    sparse_conv_pack_weight_kernel(AnyTensor<3> weight, int64_t num_columns, int64_t num_channels, Dims sizes,
                                   AnyArray packed) {
  const int64_t per_offset = sizes[1] * sizes[2] * sizes[3];
  const int64_t kernel_offset = thread_item() / per_offset;
  if (kernel_offset >= sizes[0]) return;
  const auto position = static_cast<uint32_t>(thread_item() - (kernel_offset * per_offset));
  const auto run = static_cast<uint32_t>(sizes[3]);
  const uint32_t column = position / run % static_cast<uint32_t>(sizes[2]);
  const uint32_t channel = (position / run / static_cast<uint32_t>(sizes[2]) * run) + (position % run);
  const bool exists = column < num_columns && channel < num_channels;
  packed.set(thread_item(), exists ? weight.real_at<Real>(column, kernel_offset, channel) : 0);
}

// kStepDepth, for the host.
int64_t step_depth(Arithmetic arithmetic) {
  return arithmetic.is_mma ? kQuadSize * 16 / dtype_bytes(arithmetic.dtype) : kPackWidth;
}

// Whether `axis` comes in whole, aligned packs.
bool has_packs(const TensorView& tensor, int axis, Arithmetic arithmetic) {
  const int64_t width = arithmetic.row_multiple();
  for (int other = 0; other < tensor.sizes.rank(); ++other) {
    if (other != axis && tensor.strides[other] % width != 0) return false;
  }
  return tensor.dtype == arithmetic.dtype && tensor.strides[axis] == 1 && tensor.sizes[axis] % width == 0 &&
         reinterpret_cast<uintptr_t>(tensor.data) % (width * dtype_bytes(tensor.dtype)) == 0;
}

// Float64 is for checking, and not worth a second kernel.
bool is_usable_in_place(const TensorView& weight, Arithmetic arithmetic) {
  const int64_t span = (weight.sizes[0] * weight.strides[0]) + (weight.sizes[2] * weight.strides[2]);
  return tuned("sparse_conv_packs_weight") == 0 && arithmetic.dtype != DType::kFloat64 && weight.numel() > 0 &&
         span <= std::numeric_limits<int32_t>::max() && weight.sizes[2] % arithmetic.row_multiple() == 0 &&
         (has_packs(weight, 2, arithmetic) || has_packs(weight, 0, arithmetic));
}

// For coalesced loads: with MMA a step of channels is innermost, and with FMA the columns.
Dims packed_sizes(const TensorView& weight, Arithmetic arithmetic) {
  const int64_t run = arithmetic.is_mma ? step_depth(arithmetic) : 1;
  const int64_t num_runs = ceil_div(round_up(weight.sizes[2], arithmetic.row_multiple()), run);
  const int64_t num_columns = round_up(weight.sizes[0], arithmetic.row_multiple());
  checked_count(num_runs * num_columns * run);
  return {weight.sizes[1], num_runs, num_columns, run};
}

}  // namespace

PackedMatrix::PackedMatrix(Context& context, const TensorView& tensor, Arithmetic arithmetic)
    : context_(context),
      tensor_(tensor),
      num_columns_(checked_count(round_up(tensor.sizes[1], arithmetic.row_multiple()))),
      scratch_(context, arithmetic.dtype, {has_packs(tensor, 1, arithmetic) ? 0 : tensor.sizes[0], num_columns_}) {}

void PackedMatrix::read() const {
  const TensorView& rows = scratch_.view();
  if (!is_scratch()) return;
  if (num_columns_ == tensor_.sizes[1]) return copy_tensor(context_, rows, tensor_);
  dispatch_real(rows.dtype, [&]<class Real>() {
    launch(context_, sparse_conv_pad_rows_kernel<Real>, thread_per_item(rows.numel()), AnyTensor<2>(tensor_),
           tensor_.sizes[1], num_columns_, rows.numel(), AnyArray(rows));
  });
}

void PackedMatrix::write() const {
  const TensorView& rows = scratch_.view();
  if (is_scratch()) copy_tensor(context_, tensor_, {rows.data, rows.dtype, tensor_.sizes, rows.strides});
}

PackedWeight::PackedWeight(Context& context, const TensorView& weight, Arithmetic arithmetic)
    : scratch_(context, arithmetic.dtype,
               is_usable_in_place(weight, arithmetic) ? Dims{0} : packed_sizes(weight, arithmetic)) {
  const TensorView& packed = scratch_.view();
  if (packed.sizes.rank() == 1) {
    const Major layout = has_packs(weight, 2, arithmetic) ? Major::kDepth : Major::kColumns;
    slices_ = {weight.data,
               weight.strides[1],
               static_cast<uint32_t>(weight.strides[layout == Major::kDepth ? 0 : 2]),
               static_cast<uint32_t>(step_depth(arithmetic)),
               static_cast<int>(weight.sizes[0]),
               layout};
    return;
  }
  slices_ = {packed.data,
             packed.numel() == 0 ? 0 : packed.strides[0],
             static_cast<uint32_t>(packed.strides[arithmetic.is_mma ? 2 : 1]),
             static_cast<uint32_t>(packed.strides[1]),
             static_cast<int>(packed.sizes[2]),
             arithmetic.is_mma ? Major::kDepth : Major::kColumns};
  dispatch_real(packed.dtype, [&]<class Real>() {
    launch(context, sparse_conv_pack_weight_kernel<Real>, thread_per_item(packed.numel()), AnyTensor<3>(weight),
           weight.sizes[0], weight.sizes[2], packed.sizes, AnyArray(packed));
  });
}

}  // namespace driveops::gpu
