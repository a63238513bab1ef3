// Deterministic scatter-add, as a stable radix sort by target row and a segment reduction. The thread that owns a pack
// of a row sums the row's segment and writes it.
//
// So that a long segment holds no block up, threads of their own first reduce it to partial sums of kTermsPerPartial
// terms. Those count from the segment's first term: a row's sum does not depend on what other rows hold.
#include "driveops/core/cuda/row_tiles.cuh"
#include "driveops/core/cuda/scatter_add_terms.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

// The partial sum from position p of the sorted terms has the index p / kTermsPerPartial, which no other shares.
constexpr uint32_t kTermsPerPartial = 64;

template <class T, bool kGrouped, int kWidth, class Real>
__device__ __forceinline__ void add_term_range(const Terms& terms, const uint32_t* sorted_terms, KeySegment positions,
                                               int64_t channel, Pack<Real, kWidth>& sum) {
  if (positions.begin == positions.end) return;
  const uint32_t group = kGrouped ? static_cast<uint32_t>(channel) / terms.group_size : 0;
#pragma unroll 1
  for (uint32_t at = positions.begin; at < positions.end; at += kTermsInFlight) {
    uint32_t term_indices[kTermsInFlight];
#pragma unroll
    for (int ahead = 0; ahead < kTermsInFlight; ++ahead)
      term_indices[ahead] = sorted_terms[minimum(at + ahead, positions.end - 1)];
    Pack<T, kWidth> packs[kTermsInFlight];
    Real weights[kTermsInFlight];
#pragma unroll
    for (int ahead = 0; ahead < kTermsInFlight; ++ahead) {
      packs[ahead] = load_pack_if<kWidth>(at + ahead < positions.end,
                                          terms.source<T>(terms.source_row(term_indices[ahead])), channel);
      weights[ahead] = terms.weight<Real>(term_indices[ahead]);
      if (kGrouped) weights[ahead] *= terms.group_weight<Real>(term_indices[ahead] / terms.terms_per_group_row, group);
    }
#pragma unroll
    for (int ahead = 0; ahead < kTermsInFlight; ++ahead)
      accumulate(sum, at + ahead < positions.end ? weights[ahead] : 0, packs[ahead]);
  }
}

// A thread per partial sum and pack. Partial sum n, if there is one, covers the last of the positions with that index.
template <class T, int kWidth, bool kGrouped>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    scatter_add_rows_partial_sums_kernel(Terms terms, SortedItems sorted,
                                         RealOf<T>* partials /* [count / kTermsPerPartial, channels] */) {
  const int64_t num_packs = terms.num_channels / kWidth;
  const int64_t partial = thread_item() / num_packs;
  if (partial >= terms.count / kTermsPerPartial) return;
  const uint32_t position = (partial * kTermsPerPartial) + kTermsPerPartial - 1;
  const uint32_t row = sorted.keys[position];
  if (row == kNoKey) return;
  const KeySegment segment = sorted.segments == nullptr ? sorted.segment_around(position) : sorted.segments[row];
  const uint32_t begin = position - ((position - segment.begin) % kTermsPerPartial);
  if (begin + kTermsPerPartial > segment.end) return;
  Pack<RealOf<T>, kWidth> sum{};
  add_term_range<T, kGrouped>(terms, sorted.items, {begin, begin + kTermsPerPartial},
                              thread_item() % num_packs * kWidth, sum);
  store_pack(partials + (thread_item() * kWidth), sum);
}

// Adds all terms of a row: its partial sums, and then the rest.
template <class T, bool kGrouped, int kWidth, class Real>
__device__ __forceinline__ void add_segment(const Terms& terms, const uint32_t* sorted_terms, const Real* partials,
                                            KeySegment segment, int64_t channel, Pack<Real, kWidth>& sum) {
#pragma unroll 4
  for (; segment.end - segment.begin >= kTermsPerPartial; segment.begin += kTermsPerPartial) {
    accumulate(sum, Real{1},
               load_pack<kWidth>(partials + (segment.begin / kTermsPerPartial * terms.num_channels) + channel));
  }
  add_term_range<T, kGrouped>(terms, sorted_terms, segment, channel, sum);
}

// A thread per position and pack, of which those at the head of a segment work. Rows without terms cost nothing.
template <class T, int kWidth>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T>)
    scatter_add_rows_sorted_accumulate_kernel(Terms terms, SortedItems sorted, const RealOf<T>* partials,
                                              RealOf<T>* sums /* [rows, channels] */) {
  const int64_t num_packs = terms.num_channels / kWidth;
  const int64_t position = thread_item() / num_packs;
  const uint32_t row = position < terms.count ? sorted.keys[position] : kNoKey;
  if (row == kNoKey || (position > 0 && sorted.keys[position - 1] == row)) return;
  const int64_t channel = (thread_item() - (position * num_packs)) * kWidth;
  RealOf<T>* target = sums + (row * terms.num_channels) + channel;
  Pack<RealOf<T>, kWidth> sum = load_pack<kWidth>(target);
  add_segment<T, false>(terms, sorted.items, partials, sorted.segment_around(position), channel, sum);
  store_pack(target, sum);
}

// A thread per row and pack. The weights of groups take more registers.
template <class T, int kWidth, bool kGrouped>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T> - kGrouped)
    scatter_add_rows_sorted_kernel(Terms terms, SortedItems sorted, const RealOf<T>* partials,
                                   RowTiles<T, kWidth> tiles, int64_t rows_per_sample) {
  const RowTile tile = tiles.tile();
  auto* segments = reinterpret_cast<KeySegment*>(tiles.own_shared());
  if (thread_index() < tile.num_rows) {
    segments[thread_index()] = sorted.segments[(tile.batch * rows_per_sample) + tile.first_row + thread_index()];
  }
  __syncthreads();
  tiles.write(tile, [&](int row, int64_t channel) {
    Pack<RealOf<T>, kWidth> sum{};
    add_segment<T, kGrouped>(terms, sorted.items, partials, segments[row], channel, sum);
    return sum;
  });
}

// Calls `finish.template operator()<T, kWidth>(sorted, partials)`, with a table of segments if it looks up `all_rows`.
template <class Finish>
void sort_and_sum_partials(Context& context, const Terms& terms, DType dtype, bool packable, const TensorView& target,
                           bool all_rows, const Finish& finish) {
  const KeySort sort(context, terms.rows, terms.count, target.sizes[0] * target.sizes[2], all_rows);
  dispatch_packs(dtype, packable, [&]<class T, int kWidth>() {
    const int64_t num_partials = terms.count / kTermsPerPartial;
    const Scratch<RealOf<T>> partials(context, num_partials * terms.num_channels);
    launch(context,
           terms.group_weights == nullptr ? scatter_add_rows_partial_sums_kernel<T, kWidth, false>
                                          : scatter_add_rows_partial_sums_kernel<T, kWidth, true>,
           thread_per_item(num_partials * terms.num_channels / kWidth), terms, sort.sorted(), partials.data());
    finish.template operator()<T, kWidth>(sort.sorted(), partials.data());
  });
}

}  // namespace

void accumulate_sorted(Context& context, const Terms& terms, DType dtype, bool packable, const TensorView& sums) {
  const auto add = [&]<class T, int kWidth>(const SortedItems& sorted, const RealOf<T>* partials) {
    launch(context, scatter_add_rows_sorted_accumulate_kernel<T, kWidth>,
           thread_per_item(terms.count * terms.num_channels / kWidth), terms, sorted, partials, sums.as<RealOf<T>>());
  };
  sort_and_sum_partials(context, terms, dtype, packable, sums, false, add);
}

void reduce_sorted(Context& context, const Terms& terms, bool packable, const TensorView& target) {
  const auto write = [&]<class T, int kWidth>(const SortedItems& sorted, const RealOf<T>* partials) {
    const RowTiles<T, kWidth> tiles(target, tuned("scatter_tile_channels"));
    launch(context,
           terms.group_weights == nullptr ? scatter_add_rows_sorted_kernel<T, kWidth, false>
                                          : scatter_add_rows_sorted_kernel<T, kWidth, true>,
           tiles.grid(tiles.tile_rows() * sizeof(KeySegment)), terms, sorted, partials, tiles, target.sizes[2]);
  };
  sort_and_sum_partials(context, terms, target.dtype, packable, target, true, write);
}

}  // namespace driveops::gpu
