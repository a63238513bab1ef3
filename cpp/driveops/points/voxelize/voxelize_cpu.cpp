// Hash-table voxelization. Cells are computed in SIMD and given voxel ids by one task per cloud, or by the shards of
// a single cloud that are then merged. Each point then has its slot in a voxel, and all threads scatter the points.
#include <algorithm>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/stream.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/workers.h"
#include "driveops/points/voxelize/cloud_shards.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

template <class T, class Count>
DRIVEOPS_INLINE void load_positions(const T* rows, int64_t num_columns, Count count, Vec<T> (&axes)[3]) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Count, AllLanes>) {
    if (num_columns >= 4) {
      // Four columns of a row in each 16 bytes, which are then transposed.
      Vec<T> quads[4];
      for (int row = 0; row < 4; ++row) {
        const auto pair = [&](int first) DRIVEOPS_INLINE_LAMBDA {
          return _mm256_loadu2_m128(rows + ((first + 4) * num_columns), rows + (first * num_columns));
        };
#ifdef __AVX512F__
        quads[row] = _mm512_insertf32x8(_mm512_castps256_ps512(pair(row)), pair(row + 8), 1);
#else
        quads[row] = pair(row);
#endif
      }
      const Vec<T> even = shuffle<Interleave<0, 4>>(quads[0], quads[2]);
      const Vec<T> odd = shuffle<Interleave<0, 4>>(quads[1], quads[3]);
      axes[0] = shuffle<Interleave<0, 4>>(even, odd);
      axes[1] = shuffle<Interleave<1, 4>>(even, odd);
      axes[2] = shuffle<Interleave<0, 4>>(shuffle<Interleave<1, 4>>(quads[0], quads[2]),
                                          shuffle<Interleave<1, 4>>(quads[1], quads[3]));
      return;
    }
  }
#endif
  for (int axis = 0; axis < 3; ++axis) axes[axis] = load_strided(rows + axis, num_columns, count);
}

template <class T>
void find_typed_cells(const TensorView& points, const VoxelGrid grid, Range rows, uint64_t* cells) {
  using Words = VectorOf<uint32_t, kLanes<T>>;
  const int64_t num_columns = points.sizes[points.sizes.rank() - 1];
  const T* positions = points.as<T>() + (rows.begin * num_columns);
  for_each_vector<T>(rows.size(), [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    Vec<T> axes[3];
    load_positions(positions + (first * num_columns), num_columns, count, axes);
    Mask<T> inside = ~Mask<T>{};
    Words steps[3];
    for (int axis = 0; axis < 3; ++axis) {
      const Vec<T> along = grid.along(axis, axes[axis]);
      inside &= grid.contains(axis, along);
      steps[axis] = reinterpret<Words>(to_ints(inside ? along : 0));
    }
    // The two halves of each packed cell.
    const auto outside = reinterpret<Words>(to_ints(~inside));
    const Words low = steps[0] | (steps[1] << kCellBits) | outside;
    const Words high = (steps[1] >> (32 - kCellBits)) | (steps[2] << ((2 * kCellBits) - 32)) | outside;
    const Words former = shuffle<Interleave<0, kLanes<T>>>(low, high);
    const Words latter = shuffle<Interleave<1, kLanes<T>>>(low, high);
    std::memcpy(cells + first, &former, sizeof(Words));
    std::memcpy(cells + first + (kLanes<T> / 2), &latter, sizeof(Words));
  });
}

// `points` is dense. `cells` starts at the first of `rows`, and is padded to whole vectors.
void find_cells(const TensorView& points, const VoxelGrid& grid, Range rows, uint64_t* cells) {
  dispatch_floating(points.dtype, [&]<class T>() { find_typed_cells<T>(points, grid, rows, cells); });
}

// Calls `body(cloud, items)` for the parts of `items` in each cloud, where those of a cloud begin at `start(cloud)`.
template <class Start, class Body>
DRIVEOPS_INLINE void for_each_cloud(Range items, int64_t num_clouds, const Start& start, const Body& body) {
  for (int64_t cloud = find_segment(num_clouds, items.begin, start); items.size() > 0; ++cloud) {
    const int64_t end = std::min(items.end, start(cloud + 1));
    body(cloud, Range{items.begin, end});
    items.begin = end;
  }
}

// From slots in a cloud's voxels to the result's indices.
void slots_to_indices(int64_t first_voxel, int64_t max_points, int64_t count, VoxelSlot* voxel_slots) {
  const auto step = static_cast<uint32_t>(std::max<int64_t>(max_points, 1));
  const uint32_t rank_bits = max_points == kUnlimited ? 0 : ~0U;
  for (int64_t row = 0; row < count; ++row) {
    const int64_t rank = rank_of(voxel_slots[row]) & rank_bits;
    const auto voxel = static_cast<uint32_t>(first_voxel + voxel_of(voxel_slots[row]));
    voxel_slots[row] =
        (static_cast<int64_t>(uint64_t{voxel} * step) + rank) | ((voxel_slots[row] | (step - 1 - rank)) >> 63);
  }
}

// The voxels of all clouds. Until `finish`, `indices` holds each point's VoxelSlot in its cloud or shard.
class VoxelAssignment {
 public:
  VoxelAssignment(const Workers& workers, const VoxelProblem& problem, const TensorView& points,
                  const CloudRows& clouds, int64_t* indices)
      : problem_(problem),
        points_(points),
        clouds_(clouds),
        indices_(indices),
        voxels_(workers.context(),
                std::min(clouds.num_clouds * problem.max_voxels, clouds.num_rows) + clouds.num_clouds),
        shards_(workers, problem, clouds),
        first_voxels_(workers.context(), clouds.num_clouds + 1) {
    if (workers.context().is_planning()) {
      plan_tables(workers);
      shards_.plan(workers);
      return;
    }
    shards_.count() > 1 ? assign_shards(workers) : assign_clouds(workers);
    first_voxels_[0] = 0;
    for (int64_t cloud = 0; cloud < clouds.num_clouds; ++cloud) first_voxels_[cloud + 1] += first_voxels_[cloud];
  }

  [[nodiscard]] int64_t num_voxels() const { return first_voxels_[clouds_.num_clouds]; }

  // Calls `body(voxel_id, cloud, voxel)` for these voxels.
  template <class Body>
  DRIVEOPS_INLINE void for_each_voxel(Range part, const Body body) const {
    const auto first_voxel = [&](int64_t cloud) { return first_voxels_[cloud]; };
    for_each_cloud(part, clouds_.num_clouds, first_voxel, [&](int64_t cloud, Range voxel_ids) DRIVEOPS_INLINE_LAMBDA {
      const Voxel* voxel = &voxels_[capacity_before(cloud) + voxel_ids.begin - first_voxels_[cloud]];
      for (int64_t voxel_id = voxel_ids.begin; voxel_id < voxel_ids.end; ++voxel_id) body(voxel_id, cloud, *voxel++);
    });
  }

  // Turns the VoxelSlots of a block of rows into their indices.
  void finish(Range block) const {
    shards_.remap(block, indices_ + block.begin);
    const auto first_row = [&](int64_t cloud) { return clouds_.start(cloud); };
    for_each_cloud(block, clouds_.num_clouds, first_row, [&](int64_t cloud, Range rows) DRIVEOPS_INLINE_LAMBDA {
      slots_to_indices(first_voxels_[cloud], problem_.max_points, rows.size(), indices_ + rows.begin);
    });
  }

 private:
  // A cloud's capacity is its points or its limit, and one more.
  [[nodiscard]] int64_t capacity_before(int64_t cloud) const {
    const bool is_limited = clouds_.num_clouds * problem_.max_voxels < clouds_.num_rows;
    return (is_limited ? cloud * problem_.max_voxels : clouds_.start(cloud)) + cloud;
  }

  [[nodiscard]] SlotHasher slots_for(int64_t num_points) const {
    return {problem_.grid, std::min(num_points, problem_.max_voxels)};
  }

  void assign_rows(Range rows, VoxelHashTable& table) const {
    const int64_t row_bytes = problem_.row_bytes();
    table.clear();
    table.voxels[0] = {};
    for (int64_t first = rows.begin; first < rows.end; first += kBlockRows) {
      const Range block{first, std::min(first + kBlockRows, rows.end)};
      uint64_t cells[kBlockRows];
      find_cells(points_, problem_.grid, block, cells);
      // Prefetches the next block's points meanwhile.
      const char* upcoming = points_.as<char>() + (std::min(block.end, rows.end - block.size()) * row_bytes);
      const auto emit = [=, voxel_slots = indices_ + first](int64_t row, VoxelSlot voxel_slot) DRIVEOPS_INLINE_LAMBDA {
        prefetch(upcoming + (row * row_bytes));
        voxel_slots[row] = voxel_slot;
      };
      table.add(cells, block.size(), emit);
    }
  }

  // The hash tables of all workers are together for at most twice the rows.
  void plan_tables(const Workers& workers) const {
    const int64_t count = workers.limited_to(clouds_.num_clouds).count();
    const int64_t each = slots_for(clouds_.step).count();
    const int64_t slots = std::min(count * each, (2 * kSlotsPerVoxel * clouds_.num_rows) + count);
    const Scratch<uint32_t> tables(workers.context(), std::max(slots, each) + (count * kWorkerGapBytes));
  }

  void assign_clouds(const Workers& all) const {
    int64_t largest_cloud = 0;
    for (int64_t cloud = 0; cloud < clouds_.num_clouds; ++cloud)
      largest_cloud = std::max(largest_cloud, clouds_[cloud].size());
    const Workers workers = all.limited_to(std::min(clouds_.num_clouds, 2 * clouds_.num_rows / (largest_cloud + 1)));
    const PerWorker<uint32_t> voxel_ids(workers, slots_for(largest_cloud).count());
    workers.run(clouds_.num_clouds, [&](int64_t cloud, int worker) {
      VoxelHashTable table{slots_for(clouds_[cloud].size()), problem_.max_voxels, voxel_ids[worker],
                           &voxels_[capacity_before(cloud)]};
      assign_rows(clouds_[cloud], table);
      first_voxels_[cloud + 1] = table.num_voxels;
    });
  }

  void assign_shards(const Workers& workers) const {
    first_voxels_[1] =
        shards_.assign(workers, voxels_.data(), [&](Range rows, VoxelHashTable& table) { assign_rows(rows, table); });
  }

  const VoxelProblem& problem_;
  const TensorView& points_;
  CloudRows clouds_;
  int64_t* indices_;
  Scratch<Voxel> voxels_;
  CloudShards shards_;
  Scratch<int64_t> first_voxels_;
};

// An inlined memcpy for short rows.
DRIVEOPS_INLINE void copy_row(char* target, const char* source, int64_t bytes) {
  if (bytes < 16 || bytes > 32) {
    std::memcpy(target, source, bytes);
  } else {
    std::memcpy(target, source, 16);
    std::memcpy(target + bytes - 16, source + bytes - 16, 16);
  }
}

// Of at most kBlockRows. The rows that are kept are compacted first, so that the copy has no branch to mispredict.
void copy_points(const char* points, const int64_t* indices, Range rows, int64_t row_bytes, char* voxels) {
  constexpr int64_t kLookahead = 24;
  int64_t kept[kBlockRows];
  int64_t count = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    kept[count] = row;
    count += indices[row] >= 0 ? 1 : 0;
  }
  const auto target = [&](int64_t position)
                          DRIVEOPS_INLINE_LAMBDA { return voxels + (indices[kept[position]] * row_bytes); };
  for (int64_t position = -kLookahead; position < count; ++position) {
    if (const int64_t upcoming = position + kLookahead; upcoming < count) {
      prefetch(target(upcoming));
      prefetch(target(upcoming) + row_bytes - 1);
    }
    if (position >= 0) copy_row(target(position), points + (kept[position] * row_bytes), row_bytes);
  }
}

}  // namespace

void voxelize_cpu(Context& context, const VoxelProblem& problem, Voxels& results) {
  const DenseTensor points(context, problem.clouds.points, problem.clouds.points.dtype);
  const CloudTable table(context, problem.clouds);
  const Workers workers(context, static_cast<double>(table.rows().num_rows) * 30);
  const VoxelAssignment assignment(workers, problem, points.view(), table.rows(), results.indices.as<int64_t>());

  const int64_t num_voxels =
      std::max(context.is_planning() ? problem.most_voxels() : assignment.num_voxels(), problem.padded_voxels);
  problem.add_voxels(context, num_voxels, results);
  const int64_t row_bytes = problem.row_bytes();
  const auto write_voxel = [coords = results.coords.as<int32_t>(), num_points = results.num_points.as<int32_t>(),
                            max_points = problem.is_dynamic() ? kMaxRows : problem.max_points](
                               int64_t voxel_id, int64_t cloud, const Voxel& voxel) DRIVEOPS_INLINE_LAMBDA {
    write_coords(cloud, voxel.cell, coords + (4 * voxel_id));
    num_points[voxel_id] = static_cast<int32_t>(std::min<int64_t>(voxel.size, max_points));
  };
  workers.run_ranges(num_voxels, [&](Range part, int) {
    const int64_t end_of_real = std::clamp(assignment.num_voxels(), part.begin, part.end);
    assignment.for_each_voxel({part.begin, end_of_real}, write_voxel);
    for (int64_t voxel_id = end_of_real; voxel_id < part.end; ++voxel_id) write_voxel(voxel_id, 0, {kNoCell, 0});
    if (problem.is_dynamic()) return;
    const int64_t voxel_bytes = problem.max_points * row_bytes;
    clear_bytes(results.voxels.as<char>() + (part.begin * voxel_bytes), part.size() * voxel_bytes,
                is_streamed(results.voxels));
  });

  const Partition blocks{table.rows().num_rows, kBlockRows};
  auto* indices = results.indices.as<int64_t>();
  workers.run_ranges(blocks.count(), [&](Range part, int) {
    for (int64_t block = part.begin; block < part.end; ++block) {
      assignment.finish(blocks[block]);
      if (!problem.is_dynamic())
        copy_points(points.view().as<char>(), indices, blocks[block], row_bytes, results.voxels.as<char>());
    }
  });
}

void voxel_coords_cpu(Context& context, const Clouds& clouds, const VoxelGrid& grid, int32_t* coords) {
  const DenseTensor points(context, clouds.points, clouds.points.dtype);
  const CloudTable table(context, clouds);
  const auto first_row = [&](int64_t cloud) { return table.rows().start(cloud); };
  const Partition blocks{clouds.num_rows(), kBlockRows};
  Workers(context, static_cast<double>(blocks.total) * 10).run_ranges(blocks.count(), [&](Range part, int) {
    for (int64_t block = part.begin; block < part.end; ++block) {
      uint64_t cells[kBlockRows];
      find_cells(points.view(), grid, blocks[block], cells);
      for_each_cloud(blocks[block], clouds.num_clouds(), first_row, [&](int64_t cloud, Range rows) {
        for (int64_t row = rows.begin; row < rows.end; ++row)
          write_coords(cloud, cells[row - (block * kBlockRows)], coords + (4 * row));
      });
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
