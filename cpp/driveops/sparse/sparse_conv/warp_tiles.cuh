// The warp-level GEMM that the convolution's kernels share. A warp accumulates a tile of 32 rows and 16, 32 or 64
// columns in its registers. Depth is the GEMM's K dimension. The kernel says where the fragments come from: global
// memory, or a stage of shared memory.
#pragma once

#include <cstdint>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/tensor_cores.cuh"

namespace driveops::gpu {

inline constexpr int kQuadSize = 4;  // lanes that have the same rows, as in mma.sync
inline constexpr int kNumQuads = kWarpSize / kQuadSize;
inline constexpr int kRowsPerLane = kWarpSize / kNumQuads;
inline constexpr int kTileBlockSize = 2 * kWarpSize;  // small, so that a few thousand sites reach every multiprocessor

// A block of a staged kernel has four of the widest tiles, and each stage is 64 bytes deep.
inline constexpr int kStagedWarps = 4;
inline constexpr int kStagedBlockSize = kStagedWarps * kWarpSize;
inline constexpr int kResidentStagedBlocks = 3;  // allows 168 registers; left to choose, ptxas spills to reach 128
inline constexpr int kMaxTileWidth = 64;
template <class T>
inline constexpr int kStageDepth = 64 / sizeof(T);
template <class T>
inline constexpr int kCopyWidth = 16 / sizeof(T);  // of copy_async

__device__ __forceinline__ int quad_index() { return lane_index() / kQuadSize; }
__device__ __forceinline__ int quad_member() { return lane_index() % kQuadSize; }

inline Grid warp_per_tile(int64_t num_tiles) {
  return {ceil_div(num_tiles * kWarpSize, kTileBlockSize), kTileBlockSize};
}
__device__ __forceinline__ int64_t tile_index() {
  return ((int64_t{blockIdx.x} * kTileBlockSize) + threadIdx.x) / kWarpSize;
}

// How elements are multiplied: on tensor cores (MMA), where float32 is TF32, or one by one (FMA).
struct Arithmetic {
  // Half types are widened where they cannot have tensor cores.
  static Arithmetic of(DType dtype, bool allows_mma) {
    const bool is_mma = allows_mma && has_tensor_cores(dtype);
    return {is_mma ? dtype : real_dtype(dtype), is_mma};
  }

  // Rows of operands are whole, aligned packs of this many elements.
  [[nodiscard]] int64_t row_multiple() const { return is_mma ? 8 : kPackWidth; }

  // The widest tile that `num_columns` fill more than half of.
  [[nodiscard]] int tile_width(int64_t num_columns) const {
    return dtype == DType::kFloat64 || num_columns <= 16 ? 16 : num_columns <= 32 ? 32 : kMaxTileWidth;
  }

  DType dtype;
  bool is_mma;
};

// The same at compile time.
template <class T, bool kMma>
struct Math {
  using Element = T;
  static constexpr bool kIsMma = kMma;
};

// Calls `body.template operator()<Math>()`.
template <class Body>
void dispatch_math(Arithmetic arithmetic, const Body& body) {
  dispatch_floating(arithmetic.dtype, [&]<class T>() {
    if constexpr (std::is_same_v<T, float>) {
      if (arithmetic.is_mma) return body.template operator()<Math<T, true>>();
    }
    return body.template operator()<Math<T, sizeof(T) == 2>>();
  });
}

// Calls `body.template operator()<kColumns>()`, with the columns that one lane has of a tile.
template <class M, class Body>
void dispatch_width(int tile_width, const Body& body) {
  if constexpr (!std::is_same_v<typename M::Element, double>) {
    if (tile_width == 64) return body.template operator()<16>();
    if (tile_width == 32) return body.template operator()<8>();
  }
  return body.template operator()<4>();
}

// Which axis of the B operand is contiguous in memory: K-major or N-major.
enum class Major : uint8_t { kDepth, kColumns };

// A lane's accumulators: kRowsPerLane rows and kColumns columns. The columns are permuted for whole-pack loads.
template <class M, Major kMajor, int kColumns>
class WarpTile {
 public:
  using T = typename M::Element;
  using Real = RealOf<T>;
  static constexpr int kWidth = kQuadSize * kColumns;

  // The tile's column for the lane's `element`. Each kPackWidth elements are adjacent.
  static __device__ __forceinline__ int column(int element) {
    return kIsInterleaved ? (quad_member() * kColumns) + element : packed_column(quad_member(), element);
  }

  [[nodiscard]] __device__ __forceinline__ Real sum(int row, int element) const {
    return sums_[row][kIsInterleaved ? (2 * (element % kNumTiles)) + (element / kNumTiles) : element];
  }

  // Adds the products of kDepth terms. With MMA the lanes of a quad bring different terms, and otherwise the same.
  // `load(pack, column, term)` fills a pack of the B operand, which runs along kMajor from there.
  template <int kDepth, class Load>
  __device__ __forceinline__ void add(const Pack<T, kDepth> (&a_fragment)[kRowsPerLane], const Load& load) {
    if constexpr (M::kIsMma) {
      add_by_mma(a_fragment, load);
    } else {
      add_by_fma(a_fragment, load);
    }
  }

 private:
  static constexpr bool kIsInterleaved = M::kIsMma && kMajor == Major::kColumns;
  static constexpr int kNumTiles = kColumns / 2;  // of the 8 columns of one `warp_mma`

  template <int kDepth>
  using Words = Pack<uint32_t, kDepth * sizeof(T) / 4>;

  static __device__ __forceinline__ int packed_column(int member, int element) {
    return (((element / kPackWidth * kQuadSize) + member) * kPackWidth) + (element % kPackWidth);
  }

  template <int kDepth>
  static __device__ __forceinline__ Words<kDepth> words_of(const Pack<T, kDepth>& terms) {
    if constexpr (sizeof(T) == 2) {
      return std::bit_cast<Words<kDepth>>(terms);
    } else {
      Words<kDepth> words;
#pragma unroll
      for (int term = 0; term < kDepth; ++term) words.values[term] = rounded_to_tf32(terms.values[term]);
      return words;
    }
  }

  template <int kDepth, class Load>
  __device__ __forceinline__ void add_by_mma(const Pack<T, kDepth> (&a_fragment)[kRowsPerLane], const Load& load) {
    Words<kDepth> rows[kRowsPerLane];
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) rows[row] = words_of(a_fragment[row]);
    [[maybe_unused]] Pack<T, kNumTiles> lines[kDepth];  // NOLINT(misc-const-correctness): written if interleaved
    if constexpr (kIsInterleaved) {
#pragma unroll
      for (int term = 0; term < kDepth; ++term) load(lines[term], quad_index() * kNumTiles, term);
    }
#pragma unroll
    for (int tile = 0; tile < kNumTiles; ++tile) {
      Pack<T, kDepth> terms;
      if constexpr (kIsInterleaved) {
#pragma unroll
        for (int term = 0; term < kDepth; ++term) terms.values[term] = lines[term].values[tile];
      } else {
        load(terms, packed_column(quad_index() / 2, 2 * tile) + (quad_index() % 2), 0);
      }
      const Words<kDepth> b_fragment = words_of(terms);
#pragma unroll
      for (int word = 0; word < static_cast<int>(sizeof(b_fragment)) / 4; word += 2) {
#pragma unroll
        for (int row = 0; row < kRowsPerLane; row += 2) {
          warp_mma<T>(&sums_[row][2 * tile], &sums_[row + 1][2 * tile], &rows[row].values[word],
                      &rows[row + 1].values[word], &b_fragment.values[word]);
        }
      }
    }
  }

  // A square of kPackWidth terms and columns at a time. Each sum takes its terms in order.
  template <class Load>
  __device__ __forceinline__ void add_by_fma(const Pack<T, kPackWidth> (&a_fragment)[kRowsPerLane], const Load& load) {
#pragma unroll
    for (int first = 0; first < kColumns; first += kPackWidth) {
#pragma unroll
      for (int line = 0; line < kPackWidth; ++line) {
        constexpr bool kLineIsTerm = kMajor == Major::kColumns;
        Pack<T, kPackWidth> b_fragment;
        load(b_fragment, column(first) + (kLineIsTerm ? 0 : line), kLineIsTerm ? line : 0);
#pragma unroll
        for (int item = 0; item < kPackWidth * kRowsPerLane; ++item) {
          const int along = item / kRowsPerLane;
          Real& sum = sums_[item % kRowsPerLane][first + (kLineIsTerm ? along : line)];
          sum = std::fma(a_fragment[item % kRowsPerLane].values[kLineIsTerm ? line : along], b_fragment.values[along],
                         sum);
        }
      }
    }
  }

  Real sums_[kRowsPerLane][kColumns] = {};
};

}  // namespace driveops::gpu
