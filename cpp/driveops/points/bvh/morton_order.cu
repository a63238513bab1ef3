// A merge sort in floating-point Morton order (Z-order), without quantisation. Of two points, the first is the smaller
// along the axis where their coordinates differ in the most significant binary digit, so an outlier cannot disturb the
// order of the others. A radix key for that order would have hundreds of bits. The merge is by rank: a thread per point
// binary-searches the runs that it is merged with, which needs no barrier.
#include <bit>
#include <limits>
#include <type_traits>
#include <utility>

#include "driveops/core/cuda/launch.cuh"
#include "driveops/core/cuda/tuning.cuh"
#include "driveops/points/bvh/distance.h"
#include "driveops/points/bvh/morton_order.cuh"

namespace driveops::gpu {
namespace {

template <class Real>
struct alignas(16) MortonPoint {
  using Bits = std::make_unsigned_t<RowFor<Real>>;
  static constexpr int kFractionBits = std::numeric_limits<Real>::digits - 1;
  static constexpr Bits kSign = Bits{1} << ((8 * sizeof(Bits)) - 1);

  // Points that are not finite come last. Adding 0 keeps -0 on the side of +0.
  __device__ __forceinline__ static MortonPoint of(const Position<Real>& position, int64_t row) {
    const auto bits = [&](int axis) {
      return std::bit_cast<Bits>(is_finite(position) ? position.at[axis] + 0 : kInf<Real>);
    };
    return {bits(0), bits(1), bits(2), static_cast<Bits>(row)};
  }

  // Rises with the significance of the first binary digit in which two floats differ. Above all digits is the sign.
  __device__ __forceinline__ static int xor_msb(Bits first, Bits second) {
    const Bits difference = first ^ second;
    if (difference == 0) return 0;
    if (difference >= kSign) return std::numeric_limits<int>::max();
    const auto exponent = static_cast<int>((maximum(first, second) & ~kSign) >> kFractionBits);
    // The exponent of an exact conversion finds the highest bit. nvcc silently drops std::bit_width of 64 bits.
    const auto digits = static_cast<Real>(minimum(difference, Bits{1} << kFractionBits));
    return maximum(exponent, 1) + static_cast<int>(std::bit_cast<Bits>(digits) >> kFractionBits);
  }

  // A total order, or two points would get the same rank.
  [[nodiscard]] __device__ __forceinline__ bool precedes(const MortonPoint& other) const {
    const auto is_less = [](Bits first, Bits second) {
      return (first | second) >= kSign ? first > second : first < second;
    };
    const int along_x = xor_msb(x, other.x);
    const int along_y = xor_msb(y, other.y);
    const int along_z = xor_msb(z, other.z);
    if (along_z > maximum(along_x, along_y)) return is_less(z, other.z);
    if (along_y > along_x) return is_less(y, other.y);
    return along_x > 0 ? is_less(x, other.x) : row < other.row;
  }

  Bits x;
  Bits y;
  Bits z;
  Bits row;
};

// Runs are counted from the first row of each cloud.
template <class Real>
struct Merge {
  const Real* points;
  int64_t num_columns;
  CloudRows clouds;
  int64_t run_length;
  int64_t merged_length;
  const MortonPoint<Real>* runs;  // [rows], or null for the points as they are given
  MortonPoint<Real>* merged;      // [rows], or null if only `order` is left to write

  [[nodiscard]] __device__ __forceinline__ MortonPoint<Real> at(int64_t index) const {
    if (runs != nullptr) return runs[index];
    return MortonPoint<Real>::of(position_of(points, num_columns, index), index);
  }
};

template <class Real>
__global__ void __launch_bounds__(kBlockSize) bvh_morton_merge_sort_kernel(Merge<Real> merge, uint32_t* order) {
  const int64_t index = thread_item();
  if (index >= merge.clouds.start(merge.clouds.num_clouds)) return;
  const Range cloud = merge.clouds[merge.clouds.cloud_of(index)];
  const int64_t begin = index - ((index - cloud.begin) % merge.merged_length);
  const int64_t end = minimum(begin + merge.merged_length, cloud.end);
  const MortonPoint<Real> own = merge.at(index);
  int64_t target = begin;
  for (int64_t run = begin; run < end; run += merge.run_length) {
    const bool is_own = in_range(index - run, merge.run_length);
    Range open = is_own ? Range{index, index} : Range{run, minimum(run + merge.run_length, end)};
    while (open.size() > 0) {
      const int64_t middle = open.begin + (open.size() >> 1);
      const bool is_before = merge.at(middle).precedes(own);
      open = {is_before ? middle + 1 : open.begin, is_before ? open.end : middle};
    }
    target += open.begin - run;
  }
  if (merge.merged == nullptr) {
    order[target] = static_cast<uint32_t>(own.row);
  } else {
    merge.merged[target] = own;
  }
}

}  // namespace

void sort_in_morton_order(Context& context, const TensorView& points, const CloudRows& clouds, uint32_t* order) {
  dispatch_real(points.dtype, [&]<class Real>() {
    const Scratch<MortonPoint<Real>> lists(context, 2 * clouds.num_rows);
    Merge<Real> merge{
        points.as<Real>(), points.sizes[points.sizes.rank() - 1], clouds, 1, tuned("bvh_first_merged_runs"), {}, {}};
    for (int pass = 0; merge.run_length < clouds.step; ++pass) {
      merge.merged = merge.merged_length < clouds.step ? lists.data() + (pass % 2 * clouds.num_rows) : nullptr;
      launch(context, bvh_morton_merge_sort_kernel<Real>, thread_per_item(clouds.num_rows), merge, order);
      merge.runs = merge.merged;
      merge.run_length = std::exchange(merge.merged_length, merge.merged_length * tuned("bvh_merged_runs"));
    }
  });
}

}  // namespace driveops::gpu
