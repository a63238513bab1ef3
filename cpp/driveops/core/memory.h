// Results and scratch memory, taken from a Context.
#pragma once

#include <cstdint>

#include "driveops/core/context.h"
#include "driveops/core/conversions.h"
#include "driveops/core/inline.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

inline constexpr int64_t kCacheLineBytes = 64;
inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// An operator's only result: dense, and uninitialised.
TensorView new_output(Context& context, DType dtype, const Dims& sizes, Layout layout = Layout::kContiguous);

// One of several, under the name of its member in the struct that the operator returns.
TensorView new_output(Context& context, const char* name, DType dtype, const Dims& sizes,
                      Layout layout = Layout::kContiguous);

// The gradient for `input`, or an empty tensor of shape [0] in its place if it is not `needed`.
TensorView new_gradient(Context& context, const TensorView& input, bool needed, Layout layout = Layout::kContiguous);

// Uninitialised bytes that live as long as this object.
class Buffer {
 public:
  Buffer(Context& context, int64_t count, int64_t element_bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  [[nodiscard]] DRIVEOPS_HOST_INLINE void* data() const { return allocation_.data; }

 private:
  Context& context_;
  Allocation allocation_;
};

// An uninitialised array of a trivial type.
template <class T>
class Scratch {
 public:
  DRIVEOPS_HOST_INLINE Scratch(Context& context, int64_t count) : buffer_(context, count, sizeof(T)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  DRIVEOPS_HOST_INLINE ~Scratch() = default;

  [[nodiscard]] DRIVEOPS_HOST_INLINE T* data() const { return static_cast<T*>(buffer_.data()); }
  DRIVEOPS_HOST_INLINE T& operator[](int64_t index) const { return data()[index]; }

 private:
  Buffer buffer_;
};

// An uninitialised, contiguous tensor.
class ScratchTensor {
 public:
  ScratchTensor(Context& context, DType dtype, const Dims& sizes);
  ScratchTensor(const ScratchTensor&) = delete;
  ScratchTensor& operator=(const ScratchTensor&) = delete;
  DRIVEOPS_HOST_INLINE ~ScratchTensor() = default;

  [[nodiscard]] DRIVEOPS_HOST_INLINE const TensorView& view() const { return view_; }

 private:
  Buffer buffer_;
  TensorView view_;
};

}  // namespace driveops
