// A hash table with linear probing, from cells to voxel ids in order of first appearance, for the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "driveops/core/isa.h"
#include "driveops/points/voxelize/kernels.h"

namespace driveops::DRIVEOPS_ISA {

inline constexpr int64_t kBlockRows = 512;
inline constexpr int64_t kSlotsPerVoxel = 8;

// A voxel id in the high half, and a point's rank within that voxel in the low half. Negative for a point in no voxel.
using VoxelSlot = int64_t;

DRIVEOPS_INLINE int64_t voxel_of(VoxelSlot voxel_slot) { return voxel_slot >> 32; }
DRIVEOPS_INLINE int64_t rank_of(VoxelSlot voxel_slot) { return voxel_slot & 0xffffffff; }

struct Voxel {
  uint64_t cell;
  int32_t size;
};

// Maps a cell to its first slot in the table. That is a hash with a load factor of at most 1/8, so that collisions are
// rare, or the cell's index in a dense grid if that is no larger.
class SlotHasher {
 public:
  SlotHasher(const VoxelGrid& grid, int64_t max_voxels)
      : width_(static_cast<uint32_t>(grid.num_cells[0])),
        height_(static_cast<uint32_t>(grid.num_cells[1])),
        count_(std::min<int64_t>((kSlotsPerVoxel * max_voxels) + 1, 0xffffffffU)) {
    const uint64_t num_cells = uint64_t{width_} * height_ * static_cast<uint32_t>(grid.num_cells[2]);
    is_grid_ = num_cells <= count_;
    count_ = std::min(count_, num_cells);
  }

  [[nodiscard]] int64_t count() const { return static_cast<int64_t>(count_); }
  [[nodiscard]] bool is_grid() const { return is_grid_; }

  // The first slot of each cell, kNoCell included.
  DRIVEOPS_INLINE void list(const uint64_t* cells, int64_t size, uint32_t* slots) const {
    if (is_grid_) {
      for (int64_t row = 0; row < size; ++row) {
        const uint64_t cell = cells[row] == kNoCell ? 0 : cells[row];
        slots[row] =
            (((cell_coordinate(cell, 2) * height_) + cell_coordinate(cell, 1)) * width_) + cell_coordinate(cell, 0);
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

struct VoxelHashTable {
  SlotHasher slots;
  int64_t max_voxels;
  uint32_t* voxel_ids;  // for each slot
  Voxel* voxels;        // with a capacity of one more than there can be
  int64_t num_voxels = 0;

  void clear() const { std::memset(voxel_ids, 0xff, slots.count() * sizeof(uint32_t)); }

  // Inserts a point into each of at most kBlockRows cells, and calls `emit(row, voxel_slot)` for it.
  // Each cell first writes itself into the next voxel as a sentinel, and an empty slot leads there: so there
  // is no unpredictable branch on whether a voxel is new.
  template <class Emit>
  DRIVEOPS_INLINE void add(const uint64_t* cells, int64_t size, const Emit emit) {
    const VoxelHashTable own = *this;  // which stays in registers
    uint32_t first_slots[kBlockRows + (2 * kLookahead)];
    list_slots(cells, size, first_slots);
    int64_t next = num_voxels;
    for (int64_t row = 0; row < size; ++row) {
      own.prefetch_ahead(first_slots + row, next);
      const uint64_t cell = cells[row];
      if (cell == kNoCell) {
        emit(row, VoxelSlot{-1});
        continue;
      }
      own.voxels[next] = {cell, 0};
      int64_t slot = first_slots[row];
      auto voxel = minimum<int64_t>(own.voxel_ids[slot], next);
      for (; own.voxels[voxel].cell != cell; voxel = minimum<int64_t>(own.voxel_ids[slot], next))
        slot = slot + 1 == own.slots.count() ? 0 : slot + 1;
      own.voxel_ids[slot] = static_cast<uint32_t>(voxel);
      const VoxelSlot voxel_slot = voxel < own.max_voxels ? (voxel << 32) + own.voxels[voxel].size : -1;
      ++own.voxels[voxel].size;
      emit(row, voxel_slot);
      next = maximum(next, minimum(voxel + 1, own.max_voxels));
    }
    num_voxels = next;
  }

  // Calls `emit(row, voxel)` for each of at most kBlockRows cells, with `num_voxels` for one that the table lacks.
  template <class Emit>
  DRIVEOPS_INLINE void find(const uint64_t* cells, int64_t size, const Emit emit) const {
    const VoxelHashTable own = *this;
    uint32_t first_slots[kBlockRows + (2 * kLookahead)];
    list_slots(cells, size, first_slots);
    for (int64_t row = 0; row < size; ++row) {
      own.prefetch_ahead(first_slots + row, own.num_voxels);
      int64_t slot = first_slots[row];
      auto voxel = minimum<int64_t>(own.voxel_ids[slot], own.num_voxels);
      // One branch, which only a collision takes.
      while (minimum<uint64_t>(own.voxels[voxel].cell ^ cells[row], own.num_voxels - voxel) != 0) {
        slot = slot + 1 == own.slots.count() ? 0 : slot + 1;
        voxel = minimum<int64_t>(own.voxel_ids[slot], own.num_voxels);
      }
      emit(row, voxel);
    }
  }

 private:
  static constexpr int64_t kLookahead = 16;

  // With padding for the lookahead.
  DRIVEOPS_INLINE void list_slots(const uint64_t* cells, int64_t size, uint32_t* first_slots) const {
    slots.list(cells, size, first_slots);
    std::memset(first_slots + size, 0, 2 * kLookahead * sizeof(uint32_t));
    for (int64_t row = 0; row < 2 * kLookahead; ++row) __builtin_prefetch(voxel_ids + first_slots[row]);
  }

  DRIVEOPS_INLINE void prefetch_ahead(const uint32_t* first_slot, int64_t last_voxel) const {
    __builtin_prefetch(voxel_ids + first_slot[2 * kLookahead]);
    if (!slots.is_grid()) __builtin_prefetch(voxels + minimum<int64_t>(voxel_ids[first_slot[kLookahead]], last_voxel));
  }
};

}  // namespace driveops::DRIVEOPS_ISA
