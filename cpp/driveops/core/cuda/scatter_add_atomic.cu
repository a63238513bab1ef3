// Scatter-add with block-aggregated atomics. Neighbouring terms mostly share their target rows: a camera column falls
// in one BEV cell, and a RoI's samples share pixels. So a block groups its terms by row, and sums each run in registers
// before one atomic.
#include <algorithm>

#include "driveops/core/cuda/scatter_add_terms.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

constexpr int kTermsPerThread = 4;
constexpr int kMaxTermsPerBlock = kBlockSize * kTermsPerThread;

// A thread's channels lie a team's width apart, not side by side. Each atomic of a warp then fills whole sectors.
constexpr int kChannelsPerThread = 4;

template <class Real>
struct alignas(16) BlockTerm {
  uint32_t row;
  uint32_t source;
  uint32_t group_row;
  Real weight;
};

// Returns how many of the block's terms have a row.
template <class Real>
__device__ __forceinline__ int group_terms_by_row(const Terms& terms, int terms_per_block, BlockTerm<Real>* list) {
  const uint32_t first = blockIdx.x * terms_per_block;
  uint32_t rows[kTermsPerThread];
  int positions[kTermsPerThread];
#pragma unroll
  for (int item = 0; item < kTermsPerThread; ++item) {
    const int index = (item * kBlockSize) + thread_index();
    rows[item] = index < terms_per_block && first + index < terms.count ? terms.rows[first + index] : kNoKey;
  }
  const int count = group_by_key<kBlockSize>(rows, positions);
#pragma unroll
  for (int item = 0; item < kTermsPerThread; ++item) {
    if (rows[item] == kNoKey) continue;
    const uint32_t term = first + (item * kBlockSize) + thread_index();
    list[positions[item]] = {rows[item], terms.source_row(term), term / terms.terms_per_group_row,
                             terms.weight<Real>(term)};
  }
  __syncthreads();
  return count;
}

// Adds `list[begin]` up to `list[end]`, at least one term, in the channels `first + k * team_size`.
template <class T, bool kGrouped, class Real = RealOf<T>>
__device__ __forceinline__ void add_runs(const Terms& terms, const BlockTerm<Real>* list, int begin, int end,
                                         uint32_t first, int team_size, Real* sums) {
  constexpr int kInFlight = kGrouped ? kTermsInFlight / 2 : kTermsInFlight;  // a weight per channel doubles the loads
  uint32_t channels[kChannelsPerThread];  // past the last it is the first again, so that no load needs a condition
  uint32_t groups[kChannelsPerThread];
#pragma unroll
  for (int index = 0; index < kChannelsPerThread; ++index) {
    channels[index] = first + (index * team_size) < terms.num_channels ? first + (index * team_size) : first;
    groups[index] = kGrouped ? channels[index] / terms.group_size : 0;
  }
  Real run[kChannelsPerThread] = {};
  uint32_t row = list[begin].row;
  const auto finish_run = [&]() {
#pragma unroll
    for (int index = 0; index < kChannelsPerThread; ++index) {
      if (index == 0 || channels[index] != first)
        atomicAdd(sums + (row * terms.num_channels) + channels[index], run[index]);
      run[index] = 0;
    }
  };
#pragma unroll 1
  for (int at = begin; at < end; at += kInFlight) {
    Real values[kInFlight][kChannelsPerThread];
#pragma unroll
    for (int ahead = 0; ahead < kInFlight; ++ahead) {
      const BlockTerm<Real> term = list[minimum(at + ahead, end - 1)];
#pragma unroll
      for (int index = 0; index < kChannelsPerThread; ++index) {
        const Real weight =
            kGrouped ? term.weight * terms.group_weight<Real>(term.group_row, groups[index]) : term.weight;
        values[ahead][index] = weight * widen(terms.source<T>(term.source)[channels[index]]);
      }
    }
#pragma unroll
    for (int ahead = 0; ahead < kInFlight; ++ahead) {
      const uint32_t next_row = list[minimum(at + ahead, end - 1)].row;
      if (next_row != row) finish_run();
      row = next_row;
#pragma unroll
      for (int index = 0; index < kChannelsPerThread; ++index)
        run[index] += at + ahead < end ? values[ahead][index] : 0;
    }
  }
  finish_run();
}

// A team of threads covers a row of channels, and the block's teams share its list evenly.
template <class T, bool kGrouped>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<T> * 3 / 4)
    scatter_add_rows_atomic_kernel(Terms terms, int terms_per_block, int team_size,
                                   RealOf<T>* sums /* [rows, channels] */) {
  auto* list = reinterpret_cast<BlockTerm<RealOf<T>>*>(dynamic_shared());
  const int count = group_terms_by_row(terms, terms_per_block, list);
  const int num_teams = kBlockSize / team_size;
  const int terms_per_team = (count + num_teams - 1) / num_teams;
  const int begin = thread_index() / team_size * terms_per_team;
  if (begin >= count) return;
  for (uint32_t first = thread_index() % team_size; first < terms.num_channels;
       first += kChannelsPerThread * team_size) {
    add_runs<T, kGrouped>(terms, list, begin, minimum(begin + terms_per_team, count), first, team_size, sums);
  }
}

}  // namespace

void accumulate_atomic(Context& context, const Terms& terms, DType dtype, const TensorView& sums) {
  const int64_t blocks_to_fill = tuned("scatter_blocks_per_sm") * num_multiprocessors();
  const int64_t terms_per_block = std::clamp<int64_t>(round_up(terms.count / blocks_to_fill, kWarpSize),
                                                      tuned("scatter_min_block_terms"), kMaxTermsPerBlock);
  const int64_t team_size = std::min<int64_t>(ceil_div(terms.num_channels, kChannelsPerThread), kBlockSize);
  dispatch_floating(dtype, [&]<class T>() {
    const Grid grid{ceil_div(terms.count, terms_per_block), kBlockSize,
                    terms_per_block * static_cast<int64_t>(sizeof(BlockTerm<RealOf<T>>))};
    launch(context,
           terms.group_weights == nullptr ? scatter_add_rows_atomic_kernel<T, false>
                                          : scatter_add_rows_atomic_kernel<T, true>,
           grid, terms, terms_per_block, team_size, sums.as<RealOf<T>>());
  });
}

}  // namespace driveops::gpu
