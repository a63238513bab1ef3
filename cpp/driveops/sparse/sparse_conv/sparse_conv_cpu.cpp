// An output-stationary, fused gather-GEMM-scatter. A task owns a tile of output rows, whose accumulators stay in cache.
// For each kernel offset it compacts the index pairs, and a micro-kernel multiplies a few at a time straight from the
// features: there is no gather buffer, and no product with zeros for a missing row. If many features are 0, another
// micro-kernel skips those too. A Factor is the sums' type Real, or BFloat16x2 for two channels.
#include <algorithm>
#include <type_traits>
#include <utility>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/gemm.h"
#include "driveops/core/workers.h"
#include "driveops/sparse/sparse_conv/bfloat16_products.h"
#include "driveops/sparse/sparse_conv/index_pairs.h"
#include "driveops/sparse/sparse_conv/kernels.h"
#include "driveops/sparse/sparse_conv/nonzero_products.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <int kVectors>
constexpr int kPairsAtOnce = kVectors == kGemmVectors ? kGemmRows : 8;

// The widest panel fits in L1. All have this depth, so that the order of a sum does not depend on the micro-kernel.
constexpr int64_t kPanelDepth = kVectorBytes == 64 ? 64 : 128;
constexpr int64_t kTileBytes = 128 << 10;
constexpr int64_t kMaxTileRows = 2048;
constexpr int64_t kTileMultiple = 64;

// A GEMM panel: the weights of one kernel offset for some input channels and kVectors of output channels.
template <class Factor>
struct Panel {
  const Factor* weights;  // [depths, kVectors], with the next panel after it
  Range depths;
  int64_t column;
  bool is_finite;  // whether all weights are known to be
};

template <int kVectors, class Real, class Factor>
[[gnu::noinline]] void add_panel(const Panel<Factor> panel, const Pair<Real, Factor>* pairs, int64_t num_pairs) {
  constexpr int kPairs = kPairsAtOnce<kVectors>;
  constexpr int64_t kWidth = int64_t{kVectors} * kLanes<Real>;
  constexpr int64_t kPerLine = kCacheLineBytes / sizeof(Real);
  const Factor* upcoming_weights = panel.weights + (panel.depths.size() * kWidth);
  for (const Pair<Real, Factor>* group = pairs; group < pairs + num_pairs; group += kPairs) {
    const Factor* inputs[kPairs];
#pragma GCC unroll 8
    for (int pair = 0; pair < kPairs; ++pair) inputs[pair] = group[pair].input;
    Vec<Real> sums[kPairs][kVectors] = {};
    const Factor* weights = panel.weights;
    int64_t depth = panel.depths.begin;
    do {  // a cache line of each input
#pragma GCC unroll 8
      for (int pair = 0; pair < kPairs; ++pair) __builtin_prefetch(group[(2 * kPairs) + pair].input + depth);
      prefetch(upcoming_weights);
      prefetch(upcoming_weights + kPerLine);
      upcoming_weights += 2 * kPerLine;
      const int64_t end = std::min(depth + kPerLine, panel.depths.end);
      do {
        decltype(load(weights)) factors[kVectors];
#pragma GCC unroll 4
        for (int vector = 0; vector < kVectors; ++vector) factors[vector] = load(weights + (vector * kLanes<Real>));
#pragma GCC unroll 8
        for (int pair = 0; pair < kPairs; ++pair) {
          const auto input = broadcast(inputs[pair][depth]);
#pragma GCC unroll 4
          for (int vector = 0; vector < kVectors; ++vector)
            sums[pair][vector] = multiply_add(input, factors[vector], sums[pair][vector]);
        }
        weights += kWidth;
      } while (++depth < end);
    } while (depth < panel.depths.end);
#pragma GCC unroll 8
    for (int pair = 0; pair < kPairs; ++pair) {
      Real* target = group[pair].output + panel.column;
#pragma GCC unroll 4
      for (int vector = 0; vector < kVectors; ++vector)
        store(target + (vector * kLanes<Real>), load(target + (vector * kLanes<Real>)) + sums[pair][vector]);
    }
  }
}

// A bit for each of kCount channels, from `first` on, in which the input of one of kPairs is not 0.
template <int kCount, int kPairs>
DRIVEOPS_INLINE uint64_t nonzero_mask(const Pair<float>* pairs, int64_t first) {
  uint64_t mask = 0;
#pragma GCC unroll 8
  for (int channel = 0; channel < kCount; channel += kLanes<float>) {
    Ints<float> bits{};
#pragma GCC unroll 2
    for (int pair = 0; pair < kPairs; ++pair) {
      if (channel % 16 == 0) __builtin_prefetch(pairs[(5 * kPairs) + pair].input + first + channel);
      bits |= reinterpret<Ints<float>>(load(pairs[pair].input + first + channel));
    }
    mask |= uint64_t{movemask(reinterpret<Vec<float>>(bits) != 0)} << channel;
  }
  return mask;
}

// The same sums as those of `add_panel`, bit for bit, for a panel of kMasks times kBits channels.
template <int kVectors, int kBits, int kMasks>
[[gnu::noinline]] void add_nonzero_panel(const Panel<float> panel, const Pair<float>* pairs, int64_t num_pairs) {
  using Products = MaskedProducts<kVectors>;
  constexpr int kPairs = Products::kRows;
  constexpr int64_t kPerLine = kCacheLineBytes / sizeof(float);
  const float* upcoming_weights = panel.weights + (kMasks * kBits * Products::kWidth);
  const uint64_t forced = panel.is_finite ? 0 : ~uint64_t{0} >> (kMaskBits - kBits);
  uint64_t masks[kMasks];  // made one group ahead, so that a mispredicted end of a loop does not wait for them
  for (int part = 0; part < kMasks; ++part)
    masks[part] = nonzero_mask<kBits, kPairs>(pairs, panel.depths.begin + (part * kBits));
  for (const Pair<float>* group = pairs; group < pairs + num_pairs; group += kPairs) {
    prefetch(upcoming_weights);
    prefetch(upcoming_weights + kPerLine);
    upcoming_weights += 2 * kPerLine;
    Products products;
#pragma GCC unroll 3
    for (int part = 0; part < kMasks; ++part) {
      const int64_t first = panel.depths.begin + (part * kBits);
      const uint64_t mask = masks[part] | forced;
      masks[part] = nonzero_mask<kBits, kPairs>(group + kPairs, first);
      const float* inputs[] = {group[0].input + first, group[kPairs - 1].input + first};
      products.add(
          mask, [&](int pair, int64_t channel) DRIVEOPS_INLINE_LAMBDA { return inputs[pair][channel]; },
          panel.weights + (part * kBits * Products::kWidth));
    }
#pragma GCC unroll 2
    for (int pair = 0; pair < kPairs; ++pair) products.add_row_to(pair, group[pair].output + panel.column);
  }
}

template <int kVectors>
void add_nonzero_panel(const Panel<float>& panel, const Pair<float>* pairs, int64_t num_pairs) {
  switch (panel.depths.size() / kSkippingChannels) {
    case 1:
      return add_nonzero_panel<kVectors, 32, 1>(panel, pairs, num_pairs);
    case 2:
      return add_nonzero_panel<kVectors, 64, 1>(panel, pairs, num_pairs);
    case 3:
      return add_nonzero_panel<kVectors, 48, 2>(panel, pairs, num_pairs);
    default:
      return add_nonzero_panel<kVectors, 64, 2>(panel, pairs, num_pairs);
  }
}

// The weight, packed for the micro-kernel in contiguous strips of output channels: [K][strips][C][width].
template <class Real, class Factor>
class PackedWeight {
  static constexpr bool kIsWidened = std::is_same_v<Factor, Real>;

 public:
  PackedWeight(const Workers& workers, const TensorView& weight, bool skips_zeros)
      : skips_zeros_(skips_zeros),
        depth_(weight.sizes[2] / (kIsWidened ? 1 : 2)),
        num_columns_(round_up(weight.sizes[0], kLanes<Real>)),
        values_(workers.context(), weight.sizes[1] * num_columns_ * depth_),
        is_finite_(workers.context(), weight.sizes[1]) {
    const Dims& strides = weight.strides;
    const int64_t num_channels = weight.sizes[2];
    const PerWorker<Real> widened(workers, kIsWidened ? 0 : num_channels * width_at(0));
    workers.run(weight.sizes[1], [&](int64_t kernel_offset, int worker) {
      for (int64_t column = 0; column < num_columns_ && depth_ > 0; column += width_at(column)) {
        Real* values = widened[worker];
        if constexpr (kIsWidened) values = strip(kernel_offset, column);
        const MatrixView target(values, width_at(column), 1);
        const int64_t count = std::min(width_at(column), weight.sizes[0] - column);
        if (count < width_at(column)) clear_matrix(target, num_channels, width_at(column));
        const char* source =
            weight.as<char>() + (((column * strides[0]) + (kernel_offset * strides[1])) * dtype_bytes(weight.dtype));
        copy_matrix(target, {source, weight.dtype, strides[2], strides[0]}, num_channels, count);
        if constexpr (!kIsWidened)
          pack_rows(strip(kernel_offset, column), values, width_at(column), num_channels, width_at(column));
      }
      is_finite_[kernel_offset] = skips_zeros && check_finite(kernel_offset);
    });
  }

  [[nodiscard]] int64_t depth() const { return depth_; }
  [[nodiscard]] int64_t num_columns() const { return num_columns_; }

  // The order of a pair's sum does not depend on its position in the list.
  void add_products(int64_t kernel_offset, const Pair<Real, Factor>* pairs, int64_t num_pairs) const {
    const Partition depths{depth_, kPanelDepth};
    for (int64_t column = 0; column < num_columns_; column += width_at(column)) {
      const int64_t width = width_at(column);
      for (int64_t part = 0; part < depths.count(); ++part) {
        const Factor* weights = strip(kernel_offset, column) + (depths[part].begin * width);
        add({weights, depths[part], column, is_finite_[kernel_offset]}, width / kLanes<Real>, pairs, num_pairs);
      }
    }
  }

 private:
  void add(const Panel<Factor>& panel, int64_t num_vectors, const Pair<Real, Factor>* pairs, int64_t num_pairs) const {
    if (num_vectors == 1) return add_panel<1>(panel, pairs, num_pairs);
    if (num_vectors == 2) return add_panel<2>(panel, pairs, num_pairs);
    if constexpr (kCanSkipZeros<Factor>) {
      if (num_vectors == kSkippingVectors) return add_nonzero_panel<kSkippingVectors>(panel, pairs, num_pairs);
      if (skips_zeros_) return add_nonzero_panel<kSkippingVectors / 2>(panel, pairs, num_pairs);
    }
    add_panel<kGemmVectors>(panel, pairs, num_pairs);
  }

  [[nodiscard]] bool check_finite(int64_t kernel_offset) const {
    if constexpr (kCanSkipZeros<Factor>) {
      FiniteCheck<4> check;
      for (const Real* values = strip(kernel_offset, 0); values < strip(kernel_offset + 1, 0);) {
        for (Vec<Real>& sum : check.sums) sum += load(std::exchange(values, values + kLanes<Real>));
      }
      return check.passes();
    }
    return false;
  }

  [[nodiscard]] int64_t width_at(int64_t column) const {
    int64_t width = int64_t{skips_zeros_ ? kSkippingVectors : kGemmVectors} * kLanes<Real>;
    while (width > num_columns_ - column) width /= 2;
    return width;
  }

  [[nodiscard]] Factor* strip(int64_t kernel_offset, int64_t column) const {
    return values_.data() + (((kernel_offset * num_columns_) + column) * depth_);
  }

  bool skips_zeros_;
  int64_t depth_;
  int64_t num_columns_;
  Scratch<Factor> values_;
  Scratch<bool> is_finite_;  // [K]
};

// Applies the epilogue to a tile's sums, which are still in cache, and stores them.
template <class Real>
class TileWriter {
 public:
  TileWriter(Context& context, const Convolution& convolution, const TensorView& output)
      : scale_(context, convolution.epilogue.scale, kDTypeOf<Real>),
        bias_(context, convolution.bias, kDTypeOf<Real>),
        residual_(context, convolution.epilogue.residual),
        relu_(convolution.epilogue.relu),
        output_(output) {}

  void write(Range outputs, const Real* sums, int64_t pitch) const {
    dispatch_floating(output_.dtype, [&]<class T>() {
      if constexpr (std::is_same_v<RealOf<T>, Real>) write_as<T>(outputs, sums, pitch);
    });
  }

 private:
  template <class T>
  static const T* data_or_null(const DenseStandIn& tensor) {
    return tensor.view().numel() > 0 ? tensor.view().as<T>() : nullptr;
  }

  template <class T>
  void write_as(Range outputs, const Real* sums, int64_t pitch) const {
    const Real* scale = data_or_null<Real>(scale_);
    const Real* bias = data_or_null<Real>(bias_);
    const T* residual = data_or_null<T>(residual_);
    const int64_t residual_pitch = residual_.view().strides[0];
    const int64_t num_columns = output_.sizes[1];
    const bool relu = relu_;
    T* target = output_.as<T>() + (outputs.begin * num_columns);
    for (int64_t row = outputs.begin; row < outputs.end; ++row, sums += pitch, target += num_columns) {
      for_each_vector<T>(num_columns, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
        Vec<T> result = load(sums + first);
        if (scale != nullptr) result *= load(scale + first, count);
        if (bias != nullptr) result += load(bias + first, count);
        if (residual != nullptr) result += load(residual + (row * residual_pitch) + first, count);
        if (relu) result = result < 0 ? 0 : result;
        store(target + first, result, count);
      });
    }
  }

  DenseTensor scale_;
  DenseTensor bias_;
  DenseRows residual_;
  bool relu_;
  TensorView output_;
};

template <class Real, class Factor>
void convolve(Context& context, const Convolution& convolution, const TensorView& output) {
  const Rulebook& rules = convolution.rules;
  const int64_t depth = convolution.features.sizes[1];
  const Workers workers(
      context, static_cast<double>(output.numel()) * static_cast<double>((rules.kernel_volume + 1) * (depth + 8)) / 8);
  constexpr bool kIsWidened = std::is_same_v<Factor, Real>;
  // A row is read at many kernel offsets, so a half type is widened once, up front, or not at all.
  const DenseTensor features(context, convolution.features, kIsWidened ? kDTypeOf<Real> : DType::kBFloat16);
  const TileWriter<Real> writer(context, convolution, output);
  const bool is_planning = context.is_planning();
  const PackedWeight<Real, Factor> weight(
      workers, convolution.weight,
      kIsWidened && !is_planning && pays_to_skip_zeros<Real>(features.view(), output.sizes[1]));

  const int64_t pitch = weight.num_columns();
  const int64_t rows_in_cache = std::clamp<int64_t>(kTileBytes / (pitch * sizeof(Real)), 384, kMaxTileRows);
  // Fewer rows may get fewer workers and longer tiles, so a plan takes the most of both.
  const int64_t rows_for_balance = is_planning ? round_up(rules.num_outputs, kTileMultiple)
                                               : workers.split(rules.num_outputs, 1, kTileMultiple).step;
  const Partition tiles{rules.num_outputs, std::min(rows_in_cache, rows_for_balance)};
  const Workers active = workers.limited_to(is_planning ? ceil_div(rules.num_outputs, kTileMultiple) : tiles.count());
  const PerWorker<Real> all_sums(active, (tiles.step + 1) * pitch);  // the last row takes the padding's products
  const PerWorker<Pair<Real, Factor>> all_pairs(active, tiles.step + kPaddingPairs);
  active.run(tiles.count(), [&](int64_t tile, int worker) {
    const Range outputs = tiles[tile];
    const Factor* inputs = features.view().as<Factor>();
    Real* sums = all_sums[worker];
    Pair<Real, Factor>* pairs = all_pairs[worker];
    std::memset(sums, 0, (outputs.size() + 1) * pitch * sizeof(Real));
    for (int64_t kernel_offset = 0; kernel_offset < rules.kernel_volume; ++kernel_offset) {
      const int64_t num_pairs = list_pairs(rules, kernel_offset, outputs, inputs, weight.depth(), sums, pitch, pairs);
      if (num_pairs > 0) weight.add_products(kernel_offset, pairs, num_pairs);
    }
    writer.write(outputs, sums, pitch);
  });
}

}  // namespace

void sparse_conv_cpu(Context& context, const Convolution& convolution, const TensorView& output) {
  dispatch_real(output.dtype, [&]<class Real>() {
    if constexpr (kHasBFloat16x2<Real>) {
      if (takes_bfloat16_products(convolution.features, convolution.weight) && convolution.features.sizes[1] % 2 == 0)
        return convolve<Real, BFloat16x2>(context, convolution, output);
    }
    convolve<Real, Real>(context, convolution, output);
  });
}

}  // namespace driveops::DRIVEOPS_ISA
