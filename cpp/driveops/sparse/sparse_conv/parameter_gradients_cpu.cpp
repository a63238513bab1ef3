// The weight's gradient as a split-K GEMM over each kernel offset's index pairs, and the bias's as a column sum. The
// rows are cut into chunks that follow from the sizes alone, and their partial sums are added in order: so the result
// does not depend on the number of threads.
#include <algorithm>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/gemm.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"
#include "driveops/sparse/sparse_conv/index_pairs.h"
#include "driveops/sparse/sparse_conv/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileRows = 512;  // that stay in L2 from one kernel offset to the next
constexpr int64_t kMaxPairs = 64;   // that stay in L1
constexpr int64_t kMaxChunks = 64;
constexpr int64_t kLookahead = 12;

constexpr int kMaxBlockRows = 4 * kGemmVectors;
template <int kVectors>
constexpr int kRowsAtOnce = kVectors == kGemmVectors ? kGemmRows : kMaxBlockRows / kVectors;

template <class Real>
DRIVEOPS_INLINE void add_row(Real* sums, const Real* row, int64_t size) {
  for_each_vector<Real>(size, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    store(sums + first, load(sums + first, count) + load(row + first, count), count);
  });
}

// The micro-kernel: adds to sums [O, C] the outer products of pairs, whose outputs are rows of the output's gradient.
template <class Real>
struct OuterProducts {
  const Pair<Real>* pairs;
  int64_t num_pairs;    // from 1 to kMaxPairs
  int64_t num_outputs;  // at least kMaxBlockRows
  int64_t num_channels;
  Real* sums;

  void add() const {
    for_each_span<Real>(num_channels, [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      constexpr int kAtOnce = std::min(kVectors, kGemmVectors);
      for (int vector = 0; vector < kVectors; vector += kAtOnce)
        add_strip<kAtOnce>(first + (vector * kLanes<Real>), count);
    });
  }

  // The first block of rows also gathers the features, which the others then find in L1.
  template <int kVectors, class Count>
  [[gnu::noinline]] void add_strip(int64_t channel, Count count) const {
    Vec<Real> gathered[kMaxPairs][kVectors];
    add_block<true>(gathered, 0, channel, count);
    for (int64_t row = kRowsAtOnce<kVectors>; row < num_outputs; row += kRowsAtOnce<kVectors>)
      add_block<false>(gathered, row, channel, count);
  }

  template <bool kGathers, int kVectors, class Count>
  DRIVEOPS_INLINE void add_block(Vec<Real> (*gathered)[kVectors], int64_t first_row, int64_t channel,
                                 Count count) const {
    constexpr int kRows = kRowsAtOnce<kVectors>;
    const int64_t start = std::min(first_row, num_outputs - kRows);  // the last block overlaps the one before
    Vec<Real> products[kRows][kVectors] = {};
    const Pair<Real>* pair = pairs;
    const Pair<Real>* end = pairs + num_pairs;
    do {
      Vec<Real> features[kVectors];
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        if constexpr (kGathers) {
          __builtin_prefetch(pair[kLookahead].input + channel + (vector * kLanes<Real>));
          (*gathered)[vector] = load(pair->input + channel + (vector * kLanes<Real>), count);
        }
        features[vector] = (*gathered)[vector];
      }
      if constexpr (kGathers) __builtin_prefetch(pair[kLookahead].output);
      const Real* gradient = pair->output + start;
      asm("" : "+r"(gradient));  // or each row gets an index register of its own, and they run out
#pragma GCC unroll 16
      for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector)
          products[row][vector] = multiply_add(broadcast(gradient[row]), features[vector], products[row][vector]);
      }
      ++gathered;
    } while (++pair < end);
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      if (start + row < first_row) continue;
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector) {
        Real* target = sums + ((start + row) * num_channels) + channel + (vector * kLanes<Real>);
        store(target, load(target, count) + products[row][vector], count);
      }
    }
  }
};

template <class Real>
void weight_gradient(Context& context, const Convolution& convolution, const TensorView& grad_output,
                     const TensorView& grad_weight) {
  const Rulebook& rules = convolution.rules;
  const int64_t num_outputs = std::max<int64_t>(grad_weight.sizes[0], kMaxBlockRows);
  const int64_t num_channels = grad_weight.sizes[2];
  const int64_t per_offset = num_outputs * num_channels;
  const DenseTensor features(context, convolution.features, kDTypeOf<Real>);
  const DenseTensor dense(context, grad_output, kDTypeOf<Real>);
  const bool is_narrow = num_outputs > grad_weight.sizes[0];
  const ScratchTensor padded(context, kDTypeOf<Real>, {is_narrow ? rules.num_outputs : 0, num_outputs});
  if (padded.view().numel() > 0) {
    clear_tensor(context, padded.view());
    copy_tensor(context, {padded.view().data, kDTypeOf<Real>, grad_output.sizes, padded.view().strides}, dense.view());
  }
  Real* gradient = (is_narrow ? padded.view() : dense.view()).template as<Real>();

  // All partial sums together take no more than half as much memory as the gradient of the output.
  const int64_t max_chunks = std::clamp<int64_t>(grad_output.numel() / 2 / grad_weight.numel(), 1, kMaxChunks);
  const Partition chunks{rules.num_outputs,
                         round_up(std::max<int64_t>(ceil_div(rules.num_outputs, max_chunks), 1), kTileRows)};
  const int64_t num_chunks = std::max<int64_t>(chunks.count(), 1);
  const Scratch<Real> sums(context, rules.kernel_volume * num_chunks * per_offset);  // [K, chunks, O, C]

  const Workers workers(context,
                        static_cast<double>(grad_weight.numel()) * ((static_cast<double>(rules.num_outputs) / 8) + 1));
  const Partition groups = workers.split(rules.kernel_volume, num_chunks);
  workers.run(num_chunks * groups.count(), [&](int64_t task, int) {
    const int64_t chunk = task / groups.count();
    const Range rows = chunks[chunk];
    const Range offsets = groups[task % groups.count()];
    const auto sums_of = [&](int64_t kernel_offset) {
      return &sums[((kernel_offset * num_chunks) + chunk) * per_offset];
    };
    for (int64_t kernel_offset = offsets.begin; kernel_offset < offsets.end; ++kernel_offset)
      std::memset(sums_of(kernel_offset), 0, per_offset * sizeof(Real));
    Pair<Real> pairs[kTileRows + kPaddingPairs];
    for (int64_t first = rows.begin; first < rows.end; first += kTileRows) {
      for (int64_t kernel_offset = offsets.begin; kernel_offset < offsets.end; ++kernel_offset) {
        const int64_t num_pairs =
            list_pairs(rules, kernel_offset, {first, std::min(first + kTileRows, rows.end)}, features.view().as<Real>(),
                       num_channels, gradient + (first * num_outputs), num_outputs, pairs);
        if (num_pairs == 0) continue;
        const Partition parts{num_pairs, ceil_div(num_pairs, ceil_div(num_pairs, kMaxPairs))};
        for (int64_t part = 0; part < parts.count(); ++part)
          OuterProducts<Real>{pairs + parts[part].begin, parts[part].size(), num_outputs, num_channels,
                              sums_of(kernel_offset)}
              .add();
      }
    }
  });
  workers.run(rules.kernel_volume, [&](int64_t kernel_offset, int) {
    Real* total = &sums[kernel_offset * num_chunks * per_offset];
    for (int64_t chunk = 1; chunk < num_chunks; ++chunk) add_row(total, total + (chunk * per_offset), per_offset);
    char* target = grad_weight.as<char>() + (kernel_offset * grad_weight.strides[1] * dtype_bytes(grad_weight.dtype));
    copy_matrix({target, grad_weight.dtype, grad_weight.strides[0], grad_weight.strides[2]}, {total, num_channels, 1},
                grad_weight.sizes[0], num_channels);
  });
}

template <class Real>
void bias_gradient(Context& context, const TensorView& grad_output, const TensorView& grad_bias) {
  const int64_t num_columns = grad_bias.numel();
  const DenseTensor gradient(context, grad_output, kDTypeOf<Real>);
  const Partition chunks{grad_output.sizes[0], 2 * kTileRows};
  const Scratch<Real> sums(context, (chunks.count() + 1) * num_columns);  // the total comes first
  std::memset(sums.data(), 0, (chunks.count() + 1) * num_columns * sizeof(Real));
  Workers(context, static_cast<double>(grad_output.numel())).run(chunks.count(), [&](int64_t chunk, int) {
    for (int64_t row = chunks[chunk].begin; row < chunks[chunk].end; ++row)
      add_row(&sums[(chunk + 1) * num_columns], gradient.view().as<Real>() + (row * num_columns), num_columns);
  });
  for (int64_t chunk = 1; chunk <= chunks.count(); ++chunk)
    add_row(sums.data(), &sums[chunk * num_columns], num_columns);
  store_elements(grad_bias, 0, sums.data(), num_columns);
}

}  // namespace

void sparse_weight_gradient_cpu(Context& context, const Convolution& convolution, const TensorView& grad_output,
                                const TensorView& grad_weight) {
  dispatch_real(grad_output.dtype,
                [&]<class Real>() { weight_gradient<Real>(context, convolution, grad_output, grad_weight); });
}

void sparse_bias_gradient_cpu(Context& context, const TensorView& grad_output, const TensorView& grad_bias) {
  dispatch_real(grad_output.dtype, [&]<class Real>() { bias_gradient<Real>(context, grad_output, grad_bias); });
}

}  // namespace driveops::DRIVEOPS_ISA
