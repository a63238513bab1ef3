// Numbers cells on the CPU, in the order in which they first come.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "driveops/core/isa.h"
#include "driveops/points/voxelize/kernels.h"

namespace driveops::DRIVEOPS_ISA {

inline constexpr int64_t kBlockRows = 512;

// A voxel in the high half, and in the low one a point's rank in it. It is negative for a point in no voxel.
using Place = int64_t;

DRIVEOPS_INLINE int64_t voxel_of(Place place) { return place >> 32; }
DRIVEOPS_INLINE int64_t rank_of(Place place) { return place & 0xffffffff; }

struct Voxel {
  uint64_t cell;
  int32_t size;
};

// Where cells are looked up: in a hash table that is at most an eighth full, so that few lookups meet another cell, or
// else in the whole grid if that is no larger.
class Slots {
 public:
  Slots(const VoxelGrid& grid, int64_t most_voxels)
      : width_(static_cast<uint32_t>(grid.num_cells[0])),
        height_(static_cast<uint32_t>(grid.num_cells[1])),
        count_(std::min<int64_t>((8 * most_voxels) + 1, 0xffffffffU)) {
    const uint64_t num_cells = uint64_t{width_} * height_ * static_cast<uint32_t>(grid.num_cells[2]);
    is_grid_ = num_cells <= count_;
    count_ = std::min(count_, num_cells);
  }

  [[nodiscard]] int64_t count() const { return static_cast<int64_t>(count_); }
  [[nodiscard]] bool is_grid() const { return is_grid_; }

  // The first for each cell, kNoCell included.
  DRIVEOPS_INLINE void list(const uint64_t* cells, int64_t size, uint32_t* slots) const {
    if (is_grid_) {
      for (int64_t row = 0; row < size; ++row) {
        const uint64_t cell = cells[row] == kNoCell ? 0 : cells[row];
        slots[row] = (((part_of(cell, 2) * height_) + part_of(cell, 1)) * width_) + part_of(cell, 0);
      }
    } else {
      for (int64_t row = 0; row < size; ++row) slots[row] = static_cast<uint32_t>(first_slot(cells[row], count_));
    }
  }

 private:
  uint32_t width_;
  uint32_t height_;
  uint64_t count_;
  bool is_grid_;
};

struct CellTable {
  Slots slots;
  int64_t max_voxels;
  uint32_t* numbers;  // for each slot
  Voxel* voxels;      // with room for one more than there can be
  int64_t num_voxels = 0;

  void clear() const { std::memset(numbers, 0xff, slots.count() * sizeof(uint32_t)); }

  // Takes `weight(row)` points in each of at most kBlockRows cells, and calls `emit(row, place)` for the first of them.
  // Each cell first sets up the next voxel as its own, and an empty slot leads there: so whether a voxel is new, which
  // no processor can predict, takes no branch.
  template <class Weight, class Emit>
  DRIVEOPS_INLINE void add(const uint64_t* cells, int64_t size, const Weight weight, const Emit emit) {
    constexpr int64_t kLookahead = 16;
    const CellTable own = *this;  // which stays in registers
    uint32_t first_slots[kBlockRows + (2 * kLookahead)];
    slots.list(cells, size, first_slots);
    std::memset(first_slots + size, 0, 2 * kLookahead * sizeof(uint32_t));
    for (int64_t row = 0; row < 2 * kLookahead; ++row) __builtin_prefetch(own.numbers + first_slots[row]);
    int64_t next = num_voxels;
    for (int64_t row = 0; row < size; ++row) {
      __builtin_prefetch(own.numbers + first_slots[row + (2 * kLookahead)]);
      if (!own.slots.is_grid())
        __builtin_prefetch(own.voxels + minimum<int64_t>(own.numbers[first_slots[row + kLookahead]], next));
      const uint64_t cell = cells[row];
      if (cell == kNoCell) {
        emit(row, Place{-1});
        continue;
      }
      own.voxels[next] = {cell, 0};
      int64_t slot = first_slots[row];
      auto voxel = minimum<int64_t>(own.numbers[slot], next);
      for (; own.voxels[voxel].cell != cell; voxel = minimum<int64_t>(own.numbers[slot], next))
        slot = slot + 1 == own.slots.count() ? 0 : slot + 1;
      own.numbers[slot] = static_cast<uint32_t>(voxel);
      const Place place = voxel < own.max_voxels ? (voxel << 32) + own.voxels[voxel].size : -1;
      own.voxels[voxel].size += weight(row);
      emit(row, place);
      next = maximum(next, minimum(voxel + 1, own.max_voxels));
    }
    num_voxels = next;
  }
};

}  // namespace driveops::DRIVEOPS_ISA
