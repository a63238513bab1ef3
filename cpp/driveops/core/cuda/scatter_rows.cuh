// The row-pooling engine: each row of a target becomes the sum of its terms, and a term is a weighted row of channels.
// An operator's kernel only lists the terms. They are then summed with atomics, or sorted and summed in a fixed order.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {

// A second factor of the terms, which differs between groups of channels.
struct GroupWeights {
  const void* data = nullptr;  // [terms / terms_per_row, num_groups] of Real, for equal groups of channels
  int64_t num_groups = 1;
  int64_t terms_per_row = 1;
};

class RowScatter {
 public:
  enum class Weights : uint8_t { kNone, kListed };

  // `target` is [batch, channels, rows], dense in either layout, aligned and not empty.
  RowScatter(Context& context, const char* operator_name, const TensorView& target, int64_t num_terms, Weights weights);

  // For the operator to fill: `batch * rows + row` of each term, or kNoKey for one that adds nothing.
  [[nodiscard]] uint32_t* rows() const { return rows_.data(); }

  // Likewise, with Weights::kListed.
  template <class Real>
  [[nodiscard]] Real* weights() const {
    return static_cast<Real*>(weights_.data());
  }

  // `sources` is [S, channels] in the target's type, with a channel stride of 1. Each is the row of equally many
  // consecutive terms. Writes the whole target, and uses the lists up.
  void run(const TensorView& sources, const GroupWeights& groups = {}) const;

 private:
  Context& context_;
  TensorView target_;
  int64_t num_terms_;
  Scratch<uint32_t> rows_;
  Buffer weights_;
};

// The rows of a channels-last tensor, as `sources`.
TensorView rows_of_channels_last(const TensorView& tensor);

}  // namespace driveops::gpu
