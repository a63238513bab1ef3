// Scatter-add of rows: target[rows[i]] += weights[i] * sources[source_rows[i]]. Each i is a term.
//
// An operator's kernel only lists the terms' indices and weights. They are then summed with atomics, or by a sort and a
// segment reduction, which is deterministic and is also the faster for a large target with few terms.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/core/memory.h"

namespace driveops::gpu {

// A second factor of the terms, which differs between groups of channels.
struct GroupWeights {
  const void* data = nullptr;  // [terms / terms_per_row, num_groups] of Real, for equal groups of channels
  int64_t num_groups = 1;
  int64_t terms_per_row = 1;
};

struct Terms;

class RowScatterAdd {
 public:
  // What the operator lists for each term. It always lists the target row.
  enum class Fields : uint8_t { kRowsOnly, kWeights, kWeightsAndSources };

  // `target` is [batch, channels, rows], dense in either layout, aligned and not empty.
  RowScatterAdd(Context& context, const char* operator_name, const TensorView& target, int64_t num_terms,
                Fields fields);

  // For the operator to fill: `batch * rows + row` of each term, or kNoKey for one that adds nothing.
  [[nodiscard]] uint32_t* rows() const { return rows_.data(); }

  // Likewise, where they are listed.
  template <class Real>
  [[nodiscard]] Real* weights() const {
    return static_cast<Real*>(weights_.data());
  }

  [[nodiscard]] uint32_t* sources() const { return sources_.data(); }

  // `sources` is [S, channels] in the target's type, with a channel stride of 1. Unless they are listed, each is the
  // row of equally many consecutive terms. Writes the whole target, and uses the lists up.
  void run(const TensorView& sources, const GroupWeights& groups = {}) const;

  // The same, but adds to the target, which is a channels-last Accumulator for the type of `sources`.
  void add(const TensorView& sources) const;

 private:
  [[nodiscard]] Terms terms_of(const TensorView& sources, const GroupWeights& groups) const;

  Context& context_;
  TensorView target_;
  int64_t num_terms_;
  Scratch<uint32_t> rows_;
  Buffer weights_;
  Scratch<uint32_t> sources_;
};

// How many terms to list at a time, where a scatter-add is done in chunks.
inline int64_t terms_per_chunk() { return num_multiprocessors() * tuned("scatter_chunk_terms_per_sm"); }

// A dense tensor whose channels are innermost, as `sources` and as a `target`.
TensorView as_rows(const TensorView& tensor, int64_t num_channels);
TensorView as_target(const TensorView& tensor, int64_t num_channels);

}  // namespace driveops::gpu
