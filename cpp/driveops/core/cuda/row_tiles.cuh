// A tiled epilogue: writes a result that is computed a row of channels at a time, in either layout. Neighbouring
// threads compute neighbouring channels. For a channels-first result, a block transposes its tile in shared memory so
// that the stores are coalesced.
#pragma once

#include <algorithm>
#include <cstdint>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {

struct RowTile {
  int64_t batch;
  int64_t first_row;
  int64_t first_channel;
  int num_rows;  // at most kBlockSize
  int num_channels;
};

// One block per tile, with a row's tiles in neighbouring blocks.
template <class T, int kWidth>
class RowTiles {
 public:
  using Real = RealOf<T>;

  // `target` is [batch, channels, rows], dense, aligned and not empty. kWidth divides its channels.
  RowTiles(const TensorView& target, int64_t max_channels)
      : target_(target.as<T>()),
        batch_size_(target.sizes[0]),
        num_channels_(target.sizes[1]),
        num_rows_(target.sizes[2]),
        rows_innermost_(!target.is_dense(Layout::kChannelsLast)),
        tile_channels_(round_up(ceil_div(num_channels_, ceil_div(num_channels_, max_channels)), kWidth)),
        tile_rows_(std::min(
            num_rows_, std::clamp<int64_t>(tuned("row_tile_bytes") / (pitch() * sizeof(Real) * kWarpSize) * kWarpSize,
                                           kWarpSize, kBlockSize))),
        packs_down_(kWidth > 1 && num_rows_ % kWidth == 0),
        packs_per_row_(tile_channels_ / kWidth),
        packs_per_column_(packs_down_ ? tile_rows_ / kWidth : tile_rows_),
        channel_tiles_(ceil_div(num_channels_, tile_channels_)),
        row_tiles_(ceil_div(num_rows_, tile_rows_)) {}

  [[nodiscard]] int tile_rows() const { return tile_rows_; }

  // `own_bytes` of shared memory are the kernel's, at `own_shared()`.
  [[nodiscard]] Grid grid(int64_t own_bytes = 0) const {
    return {batch_size_ * ceil_div(num_rows_, tile_rows_) * ceil_div(num_channels_, tile_channels_), kBlockSize,
            staging_bytes() + own_bytes};
  }

  [[nodiscard]] __device__ __forceinline__ char* own_shared() const { return dynamic_shared() + staging_bytes(); }

  [[nodiscard]] __device__ __forceinline__ RowTile tile() const {
    const int64_t first_channel = int64_t{blockIdx.x % channel_tiles_} * tile_channels_;
    const int64_t first_row = int64_t{blockIdx.x / channel_tiles_ % row_tiles_} * tile_rows_;
    return {blockIdx.x / channel_tiles_ / row_tiles_, first_row, first_channel,
            static_cast<int>(minimum<int64_t>(tile_rows_, num_rows_ - first_row)),
            static_cast<int>(minimum<int64_t>(tile_channels_, num_channels_ - first_channel))};
  }

  // `compute(row, channel)` gives the Pack of Real from that channel of the tensor, in that row of the tile.
  template <class Compute>
  __device__ __forceinline__ void write(const RowTile& tile, const Compute& compute) const {
    auto* staging = reinterpret_cast<Real*>(dynamic_shared());  // [rows, pitch]
    T* sample = target_ + (tile.batch * num_rows_ * num_channels_);
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < tile.num_rows * packs_per_row_.value(); item += kBlockSize) {
      const int row = item / packs_per_row_;
      const int channel = item % packs_per_row_ * kWidth;
      if (channel >= tile.num_channels) continue;
      const Pack<Real, kWidth> pack = compute(row, tile.first_channel + channel);
      if (rows_innermost_) {
#pragma unroll
        for (int index = 0; index < kWidth; ++index) staging[(row * pitch()) + channel + index] = pack.values[index];
      } else {
        store_pack(sample + ((tile.first_row + row) * num_channels_) + tile.first_channel + channel,
                   narrow_pack<T>(pack));
      }
    }
    if (!rows_innermost_) return;
    __syncthreads();
    T* corner = sample + (tile.first_channel * num_rows_) + tile.first_row;
    if (packs_down_) {
      write_columns<kWidth>(tile, staging, corner);
    } else {
      write_columns<1>(tile, staging, corner);
    }
  }

 private:
  // Odd, to avoid bank conflicts.
  [[nodiscard]] DRIVEOPS_INLINE int pitch() const { return tile_channels_ | 1; }

  [[nodiscard]] DRIVEOPS_INLINE int staging_bytes() const {
    return rows_innermost_ ? ((tile_rows_ * pitch() * static_cast<int>(sizeof(Real))) + 15) & ~15 : 0;
  }

  template <int kRows>
  __device__ __forceinline__ void write_columns(const RowTile& tile, const Real* staging, T* corner) const {
    for (unsigned item = threadIdx.x; item < tile.num_channels * packs_per_column_.value(); item += kBlockSize) {
      const int channel = item / packs_per_column_;
      const int row = item % packs_per_column_ * kRows;
      if (row >= tile.num_rows) continue;
      Pack<Real, kRows> pack;
#pragma unroll
      for (int index = 0; index < kRows; ++index) pack.values[index] = staging[((row + index) * pitch()) + channel];
      store_pack(corner + (channel * num_rows_) + row, narrow_pack<T>(pack));
    }
  }

  T* target_;
  int64_t batch_size_;
  int64_t num_channels_;
  int64_t num_rows_;
  bool rows_innermost_;
  int tile_channels_;
  int tile_rows_;
  bool packs_down_;  // whether a column is written in packs too
  FastDivisor packs_per_row_;
  FastDivisor packs_per_column_;
  FastDivisor channel_tiles_;
  FastDivisor row_tiles_;
};

}  // namespace driveops::gpu
