// Cells are found on vectors. One task per cloud then numbers its voxels through a hash table, after which each point
// knows its place, and all threads copy.
#include <algorithm>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"
#include "driveops/points/voxelize/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

constexpr int64_t kLookahead = 16;
constexpr int64_t kBlockRows = 256;

template <class T>
void find_typed_cells(const TensorView& points, const VoxelGrid grid, Range rows, uint64_t* cells) {
  using Cells = VectorOf<uint64_t, kLanes<T>>;
  const int64_t num_columns = points.sizes[points.sizes.rank() - 1];
  for_each_vector<T>(rows.size(), [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    const T* positions = points.as<T>() + ((rows.begin + first) * num_columns);
    Mask<T> inside = ~Mask<T>{};
    Cells packed{};
    for (int axis = 0; axis < 3; ++axis) {
      const Vec<T> along = grid.along(axis, load_strided(positions + axis, num_columns, count));
      inside &= grid.holds(axis, along);
      packed |= __builtin_convertvector(to_ints(inside ? along : 0), Cells) << (axis * kCellBits);
    }
    packed |= __builtin_convertvector(~inside, Cells);
    std::memcpy(cells + first, &packed, std::min<int64_t>(kLanes<T>, rows.size() - first) * sizeof(uint64_t));
  });
}

// `points` is dense, and `cells` starts at the first of `rows`.
void find_cells(const TensorView& points, const VoxelGrid& grid, Range rows, uint64_t* cells) {
  dispatch_floating(points.dtype, [&]<class T>() { find_typed_cells<T>(points, grid, rows, cells); });
}

struct Place {
  int32_t voxel;  // within the cloud, or -1
  int32_t rank;   // among that voxel's points
};

// Of a hash table that is at most an eighth full, so that few lookups meet another cell.
int64_t num_slots_for(int64_t num_points, int64_t max_voxels) {
  return std::min<int64_t>((8 * std::min(num_points, max_voxels)) + 1, 0xffffffffU);
}

// Returns how many voxels a cloud has, and leaves their cells at the start of `cells`. `table` is room for a hash table
// of their numbers. Each point first sets up the next voxel as its own, and an empty slot leads there: so whether a
// voxel is new, which no processor can predict, takes no branch.
int64_t number_voxels(uint64_t* cells, int64_t count, int64_t max_voxels, uint32_t* table, int32_t* sizes,
                      Place* places) {
  const uint64_t num_slots = num_slots_for(count, max_voxels);
  std::memset(table, 0xff, num_slots * sizeof(uint32_t));
  int64_t next = 0;
  for (int64_t first = 0; first < count; first += kBlockRows) {
    const int64_t size = std::min(kBlockRows, count - first);
    uint32_t slots[kBlockRows + kLookahead] = {};
    for (int64_t row = 0; row < size; ++row)
      slots[row] = static_cast<uint32_t>(first_slot(cells[first + row], num_slots));
    for (int64_t row = 0; row < size; ++row) {
      __builtin_prefetch(table + slots[row + kLookahead]);
      const uint64_t cell = cells[first + row];
      if (cell == kNoCell) {
        places[first + row] = {-1, 0};
        continue;
      }
      cells[next] = cell;
      sizes[next] = 0;
      uint64_t slot = slots[row];
      int64_t voxel = minimum<int64_t>(table[slot], next);
      for (; cells[voxel] != cell; voxel = minimum<int64_t>(table[slot], next))
        slot = slot + 1 == num_slots ? 0 : slot + 1;
      table[slot] = static_cast<uint32_t>(voxel);
      places[first + row] = {voxel < max_voxels ? static_cast<int32_t>(voxel) : -1, sizes[voxel]++};
      next += both(voxel == next, next < max_voxels) ? 1 : 0;
    }
  }
  return next;
}

// Calls `body(cloud, items)` for the parts of `items` in each cloud, where those of a cloud begin at `start(cloud)`.
template <class Start, class Body>
DRIVEOPS_INLINE void for_each_cloud(Range items, int64_t num_clouds, const Start& start, const Body& body) {
  for (int64_t cloud = last_at_most(num_clouds, items.begin, start); items.size() > 0; ++cloud) {
    const int64_t end = std::min(items.end, start(cloud + 1));
    body(cloud, Range{items.begin, end});
    items.begin = end;
  }
}

// The voxels of all clouds, and each point's place in them.
class Numbering {
 public:
  Numbering(const Workers& workers, const VoxelProblem& problem, const TensorView& points, const CloudRows& clouds)
      : clouds_(clouds),
        cells_(workers.context(), clouds.num_rows),
        sizes_(workers.context(), clouds.num_rows),
        places_(workers.context(), clouds.num_rows),
        first_voxels_(workers.context(), clouds.num_clouds + 1) {
    workers.run_ranges(clouds.num_rows,
                       [&](Range rows, int) { find_cells(points, problem.grid, rows, &cells_[rows.begin]); });
    int64_t most_points = 0;
    for (int64_t cloud = 0; cloud < clouds.num_clouds; ++cloud)
      most_points = std::max(most_points, clouds[cloud].size());
    const Workers numbering = workers.limited_to(std::min(clouds.num_clouds, 2 * clouds.num_rows / (most_points + 1)));
    const PerWorker<uint32_t> tables(numbering, num_slots_for(most_points, problem.max_voxels));
    numbering.run(clouds.num_clouds, [&](int64_t cloud, int worker) {
      const int64_t first = clouds.start(cloud);
      first_voxels_[cloud + 1] = number_voxels(cells_.data() + first, clouds[cloud].size(), problem.max_voxels,
                                               tables[worker], sizes_.data() + first, places_.data() + first);
    });
    first_voxels_[0] = 0;
    for (int64_t cloud = 0; cloud < clouds.num_clouds; ++cloud) first_voxels_[cloud + 1] += first_voxels_[cloud];
  }

  [[nodiscard]] int64_t num_voxels() const { return first_voxels_[clouds_.num_clouds]; }

  // Calls `body(voxel, cloud, cell, num_points)` for these voxels.
  template <class Body>
  DRIVEOPS_INLINE void for_each_voxel(Range part, const Body body) const {
    const auto first_voxel = [&](int64_t cloud) { return first_voxels_[cloud]; };
    for_each_cloud(part, clouds_.num_clouds, first_voxel, [&](int64_t cloud, Range voxels) DRIVEOPS_INLINE_LAMBDA {
      const int64_t shift = clouds_.start(cloud) - first_voxels_[cloud];
      for (int64_t voxel = voxels.begin; voxel < voxels.end; ++voxel)
        body(voxel, cloud, cells_[voxel + shift], sizes_[voxel + shift]);
    });
  }

  // Calls `body(row, voxel, rank)` for these rows. The voxel is -1 if there is none.
  template <class Body>
  DRIVEOPS_INLINE void for_each_point(Range part, const Body body) const {
    const auto first_row = [&](int64_t cloud) { return clouds_.start(cloud); };
    for_each_cloud(part, clouds_.num_clouds, first_row, [&](int64_t cloud, Range rows) DRIVEOPS_INLINE_LAMBDA {
      const int64_t first = first_voxels_[cloud];
      const Place* places = places_.data();
      for (int64_t row = rows.begin; row < rows.end; ++row)
        body(row, places[row].voxel < 0 ? -1 : first + places[row].voxel, places[row].rank);
    });
  }

 private:
  CloudRows clouds_;
  // A cloud's voxels lie where its rows do, so that memory follows the points.
  Scratch<uint64_t> cells_;
  Scratch<int32_t> sizes_;
  Scratch<Place> places_;
  Scratch<int64_t> first_voxels_;
};

// A short copy, without a call.
DRIVEOPS_INLINE void copy_row(char* target, const char* source, int64_t bytes) {
  if (bytes < 16 || bytes > 32) {
    std::memcpy(target, source, bytes);
  } else {
    std::memcpy(target, source, 16);
    std::memcpy(target + bytes - 16, source + bytes - 16, 16);
  }
}

// The rows that are kept are listed by voxel, so that a task can clear a few voxels and fill them while in its cache.
void fill_voxels(const Workers& workers, const Numbering& numbering, const TensorView& points, const Voxels& results) {
  constexpr int64_t kBlockBytes = 16384;
  const int64_t num_voxels = results.voxels.sizes[0];
  const int64_t max_points = results.voxels.sizes[1];
  const int64_t row_bytes = results.voxels.sizes[2] * dtype_bytes(points.dtype);
  const Scratch<int32_t> starts(workers.context(), num_voxels + 1);
  starts[0] = 0;
  for (int64_t voxel = 0; voxel < num_voxels; ++voxel)
    starts[voxel + 1] = starts[voxel] + results.num_points.as<int32_t>()[voxel];

  struct Member {
    int32_t row;
    int32_t voxel;
  };
  const Scratch<Member> members(workers.context(), starts[num_voxels]);
  workers.run_ranges(results.indices.numel(), [&](Range part, int) {
    numbering.for_each_point(part,
                             [=, indices = results.indices.as<int64_t>(), first = starts.data(), list = members.data()](
                                 int64_t row, int64_t voxel, int64_t rank) DRIVEOPS_INLINE_LAMBDA {
                               const bool is_kept = both(voxel >= 0, rank < max_points);
                               indices[row] = is_kept ? (voxel * max_points) + rank : -1;
                               if (is_kept)
                                 list[first[voxel] + rank] = {static_cast<int32_t>(row), static_cast<int32_t>(voxel)};
                             });
  });

  const Partition blocks{num_voxels, ceil_div(kBlockBytes, max_points * row_bytes)};
  workers.run_ranges(blocks.count(), [&](Range part, int) {
    char* target = results.voxels.as<char>();
    const char* source = points.as<char>();
    const Member* list = members.data();
    const int32_t* first = starts.data();
    const int64_t last = first[num_voxels] - 1;
    for (int64_t block = part.begin; block < part.end; ++block) {
      const Range voxels = blocks[block];
      std::memset(target + (voxels.begin * max_points * row_bytes), 0, voxels.size() * max_points * row_bytes);
      for (int64_t place = first[voxels.begin], end = first[voxels.end]; place < end; ++place) {
        __builtin_prefetch(source + (list[std::min(place + kLookahead, last)].row * row_bytes));
        const auto [row, voxel] = list[place];
        copy_row(target + (((voxel * max_points) + place - first[voxel]) * row_bytes), source + (row * row_bytes),
                 row_bytes);
      }
    }
  });
}

}  // namespace

void voxelize_cpu(Context& context, const VoxelProblem& problem, Voxels& results) {
  const DenseTensor points(context, problem.clouds.points, problem.clouds.points.dtype);
  const CloudTable table(context, problem.clouds);
  const Workers workers(context, static_cast<double>(table.rows().num_rows) * 30);
  const Numbering numbering(workers, problem, points.view(), table.rows());

  results = problem.new_results(context, std::max(numbering.num_voxels(), problem.padded_voxels));
  const auto describe = [coords = results.coords.as<int32_t>(), num_points = results.num_points.as<int32_t>(),
                         most = problem.is_dynamic() ? kMostRows : problem.max_points](
                            int64_t voxel, int64_t cloud, uint64_t cell, int64_t size) DRIVEOPS_INLINE_LAMBDA {
    write_coords(cloud, cell, coords + (4 * voxel));
    num_points[voxel] = static_cast<int32_t>(std::min(size, most));
  };
  workers.run_ranges(numbering.num_voxels(), [&](Range part, int) { numbering.for_each_voxel(part, describe); });
  for (int64_t voxel = numbering.num_voxels(); voxel < problem.padded_voxels; ++voxel) describe(voxel, 0, kNoCell, 0);

  if (!problem.is_dynamic()) return fill_voxels(workers, numbering, points.view(), results);
  workers.run_ranges(table.rows().num_rows, [&](Range part, int) {
    numbering.for_each_point(
        part, [indices = results.indices.as<int64_t>()](int64_t row, int64_t voxel, int64_t) { indices[row] = voxel; });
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
