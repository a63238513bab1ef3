// The order in which every kind of NMS visits its boxes.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/core/cuda/sort.cuh"

namespace driveops::gpu {

// Buffers to initialise before any box is decided. The first kernel does so, which saves two memsets.
struct InitBuffers {
  uint32_t* zeros;
  int64_t num_zeros;
  int64_t* kept;  // to be -1
  int64_t num_kept;
};

// An argsort by descending score. Float64 takes two stable sorts: by the low half of its keys, then by the high half.
class ScoreOrder {
 public:
  ScoreOrder(Context& context, const TensorView& scores, const InitBuffers& init);

  // The index of the box of each rank.
  [[nodiscard]] const uint32_t* order() const { return order_; }

 private:
  Scratch<uint32_t> keys_;
  std::optional<RadixSort> first_;
  std::optional<RadixSort> last_;
  const uint32_t* order_;
};

}  // namespace driveops::gpu
