// Deterministic hash-table voxelization. The table keeps each cell's lowest row by atomicMin, an exclusive scan over
// those first rows gives the voxel ids, and a stable radix sort by voxel gives each point its slot.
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
      cell |= grid.contains(axis, along) ? uint64_t{static_cast<uint32_t>(along)} << (axis * kCellBits) : kNoCell;
    }
    return cell;
  }
};

__device__ __forceinline__ void store_coords(int64_t cloud, uint64_t cell, int32_t* coords) {
  Pack<int32_t, 4> pack;
  write_coords(cloud, cell, pack.values);
  store_pack(coords, pack);
}

__global__ void __launch_bounds__(kBlockSize) voxel_coords_forward_kernel(PointCells points, int32_t* coords) {
  const int64_t row = thread_item();
  if (row < points.clouds.num_rows) store_coords(points.clouds.cloud_of(row), points.cell_of(row), coords + (4 * row));
}

struct VoxelAssignment {
  CloudRows clouds;
  uint64_t* cells;        // [rows]
  uint32_t* table;        // two slots per row, cloud by cloud: the lowest row of a cell, or kNoKey
  uint32_t* keys;         // [rows]: first each row's slot, and in the end its voxel; or kNoKey
  int64_t* num_before;    // [rows + 1]: the voxels that earlier rows begin
  int64_t* first_voxels;  // [clouds + 1]
  int64_t max_voxels;
};

// A thread per row. Also clears the hash table.
__global__ void __launch_bounds__(kBlockSize)
    voxelize_forward_cells_kernel(PointCells points, VoxelAssignment assignment) {
  const int64_t row = thread_item();
  if (row >= points.clouds.num_rows) return;
  assignment.cells[row] = points.cell_of(row);
  assignment.table[2 * row] = assignment.table[(2 * row) + 1] = kNoKey;
}

// A thread per row, with linear probing.
__global__ void __launch_bounds__(kBlockSize) voxelize_forward_hash_insert_kernel(VoxelAssignment assignment) {
  const int64_t row = thread_item();
  if (row >= assignment.clouds.num_rows) return;
  const uint64_t cell = assignment.cells[row];
  assignment.keys[row] = kNoKey;
  if (cell == kNoCell) return;
  const Range rows = assignment.clouds[assignment.clouds.cloud_of(row)];
  int64_t slot = (2 * rows.begin) + first_slot(cell, 2 * rows.size());
  for (;; slot = slot + 1 == 2 * rows.end ? 2 * rows.begin : slot + 1) {
    const uint32_t occupant = atomicCAS(&assignment.table[slot], kNoKey, static_cast<uint32_t>(row));
    if (occupant == kNoKey) break;
    if (assignment.cells[occupant] != cell) continue;
    if (row < occupant) atomicMin(&assignment.table[slot], static_cast<uint32_t>(row));
    break;
  }
  assignment.keys[row] = static_cast<uint32_t>(slot);
}

// Flags the first row of each voxel, for the scan.
__global__ void __launch_bounds__(kBlockSize) voxelize_forward_flag_first_kernel(VoxelAssignment assignment) {
  const int64_t row = thread_item();
  if (row > assignment.clouds.num_rows) return;
  const uint32_t slot = row < assignment.clouds.num_rows ? assignment.keys[row] : kNoKey;
  assignment.num_before[row] = slot != kNoKey && assignment.table[slot] == row ? 1 : 0;
}

// A thread per cloud. If `scans`, all clouds and the end of the list are in the first warp, which writes the exclusive
// scan of the counts.
__global__ void __launch_bounds__(kBlockSize)
    voxelize_forward_count_voxels_kernel(VoxelAssignment assignment, bool scans) {
  const int64_t cloud = thread_item();
  const Range rows = cloud < assignment.clouds.num_clouds ? assignment.clouds[cloud] : Range{};
  const int64_t count =
      minimum(assignment.num_before[rows.end] - assignment.num_before[rows.begin], assignment.max_voxels);
  int64_t sum = count;
  for (int distance = 1; scans && distance < kWarpSize; distance *= 2) {
    const int64_t earlier = __shfl_sync(kFullWarpMask, sum, maximum(lane_index() - distance, 0));
    if (lane_index() >= distance) sum += earlier;
  }
  if (cloud <= assignment.clouds.num_clouds) assignment.first_voxels[cloud] = scans ? sum - count : count;
}

// A thread per row, which gets its voxel id. The same threads clear the voxels' counts, and set the coords of padding.
__global__ void __launch_bounds__(kBlockSize)
    voxelize_forward_assign_kernel(VoxelAssignment assignment, int64_t num_voxels, int32_t* coords,
                                   int32_t* num_points) {
  if (const int64_t voxel = thread_item(); voxel < num_voxels) {
    num_points[voxel] = 0;
    if (voxel >= assignment.first_voxels[assignment.clouds.num_clouds])
      store_pack(coords + (4 * voxel), Pack<int32_t, 4>{{-1, -1, -1, -1}});
  }
  const int64_t row = thread_item();
  if (row >= assignment.clouds.num_rows || assignment.keys[row] == kNoKey) return;
  const int64_t cloud = assignment.clouds.cloud_of(row);
  const uint32_t first_row = assignment.table[assignment.keys[row]];
  const int64_t in_cloud = assignment.num_before[first_row] - assignment.num_before[assignment.clouds.start(cloud)];
  const int64_t voxel = assignment.first_voxels[cloud] + in_cloud;
  const bool is_kept = in_cloud < assignment.max_voxels;
  assignment.keys[row] = is_kept ? static_cast<uint32_t>(voxel) : kNoKey;
  if (is_kept && row == first_row) store_coords(cloud, assignment.cells[row], coords + (4 * voxel));
}

__global__ void __launch_bounds__(kBlockSize)
    voxelize_dynamic_forward_count_points_kernel(const uint32_t* voxels, int64_t num_rows, int64_t* indices,
                                                 int32_t* num_points) {
  const int64_t row = thread_item();
  if (row >= num_rows) return;
  indices[row] = voxels[row] == kNoKey ? -1 : int64_t{voxels[row]};
  if (voxels[row] != kNoKey) atomicAdd(&num_points[voxels[row]], 1);
}

// A thread per column of each sorted point. `Bits` is as wide as an element.
template <class Bits>
__global__ void __launch_bounds__(kBlockSize)
    voxelize_forward_scatter_kernel(SortedItems sorted, const Bits* points, int64_t num_rows, int64_t num_columns,
                                    int64_t max_points, Bits* voxels, int64_t* indices, int32_t* num_points) {
  const int64_t position = thread_item() / num_columns;
  if (position >= num_rows) return;
  const int64_t column = thread_item() - (position * num_columns);
  const uint32_t voxel = sorted.keys[position];
  const int64_t row = sorted.items[position];
  const KeySegment span = voxel == kNoKey ? KeySegment{} : sorted.segments[voxel];
  const int64_t rank = position - span.begin;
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
    launch(context, voxelize_forward_scatter_kernel<Bits>, thread_per_item(num_rows * sizes[2]), sort.sorted(),
           points.as<Bits>(), num_rows, sizes[2], sizes[1], voxels, results.indices.as<int64_t>(),
           results.num_points.as<int32_t>());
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
  const VoxelAssignment assignment{clouds.rows(),     cells.data(),        table.data(),      keys.data(),
                                   num_before.data(), first_voxels.data(), problem.max_voxels};

  const PointCells point_cells{AnyArray(points.view()), problem.clouds.num_columns(), clouds.rows(), problem.grid};
  launch(context, voxelize_forward_cells_kernel, thread_per_item(num_rows), point_cells, assignment);
  launch(context, voxelize_forward_hash_insert_kernel, thread_per_item(num_rows), assignment);
  launch(context, voxelize_forward_flag_first_kernel, thread_per_item(num_rows + 1), assignment);
  exclusive_scan(context, num_before.data(), num_rows + 1);
  const bool fits_a_warp = num_clouds < kWarpSize;
  launch(context, voxelize_forward_count_voxels_kernel, thread_per_item(num_clouds + 1), assignment, fits_a_warp);
  if (!fits_a_warp) exclusive_scan(context, first_voxels.data(), num_clouds + 1);

  const bool is_padded = problem.padded_voxels != kUnlimited;
  problem.add_voxels(
      context,
      is_padded ? problem.padded_voxels : copy_to_host(context, &first_voxels[num_clouds], problem.most_voxels()),
      results);
  const int64_t num_voxels = results.num_points.numel();
  if (!is_padded && num_voxels == 0)
    check_counts(context, Checker(problem.is_dynamic() ? "voxelize_dynamic" : "voxelize"), "point_counts",
                 clouds.rows());
  launch(context, voxelize_forward_assign_kernel, thread_per_item(std::max(num_rows, num_voxels)), assignment,
         num_voxels, results.coords.as<int32_t>(), results.num_points.as<int32_t>());
  if (problem.is_dynamic()) {
    launch(context, voxelize_dynamic_forward_count_points_kernel, thread_per_item(num_rows), keys.data(), num_rows,
           results.indices.as<int64_t>(), results.num_points.as<int32_t>());
  } else {
    fill_voxels(context, points.view(), keys.data(), results);
  }
}

DRIVEOPS_CUDA_LAUNCHER void voxel_coords_cuda(Context& context, const Clouds& clouds, const VoxelGrid& grid,
                                              int32_t* coords) {
  const DenseTensor points(context, clouds.points, clouds.points.dtype);
  const CloudTable table(context, clouds);
  launch(context, voxel_coords_forward_kernel, thread_per_item(clouds.num_rows()),
         PointCells{AnyArray(points.view()), clouds.num_columns(), table.rows(), grid}, coords);
}

}  // namespace driveops::gpu
