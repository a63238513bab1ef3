// A hash table finds each cell's lowest row, whatever the order of the threads. A running sum over those rows numbers
// the voxels, and a stable sort by voxel gives each point its place.
#include <algorithm>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/copy.cuh"
#include "driveops/core/cuda/elements.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/points/voxelize/kernels.h"

namespace driveops::gpu {
namespace {

struct PointCells {
  AnyArray points;  // dense
  int64_t num_columns;
  CloudRows clouds;
  VoxelGrid grid;

  [[nodiscard]] __device__ __forceinline__ uint64_t cell_of(int64_t row) const {
    if (row >= clouds.start(clouds.num_clouds)) return kNoCell;
    return points.dtype == DType::kFloat64 ? computed_in<double>(row) : computed_in<float>(row);
  }

  template <class Real>
  [[nodiscard]] __device__ __forceinline__ uint64_t computed_in(int64_t row) const {
    uint64_t cell = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const Real along = grid.along(axis, points.real_at<Real>((row * num_columns) + axis));
      cell |= grid.holds(axis, along) ? uint64_t{static_cast<uint32_t>(along)} << (axis * kCellBits) : kNoCell;
    }
    return cell;
  }
};

__device__ __forceinline__ void store_coords(int64_t cloud, uint64_t cell, int32_t* coords) {
  Pack<int32_t, 4> pack;
  write_coords(cloud, cell, pack.values);
  store_pack(coords, pack);
}

__global__ void __launch_bounds__(kBlockSize) list_coords(PointCells points, int32_t* coords) {
  const int64_t row = thread_item();
  if (row < points.clouds.num_rows) store_coords(points.clouds.cloud_of(row), points.cell_of(row), coords + (4 * row));
}

struct Numbering {
  CloudRows clouds;
  uint64_t* cells;        // [rows]
  uint32_t* table;        // two slots a row, cloud by cloud: the lowest row of a cell, or kNoKey
  uint32_t* keys;         // [rows]: first each row's slot, and in the end its voxel; or kNoKey
  int64_t* num_before;    // [rows + 1]: the voxels that earlier rows begin
  int64_t* first_voxels;  // [clouds + 1]
  int64_t max_voxels;
};

// Also empties the table.
__global__ void __launch_bounds__(kBlockSize) list_cells(PointCells points, Numbering numbering) {
  const int64_t row = thread_item();
  if (row >= points.clouds.num_rows) return;
  numbering.cells[row] = points.cell_of(row);
  numbering.table[2 * row] = numbering.table[(2 * row) + 1] = kNoKey;
}

__global__ void __launch_bounds__(kBlockSize) claim_slots(Numbering numbering) {
  const int64_t row = thread_item();
  if (row >= numbering.clouds.num_rows) return;
  const uint64_t cell = numbering.cells[row];
  numbering.keys[row] = kNoKey;
  if (cell == kNoCell) return;
  const Range rows = numbering.clouds[numbering.clouds.cloud_of(row)];
  int64_t slot = (2 * rows.begin) + first_slot(cell, 2 * rows.size());
  for (;; slot = slot + 1 == 2 * rows.end ? 2 * rows.begin : slot + 1) {
    const uint32_t holder = atomicCAS(&numbering.table[slot], kNoKey, static_cast<uint32_t>(row));
    if (holder == kNoKey) break;
    if (numbering.cells[holder] != cell) continue;
    if (row < holder) atomicMin(&numbering.table[slot], static_cast<uint32_t>(row));
    break;
  }
  numbering.keys[row] = static_cast<uint32_t>(slot);
}

__global__ void __launch_bounds__(kBlockSize) mark_first_rows(Numbering numbering) {
  const int64_t row = thread_item();
  if (row > numbering.clouds.num_rows) return;
  const uint32_t slot = row < numbering.clouds.num_rows ? numbering.keys[row] : kNoKey;
  numbering.num_before[row] = slot != kNoKey && numbering.table[slot] == row ? 1 : 0;
}

// If `sums`, all clouds and the end of the list are in the first warp, which leaves the running sum of the counts.
__global__ void __launch_bounds__(kBlockSize) count_kept_voxels(Numbering numbering, bool sums) {
  const int64_t cloud = thread_item();
  const Range rows = cloud < numbering.clouds.num_clouds ? numbering.clouds[cloud] : Range{};
  const int64_t count =
      minimum(numbering.num_before[rows.end] - numbering.num_before[rows.begin], numbering.max_voxels);
  int64_t sum = count;
  for (int distance = 1; sums && distance < kWarpSize; distance *= 2) {
    const int64_t earlier = __shfl_sync(kWholeWarp, sum, maximum(lane_index() - distance, 0));
    if (lane_index() >= distance) sum += earlier;
  }
  if (cloud <= numbering.clouds.num_clouds) numbering.first_voxels[cloud] = sums ? sum - count : count;
}

// A thread per row, and per voxel of the result, whose count it clears and whose coords it sets if the voxel is spare.
__global__ void __launch_bounds__(kBlockSize)
    number_rows(Numbering numbering, int64_t num_voxels, int32_t* coords, int32_t* num_points) {
  if (const int64_t voxel = thread_item(); voxel < num_voxels) {
    num_points[voxel] = 0;
    if (voxel >= numbering.first_voxels[numbering.clouds.num_clouds])
      store_pack(coords + (4 * voxel), Pack<int32_t, 4>{{-1, -1, -1, -1}});
  }
  const int64_t row = thread_item();
  if (row >= numbering.clouds.num_rows || numbering.keys[row] == kNoKey) return;
  const int64_t cloud = numbering.clouds.cloud_of(row);
  const uint32_t first_row = numbering.table[numbering.keys[row]];
  const int64_t in_cloud = numbering.num_before[first_row] - numbering.num_before[numbering.clouds.start(cloud)];
  const int64_t voxel = numbering.first_voxels[cloud] + in_cloud;
  const bool is_kept = in_cloud < numbering.max_voxels;
  numbering.keys[row] = is_kept ? static_cast<uint32_t>(voxel) : kNoKey;
  if (is_kept && row == first_row) store_coords(cloud, numbering.cells[row], coords + (4 * voxel));
}

__global__ void __launch_bounds__(kBlockSize)
    count_points(const uint32_t* voxels, int64_t num_rows, int64_t* indices, int32_t* num_points) {
  const int64_t row = thread_item();
  if (row >= num_rows) return;
  indices[row] = voxels[row] == kNoKey ? -1 : int64_t{voxels[row]};
  if (voxels[row] != kNoKey) atomicAdd(&num_points[voxels[row]], 1);
}

// A thread per place of the sorted list and column. `Bits` is as wide as an element.
template <class Bits>
__global__ void __launch_bounds__(kBlockSize)
    copy_points(SortedItems sorted, const Bits* points, int64_t num_rows, int64_t num_columns, int64_t max_points,
                Bits* voxels, int64_t* indices, int32_t* num_points) {
  const int64_t place = thread_item() / num_columns;
  if (place >= num_rows) return;
  const int64_t column = thread_item() - (place * num_columns);
  const uint32_t voxel = sorted.keys[place];
  const int64_t row = sorted.items[place];
  const KeySpan span = voxel == kNoKey ? KeySpan{} : sorted.spans[voxel];
  const int64_t rank = place - span.begin;
  const int64_t index = voxel != kNoKey && rank < max_points ? (voxel * max_points) + rank : -1;
  if (column == 0) indices[row] = index;
  if (index < 0) return;
  voxels[(index * num_columns) + column] = points[(row * num_columns) + column];
  if (column == 0 && rank == 0) num_points[voxel] = minimum<int64_t>(span.end - span.begin, max_points);
}

void fill_voxels(Context& context, const TensorView& points, uint32_t* keys, const Voxels& results) {
  const int64_t num_rows = results.indices.numel();
  const Dims& sizes = results.voxels.sizes;
  clear_tensor(context, results.voxels);
  const KeySort sort(context, keys, num_rows, sizes[0]);
  const auto copy = [&]<class Bits>(Bits* voxels) {
    launch(context, copy_points<Bits>, thread_per_item(num_rows * sizes[2]), sort.sorted(), points.as<Bits>(), num_rows,
           sizes[2], sizes[1], voxels, results.indices.as<int64_t>(), results.num_points.as<int32_t>());
  };
  if (points.dtype == DType::kFloat64) return copy(results.voxels.as<uint64_t>());
  if (points.dtype == DType::kFloat32) return copy(results.voxels.as<uint32_t>());
  copy(results.voxels.as<uint16_t>());
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void voxelize_cuda(Context& context, const VoxelProblem& problem, Voxels& results) {
  const DenseTensor points(context, problem.clouds.points, problem.clouds.points.dtype);
  const CloudTable clouds(context, problem.clouds);
  const int64_t num_rows = clouds.rows().num_rows;
  const int64_t num_clouds = clouds.rows().num_clouds;
  const Scratch<uint64_t> cells(context, num_rows);
  const Scratch<uint32_t> table(context, 2 * num_rows);
  const Scratch<uint32_t> keys(context, num_rows);
  const Scratch<int64_t> num_before(context, num_rows + 1);
  const Scratch<int64_t> first_voxels(context, num_clouds + 1);
  const Numbering numbering{clouds.rows(),     cells.data(),        table.data(),      keys.data(),
                            num_before.data(), first_voxels.data(), problem.max_voxels};

  const PointCells point_cells{AnyArray(points.view()), problem.clouds.num_columns(), clouds.rows(), problem.grid};
  launch(context, list_cells, thread_per_item(num_rows), point_cells, numbering);
  launch(context, claim_slots, thread_per_item(num_rows), numbering);
  launch(context, mark_first_rows, thread_per_item(num_rows + 1), numbering);
  sum_predecessors(context, num_before.data(), num_rows + 1);
  const bool fits_a_warp = num_clouds < kWarpSize;
  launch(context, count_kept_voxels, thread_per_item(num_clouds + 1), numbering, fits_a_warp);
  if (!fits_a_warp) sum_predecessors(context, first_voxels.data(), num_clouds + 1);

  const bool is_padded = problem.padded_voxels != kUnlimited;
  problem.add_voxels(context, is_padded ? problem.padded_voxels : wait_for(context, &first_voxels[num_clouds]),
                     results);
  const int64_t num_voxels = results.num_points.numel();
  if (!is_padded && num_voxels == 0)
    check_counts(context, Checker(problem.is_dynamic() ? "voxelize_dynamic" : "voxelize"), "point_counts",
                 clouds.rows());
  launch(context, number_rows, thread_per_item(std::max(num_rows, num_voxels)), numbering, num_voxels,
         results.coords.as<int32_t>(), results.num_points.as<int32_t>());
  if (problem.is_dynamic()) {
    launch(context, count_points, thread_per_item(num_rows), keys.data(), num_rows, results.indices.as<int64_t>(),
           results.num_points.as<int32_t>());
  } else {
    fill_voxels(context, points.view(), keys.data(), results);
  }
}

DRIVEOPS_CUDA_LAUNCHER void voxel_coords_cuda(Context& context, const Clouds& clouds, const VoxelGrid& grid,
                                              int32_t* coords) {
  const DenseTensor points(context, clouds.points, clouds.points.dtype);
  const CloudTable table(context, clouds);
  launch(context, list_coords, thread_per_item(clouds.num_rows()),
         PointCells{AnyArray(points.view()), clouds.num_columns(), table.rows(), grid}, coords);
}

}  // namespace driveops::gpu
