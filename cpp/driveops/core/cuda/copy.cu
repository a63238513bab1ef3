// Strided copy: a tiled transpose through shared memory where the dense axes differ, and otherwise a thread per
// element.
#include <algorithm>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/divisor.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/tuning.cuh"

namespace driveops::gpu {
namespace {

constexpr int kTileSide = 64;  // whole cache lines of a half type

struct Offsets {
  int64_t target;
  int64_t source;
};

// Of element `flat_index` of the axes from kFirst on. Unrolled, so that the axes stay in the kernel's parameters.
template <int kFirst>
__device__ __forceinline__ Offsets offsets_of(const CopyAxes& copy, int64_t flat_index) {
  Offsets offsets{0, 0};
#pragma unroll
  for (int axis = kFirst; axis < Dims::kMaxRank; ++axis) {
    if (axis >= copy.rank) break;
    const int64_t outer = axis + 1 < copy.rank ? flat_index / copy.axes[axis].size : 0;
    const int64_t index = flat_index - (outer * copy.axes[axis].size);
    offsets.target += index * copy.axes[axis].target_stride;
    offsets.source += index * copy.axes[axis].source_stride;
    flat_index = outer;
  }
  return offsets;
}

template <class Real>
__global__ void __launch_bounds__(kBlockSize)
    copy_strided_kernel(AnyArray target, AnyArray source, CopyAxes copy, int64_t count) {
  const int64_t element = thread_item();
  if (element >= count) return;
  const Offsets offsets = offsets_of<0>(copy, element);
  target.set(offsets.target, source.real_at<Real>(offsets.source));
}

// A block reads a tile along axis 1 and writes it along axis 0. Both have a stride of 1 on their side.
template <class Target, class Source>
__global__ void __launch_bounds__(kBlockSize, kResidentBlocks<Target>)
    copy_transpose_kernel(Target* target, const Source* source, CopyAxes copy, FastDivisor tiles_0,
                          FastDivisor tiles_1) {
  constexpr int kLinesAtOnce = kBlockSize / kTileSide;
  struct Tile {
    Target values[kTileSide][kTileSide + (sizeof(Target) == 2 ? 2 : 1)];  // padded against bank conflicts
  };
  auto& tile = shared<Tile>().values;
  const int64_t first_0 = int64_t{blockIdx.x % tiles_0} * kTileSide;
  const int64_t first_1 = int64_t{blockIdx.x / tiles_0 % tiles_1} * kTileSide;
  const int size_0 = minimum<int64_t>(kTileSide, copy.axes[0].size - first_0);
  const int size_1 = minimum<int64_t>(kTileSide, copy.axes[1].size - first_1);
  const Offsets matrix = offsets_of<2>(copy, blockIdx.x / tiles_0 / tiles_1);
  const int along = thread_index() % kTileSide;
  const int first_line = thread_index() / kTileSide;

  Source values[kTileSide / kLinesAtOnce];  // all in flight before the first is used
  const int64_t source_step = copy.axes[0].source_stride;
  int64_t offset = matrix.source + ((first_0 + first_line) * source_step) + first_1 + along;
  const int num_lines = along < size_1 ? size_0 - first_line : 0;
#pragma unroll
  for (int step = 0; step < kTileSide / kLinesAtOnce; ++step, offset += kLinesAtOnce * source_step) {
    values[step] = load_pack_if<1>(step * kLinesAtOnce < num_lines, source, offset).values[0];
  }
#pragma unroll
  for (int step = 0; step < kTileSide / kLinesAtOnce; ++step) {
    Target& entry = tile[first_line + (step * kLinesAtOnce)][along];
    if constexpr (std::is_same_v<Target, Source>) {
      entry = values[step];
    } else {
      entry = narrow<Target>(values[step]);
    }
  }
  __syncthreads();
  if (along >= size_0) return;
  const int64_t target_step = copy.axes[1].target_stride;
  offset = matrix.target + ((first_1 + first_line) * target_step) + first_0 + along;
  for (int line = first_line; line < size_1; line += kLinesAtOnce, offset += kLinesAtOnce * target_step) {
    target[offset] = tile[along][line];
  }
}

bool is_transposition(const CopyAxes& copy) {
  return copy.axes[0].target_stride == 1 && copy.axes[1].source_stride == 1 &&
         std::min(copy.axes[0].size, copy.axes[1].size) >= tuned("transpose_min_side");
}

template <class Target, class Source>
void transpose(const Context& context, const TensorView& target, const TensorView& source, const CopyAxes& copy) {
  const int64_t tiles_0 = ceil_div(copy.axes[0].size, kTileSide);
  const int64_t tiles_1 = ceil_div(copy.axes[1].size, kTileSide);
  const Grid grid{target.numel() / copy.axes[0].size / copy.axes[1].size * tiles_0 * tiles_1};
  launch(context, copy_transpose_kernel<Target, Source>, grid, target.as<Target>(), source.as<Source>(), copy,
         FastDivisor(tiles_0), FastDivisor(tiles_1));
}

}  // namespace

void copy_tensor(const Context& context, const TensorView& target, const TensorView& source) {
  if (target.numel() == 0) return;
  const CopyAxes copy = coalesce_axes(target, source);
  dispatch_floating(target.dtype, [&]<class T>() {
    if (is_transposition(copy) && source.dtype == target.dtype) {
      transpose<T, T>(context, target, source, copy);
    } else if (is_transposition(copy) && source.dtype == kDTypeOf<RealOf<T>>) {
      transpose<T, RealOf<T>>(context, target, source, copy);
    } else {
      launch(context, copy_strided_kernel<RealOf<T>>, thread_per_item(target.numel()), AnyArray(target),
             AnyArray(source), copy, target.numel());
    }
  });
}

void clear_tensor(const Context& context, const TensorView& target) {
  memset_async(context, target.data, target.numel() * dtype_bytes(target.dtype), 0);
}

}  // namespace driveops::gpu
