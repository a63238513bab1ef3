#include "bindings/torch/torch_context.h"

#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <array>
#include <string>

#include "bindings/torch/cached_memory.h"
#include "bindings/torch/cuda.h"
#include "driveops/core/block_cache.h"
#include "driveops/core/checker.h"
#include "driveops/core/error.h"

namespace driveops::torch_binding {
namespace {

// torch's number for each DType but the last, in order.
const auto& dtype_codes() {
  static const std::array codes{
      aoti_torch_dtype_float16(), aoti_torch_dtype_bfloat16(), aoti_torch_dtype_float32(), aoti_torch_dtype_float64(),
      aoti_torch_dtype_int32(),   aoti_torch_dtype_int64(),    aoti_torch_dtype_uint8(),   aoti_torch_dtype_int8(),
      aoti_torch_dtype_int16(),   aoti_torch_dtype_bool(),
  };
  static_assert(codes.size() == static_cast<size_t>(DType::kOther));
  return codes;
}

}  // namespace

TorchContext::Device::Device(const Tensor& tensor) {
  if (!tensor.defined()) return;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &type));
  if (type != aoti_torch_device_type_cpu()) TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(tensor.get(), &index));
}

std::string TorchContext::Device::name() const {
  if (type == aoti_torch_device_type_cuda()) return "cuda:" + std::to_string(index);
  return type == aoti_torch_device_type_cpu() ? "cpu" : "another device";
}

TorchContext::TorchContext(const char* operator_name, const Tensor& first, bool deterministic)
    : Context(plan_trial() != nullptr && plan_trial()->is_planning),
      operator_name_(operator_name),
      device_(first),
      cuda_{emulated_cuda_library(), nullptr, deterministic} {
  if (device_.type != aoti_torch_device_type_cuda()) return;
  cuda_.library = &cuda_library();
  guard_.emplace(device_.index);
  cuda_.stream = current_cuda_stream(device_.index);
}

TensorView TorchContext::view(const Tensor& tensor) const {
  if (!tensor.defined()) return {};  // None, which every check refuses
  if (const Device device(tensor); device != device_) {
    Checker(operator_name_).fail("tensors", "on one device", device_.name() + " and " + device.name());
  }
  int32_t code = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  const auto dtype = static_cast<DType>(std::ranges::find(dtype_codes(), code) - dtype_codes().begin());
  const auto sizes = tensor.sizes();
  // The const pointer, since asking for a mutable one would copy a lazily cloned tensor. No operator writes an input.
  void* data = const_cast<void*>(tensor.const_data_ptr());
  return {is_planning() ? unreadable_like(data) : data, dtype, Dims(std::span(sizes.data(), sizes.size())),
          Dims(std::span(tensor.strides().data(), sizes.size()))};
}

std::optional<TensorView> TorchContext::view(const OptionalTensor& tensor) const {
  return tensor ? std::optional(view(*tensor)) : std::nullopt;
}

int TorchContext::num_threads() const { return static_cast<int>(torch::stable::get_num_threads()); }

void TorchContext::run_concurrently(int count, FunctionRef<void(int)> work) {
  torch::stable::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) work(static_cast<int>(worker));
  });
}

AtenTensorHandle TorchContext::allocate(DType dtype, const Dims& sizes, const Dims& strides) const {
  AtenTensorHandle tensor = nullptr;
  if (aoti_torch_empty_strided(sizes.rank(), sizes.data(), strides.data(), dtype_codes().at(static_cast<size_t>(dtype)),
                               device_.type, device_.index, &tensor) != AOTI_TORCH_SUCCESS) {
    // The ABI does not give the reason.
    const bool on_cpu = device_.type == aoti_torch_device_type_cpu();
    throw OutOfMemory(
        std::string(operator_name_) + ": out of memory, asking for " +
        std::to_string(sizes.product() * dtype_bytes(dtype)) + " bytes" +
        (on_cpu ? "" : " on " + device_.name() + ", unless an earlier CUDA error has made that GPU unusable"));
  }
  return tensor;
}

Allocation TorchContext::allocate_scratch(int64_t bytes) {
  if (trial_ != nullptr) return trial_->scratch.allocate(bytes);
  Allocation allocation{host_can_read() ? allocate_own_scratch(bytes) : nullptr};
  if (allocation.data != nullptr) return allocation;
  auto* tensor = allocate(DType::kUInt8, {bytes}, {1});
  allocation.handle = tensor;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(tensor, &allocation.data));
  return allocation;
}

void TorchContext::release_scratch(const Allocation& allocation) noexcept {
  if (trial_ != nullptr) {
    trial_->scratch.release(allocation);
  } else if (allocation.handle == nullptr) {
    release_own_scratch(allocation.data);
  } else {
    aoti_torch_delete_tensor_object(static_cast<AtenTensorHandle>(allocation.handle));
  }
}

void* TorchContext::allocate_output(DType dtype, const Dims& sizes, const Dims& strides) {
  if (const int64_t bytes = sizes.product() * dtype_bytes(dtype); bytes >= BlockCache::kMinBytes && host_can_read()) {
    if (const Tensor empty(allocate(dtype, {0}, {1})); give_cached_block(empty, bytes)) {
      AtenTensorHandle tensor = nullptr;
      TORCH_ERROR_CODE_CHECK(
          aoti_torch__reinterpret_tensor(empty.get(), sizes.rank(), sizes.data(), strides.data(), 0, &tensor));
      return outputs_.emplace_back(tensor).mutable_data_ptr();
    }
  }
  if (!is_planning()) return outputs_.emplace_back(allocate(dtype, sizes, strides)).mutable_data_ptr();
  constexpr std::array<int64_t, Dims::kMaxRank> kZeros{};  // an upper bound may be larger than any memory
  outputs_.emplace_back(allocate(dtype, sizes, Dims(std::span(kZeros.data(), sizes.rank()))));
  return unreadable_like(nullptr);
}

Tensor TorchContext::borrow(const TensorView& view) const {
  // An emulated GPU's memory is the host's.
  const int32_t device_type = emulated_cuda_library() == nullptr ? device_.type : aoti_torch_device_type_cpu();
  AtenTensorHandle tensor = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_create_tensor_from_blob(
      view.data, view.sizes.rank(), view.sizes.data(), view.strides.data(), 0,
      dtype_codes().at(static_cast<size_t>(view.dtype)), device_type, device_.index, &tensor));
  return Tensor(tensor);
}

// The forms with a result of their own are those that autocast leaves alone. A reduction in reduced precision is one in
// the result's type, so torch's setting for it does not reach a float32 result.
void TorchContext::multiply_matrices(const TensorView& result, const TensorView& left, const TensorView& right) {
  using torch::stable::detail::from;
  if (is_planning()) return;
  const bool widens = left.dtype != result.dtype;
  std::array<StableIValue, 4> stack{from(borrow(left)), from(borrow(right))};
  if (widens) stack[2] = from(torch::headeronly::ScalarType::Float);
  stack[widens ? 3 : 2] = from(borrow(result));
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher("aten::bmm", widens ? "dtype_out" : "out", stack.data(), TORCH_ABI_VERSION));
  torch::stable::detail::to<Tensor>(stack[0]);  // releases the handle that the call returns
}

}  // namespace driveops::torch_binding
