#include "driveops/core/memory.h"

#include <new>
#include <stdexcept>

#include "driveops/core/platform.h"

namespace driveops {
namespace {

// The first write to each fresh page is a fault, and those faults outweigh most kernels. With huge pages
// there are 512 times fewer. It is only advice: a system that has none ignores it.
void advise_huge_pages(const Context& context, void* data, int64_t bytes) {
  if (bytes >= 2 * kHugePageBytes && context.host_can_read()) platform::advise_huge_pages(data, bytes);
}

}  // namespace

TensorView new_output(Context& context, DType dtype, const Dims& sizes, Layout layout) {
  return new_output(context, kOnlyResult, dtype, sizes, layout);
}

TensorView new_output(Context& context, const char* name, DType dtype, const Dims& sizes, Layout layout) {
  const Result result{name, dtype, sizes, dense_strides(sizes, layout)};
  void* data = context.allocate_result(result);
  advise_huge_pages(context, data, result.bytes());
  return {data, dtype, sizes, result.strides};
}

TensorView new_gradient(Context& context, const TensorView& input, bool needed, Layout layout) {
  if (context.is_planning()) throw std::invalid_argument("driveops: only forward functions take a Planner");
  return needed ? new_output(context, input.dtype, input.sizes, layout) : new_output(context, input.dtype, {0});
}

Buffer::Buffer(Context& context, int64_t count, int64_t element_bytes) : context_(context) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, element_bytes, &bytes)) throw std::bad_array_new_length();
  if (bytes == 0) return;
  allocation_ = context.allocate_scratch(bytes);
  advise_huge_pages(context, allocation_.data, bytes);
}

Buffer::~Buffer() {
  if (allocation_.data != nullptr) context_.release_scratch(allocation_);
}

ScratchTensor::ScratchTensor(Context& context, DType dtype, const Dims& sizes)
    : buffer_(context, sizes.product(), dtype_bytes(dtype)),
      view_{buffer_.data(), dtype, sizes, dense_strides(sizes)} {}

}  // namespace driveops
