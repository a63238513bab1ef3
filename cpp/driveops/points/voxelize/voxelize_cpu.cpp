// Cells are found on vectors and numbered through a table, by one task per cloud or a few for a single cloud. Each
// point then knows its place, and all threads copy.
#include <algorithm>
#include <cstring>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/simd.h"
#include "driveops/core/workers.h"
#include "driveops/points/voxelize/cell_table.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Merging the pieces of a cloud is left to one thread, so more would gain little.
constexpr int kMostPieces = 4;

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
    std::memcpy(cells + first, &packed, sizeof(packed));
  });
}

// `points` is dense. `cells` starts at the first of `rows`, and has room for whole vectors.
void find_cells(const TensorView& points, const VoxelGrid& grid, Range rows, uint64_t* cells) {
  dispatch_floating(points.dtype, [&]<class T>() { find_typed_cells<T>(points, grid, rows, cells); });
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

// From places in a piece to those in its cloud.
void follow_merge(const Voxel* merged, int64_t count, Place* places) {
  for (int64_t row = 0; row < count; ++row) {
    const Place own = places[row];
    const auto start = static_cast<Place>(merged[voxel_of(std::max<Place>(own, 0))].cell);
    places[row] = (start + rank_of(own)) | ((own | start) >> 63);
  }
}

// From places in a cloud to indices.
void number_places(int64_t first_voxel, int64_t max_points, int64_t count, Place* places) {
  const auto step = static_cast<uint32_t>(std::max<int64_t>(max_points, 1));
  const uint32_t rank_bits = max_points == kUnlimited ? 0 : ~0U;
  for (int64_t row = 0; row < count; ++row) {
    const int64_t rank = rank_of(places[row]) & rank_bits;
    const auto voxel = static_cast<uint32_t>(first_voxel + voxel_of(places[row]));
    places[row] = (static_cast<int64_t>(uint64_t{voxel} * step) + rank) | ((places[row] | (step - 1 - rank)) >> 63);
  }
}

// The voxels of all clouds. Until `finish`, each point's element of `indices` holds its Place in its cloud or piece.
class Numbering {
 public:
  Numbering(const Workers& workers, const VoxelProblem& problem, const TensorView& points, const CloudRows& clouds,
            int64_t* indices)
      : problem_(problem),
        points_(points),
        clouds_(clouds),
        indices_(indices),
        pieces_{clouds.num_rows, round_up(ceil_div(clouds.num_rows + 1,
                                                   clouds.num_clouds == 1 ? std::min(workers.count(), kMostPieces) : 1),
                                          kBlockRows)},
        voxels_(workers.context(), room_before(clouds.num_clouds)),
        later_voxels_(workers.context(), std::max<int64_t>(pieces_.count() - 1, 0) * (pieces_.step + 1)),
        first_voxels_(workers.context(), clouds.num_clouds + 1) {
    pieces_.count() > 1 ? number_pieces(workers) : number_clouds(workers);
    first_voxels_[0] = 0;
    for (int64_t cloud = 0; cloud < clouds.num_clouds; ++cloud) first_voxels_[cloud + 1] += first_voxels_[cloud];
  }

  [[nodiscard]] int64_t num_voxels() const { return first_voxels_[clouds_.num_clouds]; }

  // Calls `body(number, cloud, voxel)` for these voxels.
  template <class Body>
  DRIVEOPS_INLINE void for_each_voxel(Range part, const Body body) const {
    const auto first_voxel = [&](int64_t cloud) { return first_voxels_[cloud]; };
    for_each_cloud(part, clouds_.num_clouds, first_voxel, [&](int64_t cloud, Range numbers) DRIVEOPS_INLINE_LAMBDA {
      const Voxel* voxel = &voxels_[room_before(cloud) + numbers.begin - first_voxels_[cloud]];
      for (int64_t number = numbers.begin; number < numbers.end; ++number) body(number, cloud, *voxel++);
    });
  }

  // Turns the places of a block of rows into their indices.
  void finish(Range block) const {
    if (const int64_t piece = block.begin / pieces_.step; piece > 0)
      follow_merge(voxels_of(piece), block.size(), indices_ + block.begin);
    const auto first_row = [&](int64_t cloud) { return clouds_.start(cloud); };
    for_each_cloud(block, clouds_.num_clouds, first_row, [&](int64_t cloud, Range rows) DRIVEOPS_INLINE_LAMBDA {
      number_places(first_voxels_[cloud], problem_.max_points, rows.size(), indices_ + rows.begin);
    });
  }

 private:
  // A cloud has room for its points or its limit, and for one more.
  [[nodiscard]] int64_t room_before(int64_t cloud) const {
    const bool is_limited = clouds_.num_clouds * problem_.max_voxels < clouds_.num_rows;
    return (is_limited ? cloud * problem_.max_voxels : clouds_.start(cloud)) + cloud;
  }

  [[nodiscard]] Voxel* voxels_of(int64_t piece) const { return &later_voxels_[(piece - 1) * (pieces_.step + 1)]; }
  [[nodiscard]] Slots slots_for(int64_t num_points) const {
    return {problem_.grid, std::min(num_points, problem_.max_voxels)};
  }

  void number_rows(Range rows, CellTable& table) const {
    const int64_t row_bytes = problem_.row_bytes();
    table.clear();
    table.voxels[0] = {};
    for (int64_t first = rows.begin; first < rows.end; first += kBlockRows) {
      const Range block{first, std::min(first + kBlockRows, rows.end)};
      uint64_t cells[kBlockRows];
      find_cells(points_, problem_.grid, block, cells);
      // The next block's points arrive meanwhile.
      const char* upcoming = points_.as<char>() + (std::min(block.end, rows.end - block.size()) * row_bytes);
      const auto emit = [=, places = indices_ + first](int64_t row, Place place) DRIVEOPS_INLINE_LAMBDA {
        prefetch(upcoming + (row * row_bytes));
        places[row] = place;
      };
      table.add(cells, block.size(), [](int64_t) { return 1; }, emit);
    }
  }

  void number_clouds(const Workers& all) const {
    int64_t most_points = 0;
    for (int64_t cloud = 0; cloud < clouds_.num_clouds; ++cloud)
      most_points = std::max(most_points, clouds_[cloud].size());
    const Workers workers = all.limited_to(std::min(clouds_.num_clouds, 2 * clouds_.num_rows / (most_points + 1)));
    const PerWorker<uint32_t> numbers(workers, slots_for(most_points).count());
    workers.run(clouds_.num_clouds, [&](int64_t cloud, int worker) {
      CellTable table{slots_for(clouds_[cloud].size()), problem_.max_voxels, numbers[worker],
                      &voxels_[room_before(cloud)]};
      number_rows(clouds_[cloud], table);
      first_voxels_[cloud + 1] = table.num_voxels;
    });
  }

  // Later pieces cannot tell which cells will be dropped, so they keep all. Those then join the first piece's table,
  // and each one's cell gives way to the Place of its first point.
  void number_pieces(const Workers& workers) const {
    const Slots later_slots(problem_.grid, pieces_.step);
    const Scratch<uint32_t> later_numbers(workers.context(), (pieces_.count() - 1) * later_slots.count());
    const Scratch<uint32_t> numbers(workers.context(), slots_for(clouds_.num_rows).count());
    CellTable whole{slots_for(clouds_.num_rows), problem_.max_voxels, numbers.data(), voxels_.data()};
    int64_t sizes[kMostPieces];
    workers.run(pieces_.count(), [&](int64_t piece, int) {
      if (piece == 0) return number_rows(pieces_[0], whole);
      CellTable table{later_slots, kMostRows, &later_numbers[(piece - 1) * later_slots.count()], voxels_of(piece)};
      number_rows(pieces_[piece], table);
      sizes[piece] = table.num_voxels;
    });
    for (int64_t piece = 1; piece < pieces_.count(); ++piece) {
      for (int64_t first = 0; first < sizes[piece]; first += kBlockRows) {
        Voxel* voxels = voxels_of(piece) + first;
        const int64_t size = std::min(kBlockRows, sizes[piece] - first);
        uint64_t cells[kBlockRows];
        for (int64_t row = 0; row < size; ++row) cells[row] = voxels[row].cell;
        whole.add(
            cells, size, [voxels](int64_t row) { return voxels[row].size; },
            [voxels](int64_t row, Place place) { voxels[row].cell = static_cast<uint64_t>(place); });
      }
    }
    first_voxels_[1] = whole.num_voxels;
  }

  const VoxelProblem& problem_;
  const TensorView& points_;
  CloudRows clouds_;
  int64_t* indices_;
  Partition pieces_;  // of the rows, in whole blocks. A batch is one piece
  Scratch<Voxel> voxels_;
  Scratch<Voxel> later_voxels_;  // of the pieces after the first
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

// Of at most kBlockRows. The rows that are kept are listed first, so that the copy has no branch to mispredict.
void copy_points(const char* points, const int64_t* indices, Range rows, int64_t row_bytes, char* voxels) {
  constexpr int64_t kLookahead = 24;
  int64_t kept[kBlockRows];
  int64_t count = 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    kept[count] = row;
    count += indices[row] >= 0 ? 1 : 0;
  }
  const auto target = [&](int64_t place) DRIVEOPS_INLINE_LAMBDA { return voxels + (indices[kept[place]] * row_bytes); };
  for (int64_t place = -kLookahead; place < count; ++place) {
    if (const int64_t upcoming = place + kLookahead; upcoming < count) {
      prefetch(target(upcoming));
      prefetch(target(upcoming) + row_bytes - 1);
    }
    if (place >= 0) copy_row(target(place), points + (kept[place] * row_bytes), row_bytes);
  }
}

}  // namespace

void voxelize_cpu(Context& context, const VoxelProblem& problem, Voxels& results) {
  const DenseTensor points(context, problem.clouds.points, problem.clouds.points.dtype);
  const CloudTable table(context, problem.clouds);
  const Workers workers(context, static_cast<double>(table.rows().num_rows) * 30);
  const Numbering numbering(workers, problem, points.view(), table.rows(), results.indices.as<int64_t>());

  const int64_t num_voxels = std::max(numbering.num_voxels(), problem.padded_voxels);
  problem.add_voxels(context, num_voxels, results);
  const int64_t row_bytes = problem.row_bytes();
  const auto describe = [coords = results.coords.as<int32_t>(), num_points = results.num_points.as<int32_t>(),
                         most = problem.is_dynamic() ? kMostRows : problem.max_points](
                            int64_t number, int64_t cloud, const Voxel& voxel) DRIVEOPS_INLINE_LAMBDA {
    write_coords(cloud, voxel.cell, coords + (4 * number));
    num_points[number] = static_cast<int32_t>(std::min<int64_t>(voxel.size, most));
  };
  workers.run_ranges(num_voxels, [&](Range part, int) {
    const int64_t end_of_real = std::clamp(numbering.num_voxels(), part.begin, part.end);
    numbering.for_each_voxel({part.begin, end_of_real}, describe);
    for (int64_t number = end_of_real; number < part.end; ++number) describe(number, 0, {kNoCell, 0});
    if (problem.is_dynamic()) return;
    const int64_t voxel_bytes = problem.max_points * row_bytes;
    std::memset(results.voxels.as<char>() + (part.begin * voxel_bytes), 0, part.size() * voxel_bytes);
  });

  const Partition blocks{table.rows().num_rows, kBlockRows};
  auto* indices = results.indices.as<int64_t>();
  workers.run_ranges(blocks.count(), [&](Range part, int) {
    for (int64_t block = part.begin; block < part.end; ++block) {
      numbering.finish(blocks[block]);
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
