// The weight's gradient as a split-K GEMM over each kernel offset's index pairs, and the bias's as a column sum. The
// rows are cut into chunks that follow from the sizes alone, and their partial sums are added in order: so the result
// does not depend on the number of threads.
#include <algorithm>
#include <cstring>
#include <type_traits>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/gemm.h"
#include "driveops/core/cpu/rows.h"
#include "driveops/core/workers.h"
#include "driveops/sparse/sparse_conv/bfloat16_products.h"
#include "driveops/sparse/sparse_conv/index_pairs.h"
#include "driveops/sparse/sparse_conv/kernels.h"
#include "driveops/sparse/sparse_conv/nonzero_products.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kTileRows = 512;  // that stay in L2 from one kernel offset to the next
constexpr int64_t kMaxPairs = 64;   // that stay in L1
constexpr int64_t kMaxChunks = 64;
constexpr int64_t kLookahead = 12;
constexpr int kGatherPercent = kVectorBytes == 64 ? 10 : 5;  // of zeros, which pay for gathering both operands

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
  Range channels;       // those of `sums`
  Real* sums;

  void add() const {
    for_each_span<Real>(channels.size(), [&]<int kVectors>(int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      constexpr int kAtOnce = std::min(kVectors, kGemmVectors);
      for (int vector = 0; vector < kVectors; vector += kAtOnce)
        add_strip<kAtOnce>(channels.begin + first + (vector * kLanes<Real>), count);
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
        Real* target = sums + ((start + row) * channels.size()) + (channel - channels.begin) + (vector * kLanes<Real>);
        store(target, load(target, count) + products[row][vector], count);
      }
    }
  }
};

// The same for sums [C, O], without the features that are 0. O is a multiple of half a strip.
struct NonzeroOuterProducts {
  using Features = float[kMaxPairs][kSkippingChannels];
  static_assert(kMaxPairs == kMaskBits);

  const Pair<float>* pairs;
  int64_t num_pairs;
  int64_t num_listed;  // from `pairs` on, so with those of later blocks
  int64_t num_outputs;
  Range channels;
  float* sums;

  void add() const {
    constexpr int64_t kWidth = MaskedProducts<kSkippingVectors>::kWidth;
    int64_t column = 0;
    for (; column + kWidth <= num_outputs; column += kWidth) add_strip<kSkippingVectors>(column);
    if (column < num_outputs) add_strip<kSkippingVectors / 2>(column);
  }

  template <int kVectors>
  [[gnu::noinline]] void add_strip(int64_t column) const {
    using Products = MaskedProducts<kVectors>;
    Vec<float> strip[kMaxPairs][kVectors];
    const uint64_t forced = gather_gradient(column, strip) ? 0 : ~uint64_t{0} >> (kMaskBits - num_pairs);
    for (int64_t channel = channels.begin; channel < channels.end; channel += kSkippingChannels) {
      alignas(kCacheLineBytes) Features features;
      uint32_t masks[2][kSkippingChannels];
      gather_features(channel, 0, features, masks[0]);
      gather_features(channel, kMaskBits / 2, features, masks[1]);
      for (int first = 0; first < kSkippingChannels; first += Products::kRows) {
        uint64_t mask = forced;
#pragma GCC unroll 2
        for (int row = first; row < first + Products::kRows; ++row)
          mask |= masks[0][row] | (uint64_t{masks[1][row]} << (kMaskBits / 2));
        const float* factors = &features[0][first];
        Products products;
        products.add(
            mask,
            [&](int row, int64_t pair) DRIVEOPS_INLINE_LAMBDA { return factors[(pair * kSkippingChannels) + row]; },
            reinterpret_cast<const float*>(strip));
#pragma GCC unroll 2
        for (int row = 0; row < Products::kRows; ++row)
          products.add_row_to(row, sums + ((channel - channels.begin + first + row) * num_outputs) + column);
      }
    }
  }

  // Returns whether all of it is finite.
  template <int kVectors>
  DRIVEOPS_INLINE bool gather_gradient(int64_t column, Vec<float> (*strip)[kVectors]) const {
    FiniteCheck<kVectors> check;
    for (int64_t pair = 0; pair < num_pairs; ++pair) {
      const float* gradient = pairs[pair].output + column;
#pragma GCC unroll 8
      for (int vector = 0; vector < kVectors; ++vector) {
        strip[pair][vector] = load(gradient + (vector * kLanes<float>));
        check.sums[vector] += strip[pair][vector];
      }
    }
    return check.passes();
  }

  // For up to 32 pairs from `first` on. Each channel gets a bit for each pair in which it is not 0.
  DRIVEOPS_INLINE void gather_features(int64_t channel, int64_t first, Features& features, uint32_t* masks) const {
    using Bits = VectorOf<uint32_t, kLanes<float>>;
    Bits bits[kSkippingChannels / kLanes<float>] = {};
    const Pair<float>* upcoming = pairs + std::min(num_pairs, num_listed - num_pairs);
    for (int64_t pair = std::min(first + (kMaskBits / 2), num_pairs) - 1; pair >= first; --pair) {
      const float* input = pairs[pair].input + channel;
      prefetch_row(upcoming[pair].input + channel, kSkippingChannels);
#pragma GCC unroll 4
      for (int vector = 0; vector < kSkippingChannels / kLanes<float>; ++vector) {
        const Vec<float> values = load(input + (vector * kLanes<float>));
        store(&features[pair][vector * kLanes<float>], values);
        bits[vector] = bits[vector] + bits[vector] - reinterpret<Bits>(values != 0);
      }
    }
    std::memcpy(masks, bits, sizeof(bits));
  }
};

// Adds the products of a list of pairs, for some channels, block by block.
template <class Real>
void add_outer_products(const Pair<Real>* pairs, int64_t num_pairs, int64_t num_outputs, Range channels,
                        bool skips_zeros, Real* sums) {
  const Partition blocks{num_pairs, ceil_div(num_pairs, ceil_div(num_pairs, kMaxPairs))};
  for (int64_t block = 0; block < blocks.count(); ++block) {
    const auto [first, end] = blocks[block];
    if (!skips_zeros) {
      OuterProducts<Real>{pairs + first, end - first, num_outputs, channels, sums}.add();
    } else if constexpr (kCanSkipZeros<Real>) {
      NonzeroOuterProducts{pairs + first, end - first, num_pairs - first, num_outputs, channels, sums}.add();
    }
  }
}

// A Factor is float, double or BFloat16.
template <class Factor>
void weight_gradient(Context& context, const Convolution& convolution, const TensorView& grad_output,
                     const TensorView& grad_weight) {
  using Real = RealOf<Factor>;
  constexpr bool kIsWidened = std::is_same_v<Factor, Real>;
  const Rulebook& rules = convolution.rules;
  const int64_t num_outputs = std::max<int64_t>(grad_weight.sizes[0], kMaxBlockRows);
  const int64_t num_channels = grad_weight.sizes[2];
  const int64_t per_offset = num_outputs * num_channels;
  const DenseTensor features(context, convolution.features, kDTypeOf<Factor>);
  const DenseTensor dense(context, grad_output, kDTypeOf<Factor>);
  const bool is_narrow = num_outputs > grad_weight.sizes[0];
  const ScratchTensor padded(context, kDTypeOf<Factor>, {is_narrow ? rules.num_outputs : 0, num_outputs});
  if (padded.view().numel() > 0) {
    clear_tensor(context, padded.view());
    copy_tensor(context, {padded.view().data, kDTypeOf<Factor>, grad_output.sizes, padded.view().strides},
                dense.view());
  }
  auto* gradient = (is_narrow ? padded.view() : dense.view()).template as<Factor>();

  // All partial sums together take no more than half as much memory as the gradient of the output.
  const int64_t max_chunks = std::clamp<int64_t>(grad_output.numel() / 2 / grad_weight.numel(), 1, kMaxChunks);
  const Partition chunks{rules.num_outputs,
                         round_up(std::max<int64_t>(ceil_div(rules.num_outputs, max_chunks), 1), kTileRows)};
  const int64_t num_chunks = std::max<int64_t>(chunks.count(), 1);
  const Scratch<Real> sums(context, rules.kernel_volume * num_chunks * per_offset);  // [K, chunks, slices]
  const bool skips_zeros = kIsWidened && !context.is_planning() &&
                           num_outputs % (kSkippingVectors / 2 * kLanes<Real>) == 0 &&
                           pays_to_skip_zeros<Real>(features.view(), num_outputs, kGatherPercent);

  const Workers workers(context,
                        static_cast<double>(grad_weight.numel()) * ((static_cast<double>(rules.num_outputs) / 8) + 1));
  const Partition groups = workers.split(rules.kernel_volume, num_chunks);
  // A wide layer has few chunks, so many workers also share out its channels. Each slice has sums of its own.
  const Partition slices = workers.split(num_channels, 2 * num_chunks * groups.count(), kSkippingChannels);
  const auto sums_of = [&](int64_t kernel_offset, int64_t chunk, Range channels) {
    return &sums[(((kernel_offset * num_chunks) + chunk) * per_offset) + (channels.begin * num_outputs)];
  };
  const PerWorker<BFloat16x2> interleaved(workers, kIsWidened ? 0 : interleaved_size(num_outputs, slices.step));
  workers.run(num_chunks * groups.count() * slices.count(), [&](int64_t task, int worker) {
    const int64_t chunk = task / slices.count() / groups.count();
    const Range rows = chunks[chunk];
    const Range offsets = groups[task / slices.count() % groups.count()];
    const Range channels = slices[task % slices.count()];
    for (int64_t kernel_offset = offsets.begin; kernel_offset < offsets.end; ++kernel_offset)
      std::memset(sums_of(kernel_offset, chunk, channels), 0, channels.size() * num_outputs * sizeof(Real));
    Pair<Factor> pairs[kTileRows + kPaddingPairs];
    for (int64_t first = rows.begin; first < rows.end; first += kTileRows) {
      for (int64_t kernel_offset = offsets.begin; kernel_offset < offsets.end; ++kernel_offset) {
        const int64_t num_pairs = list_pairs(rules, kernel_offset, {first, std::min(first + kTileRows, rows.end)},
                                             features.view().as<Factor>(), num_channels,
                                             gradient + (first * num_outputs), num_outputs, pairs);
        if (num_pairs == 0) continue;
        Real* own_sums = sums_of(kernel_offset, chunk, channels);
        if constexpr (kIsWidened) {
          add_outer_products(pairs, num_pairs, num_outputs, channels, skips_zeros, own_sums);
        } else {
          add_bfloat16_outer_products(pairs, num_pairs, num_outputs, channels, interleaved[worker], own_sums);
        }
      }
    }
  });
  workers.run(rules.kernel_volume * slices.count(), [&](int64_t task, int) {
    const int64_t kernel_offset = task / slices.count();
    const Range channels = slices[task % slices.count()];
    Real* total = sums_of(kernel_offset, 0, channels);
    for (int64_t chunk = 1; chunk < num_chunks; ++chunk)
      add_row(total, sums_of(kernel_offset, chunk, channels), channels.size() * num_outputs);
    const Dims& strides = grad_weight.strides;
    const int64_t start = (kernel_offset * strides[1]) + (channels.begin * strides[2]);
    copy_matrix(
        {grad_weight.as<char>() + (start * dtype_bytes(grad_weight.dtype)), grad_weight.dtype, strides[0], strides[2]},
        skips_zeros ? MatrixView(total, 1, num_outputs) : MatrixView(total, channels.size(), 1), grad_weight.sizes[0],
        channels.size());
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
  dispatch_real(grad_output.dtype, [&]<class Real>() {
    if constexpr (kHasBFloat16x2<Real>) {
      if (takes_bfloat16_products(convolution.features, grad_output))
        return weight_gradient<BFloat16>(context, convolution, grad_output, grad_weight);
    }
    weight_gradient<Real>(context, convolution, grad_output, grad_weight);
  });
}

void sparse_bias_gradient_cpu(Context& context, const TensorView& grad_output, const TensorView& grad_bias) {
  dispatch_real(grad_output.dtype, [&]<class Real>() { bias_gradient<Real>(context, grad_output, grad_bias); });
}

}  // namespace driveops::DRIVEOPS_ISA
