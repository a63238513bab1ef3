// Shares a single cloud among threads. Each shard of its rows has a hash table of its own. All threads then look each
// shard's voxels up in the tables before it, and a scan over those that are new numbers the cloud's voxels.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#include "driveops/core/workers.h"
#include "driveops/points/voxelize/voxel_hash_table.h"

namespace driveops::DRIVEOPS_ISA {

class CloudShards {
 public:
  // A batch is one shard.
  CloudShards(const Workers& workers, const VoxelProblem& problem, const CloudRows& clouds)
      : problem_(problem),
        most_(clouds.num_clouds == 1 ? shards_for(workers.count()) : 1),
        rows_{clouds.num_rows, round_up(ceil_div(clouds.num_rows + 1, most_), kBlockRows)},
        pitch_(rows_.step + kBlockRows),
        starts_(workers.context(), capacity()) {}

  [[nodiscard]] int64_t count() const { return rows_.count(); }

  // At least the scratch of `assign`, for these rows or fewer.
  void plan(const Workers& workers) const {
    const int64_t bytes_each = sizeof(Voxel) + sizeof(Link) + (kSlotsPerVoxel * sizeof(uint32_t)) + 1;
    const Buffer bound(workers.context(), capacity(), bytes_each);
  }

  // Calls `assign_rows(rows, table)` for each shard, writes the cloud's voxels, and returns their count.
  int64_t assign(const Workers& workers, Voxel* merged, FunctionRef<void(Range, VoxelHashTable&)> assign_rows) const {
    Context& context = workers.context();
    const int64_t num_slots = SlotHasher(problem_.grid, rows_.step).count();
    const Scratch<uint32_t> voxel_ids(context, count() * num_slots);
    const Scratch<Voxel> later_voxels(context, (count() - 1) * pitch_);
    const Scratch<Link> links(context, count() * pitch_);
    int64_t sizes[kMaxShards] = {};
    // The first shard's voxels are the cloud's first. Later shards cannot tell which will be dropped, so they keep all.
    const auto table_of = [&](int64_t shard) {
      const int64_t limit = shard == 0 ? problem_.max_voxels : kMaxRows;
      return VoxelHashTable{{problem_.grid, std::min(rows_.step, limit)},
                            limit,
                            &voxel_ids[shard * num_slots],
                            shard == 0 ? merged : &later_voxels[(shard - 1) * pitch_],
                            sizes[shard]};
    };
    workers.run(count(), [&](int64_t shard, int) {
      VoxelHashTable table = table_of(shard);
      assign_rows(rows_[shard], table);
      sizes[shard] = table.num_voxels;
      // A cell that is not found reads the first of these and a point in no voxel the second, to no effect.
      table.voxels[table.num_voxels] = {};
      starts_[shard * pitch_] = 0;
      for (int64_t voxel = 0; voxel < table.num_voxels; ++voxel)
        links[(shard * pitch_) + voxel] = {static_cast<uint16_t>(voxel % kBlockRows), false};
    });

    // Blocks are numbered as if each shard were full, and only the later shards' that have voxels are tasks.
    int64_t first_tasks[kMaxShards + 1] = {};
    for (int64_t shard = 1; shard < count(); ++shard)
      first_tasks[shard + 1] = first_tasks[shard] + ceil_div(sizes[shard], kBlockRows);
    const auto for_each_block = [&](FunctionRef<void(const Block&)> body) {
      workers.run(first_tasks[count()], [&](int64_t task, int) {
        const int64_t shard = find_segment(count(), task, [&](int64_t index) { return first_tasks[index]; });
        const int64_t first = (task - first_tasks[shard]) * kBlockRows;
        body({shard, (shard * pitch_) + first, std::min(kBlockRows, sizes[shard] - first),
              table_of(shard).voxels + first});
      });
    };
    const int64_t num_blocks = count() * pitch_ / kBlockRows;
    const Scratch<int32_t> first_ids(context, num_blocks);
    for (int64_t block = 0; block < num_blocks; ++block)
      first_ids[block] = static_cast<int32_t>(clamp_value<int64_t>(sizes[0] - (block * kBlockRows), 0, kBlockRows));
    for_each_block(
        [&](const Block& block) { first_ids[block.first / kBlockRows] = match(block, table_of, links.data()); });
    int32_t total = 0;
    for (int64_t block = 0; block < num_blocks; ++block) total += std::exchange(first_ids[block], total);
    for_each_block([&](const Block& block) { number(block, first_ids.data(), links.data(), merged); });
    return std::min<int64_t>(total, problem_.max_voxels);
  }

  // For a block of rows: from slots in a shard's voxels to those in the cloud's.
  void remap(Range block, VoxelSlot* voxel_slots) const {
    const int64_t shard = block.begin / rows_.step;
    if (shard == 0) return;
    const VoxelSlot* starts = &starts_[shard * pitch_];
    for (int64_t row = 0; row < block.size(); ++row) {
      const VoxelSlot own = voxel_slots[row];
      const VoxelSlot start = starts[voxel_of(std::max<VoxelSlot>(own, 0))];
      voxel_slots[row] = (start + rank_of(own)) | ((own | start) >> 63);
    }
  }

 private:
  static constexpr int64_t kMaxShards = 32;

  // A shard's voxel has the position `shard * pitch_ + voxel`.
  struct Link {
    uint16_t ordinal;   // if it is new: among the new ones of its block
    bool is_continued;  // whether a later shard has its cell. The first shard's is not kept
  };

  struct Block {
    int64_t shard;
    int64_t first;  // a position
    int64_t size;
    const Voxel* voxels;
  };

  // The time to fill the tables falls with the shards, and that of the lookups grows with them.
  static int64_t shards_for(int workers) {
    return std::min<int64_t>({workers, static_cast<int64_t>(std::sqrt(3.0 * workers)), kMaxShards});
  }

  // Bounds the positions. It never grows as the rows get fewer.
  [[nodiscard]] int64_t capacity() const { return most_ == 1 ? 0 : rows_.total + (most_ * 2 * (kBlockRows + 1)); }

  // Leaves in `starts_` the position of each cell's first voxel, and the count of its points in earlier shards. Returns
  // how many are new.
  template <class TableOf>
  int32_t match(const Block& block, const TableOf& table_of, Link* links) const {
    uint64_t cells[kBlockRows];
    uint32_t origins[kBlockRows];
    uint32_t counts[kBlockRows];
    for (int64_t row = 0; row < block.size; ++row) {
      cells[row] = block.voxels[row].cell;
      origins[row] = static_cast<uint32_t>(block.first + row);
      counts[row] = 0;
    }
    for (int64_t shard = block.shard - 1; shard >= 0; --shard) {
      const VoxelHashTable table = table_of(shard);
      const int64_t first = shard * pitch_;
      table.find(cells, block.size, [&](int64_t row, int64_t voxel) DRIVEOPS_INLINE_LAMBDA {
        const auto found = static_cast<uint32_t>((voxel - table.num_voxels) >> 63);
        // Only a cell's next shard marks it, so there is one writer.
        if (shard > 0 && (found & (counts[row] - 1)) >> 31 != 0) links[first + voxel].is_continued = true;
        origins[row] ^= (origins[row] ^ static_cast<uint32_t>(first + voxel)) & found;
        counts[row] += table.voxels[voxel].size & found;
      });
    }
    int32_t num_new = 0;
    for (int64_t row = 0; row < block.size; ++row) {
      starts_[block.first + row] = static_cast<VoxelSlot>((uint64_t{origins[row]} << 32) + counts[row]);
      links[block.first + row].ordinal = static_cast<uint16_t>(num_new);
      num_new += counts[row] == 0 ? 1 : 0;
    }
    return num_new;
  }

  // A cell's last voxel knows its size, and writes it for the cloud.
  void number(const Block& block, const int32_t* first_ids, const Link* links, Voxel* merged) const {
    const int64_t max_voxels = problem_.max_voxels;
    VoxelSlot* starts = &starts_[block.first];
    for (int64_t row = 0; row < block.size; ++row) {
      const uint64_t origin = static_cast<uint64_t>(starts[row]) >> 32;
      const int64_t before = rank_of(starts[row]);
      const int64_t id = first_ids[origin / kBlockRows] + links[origin].ordinal;
      starts[row] = id < max_voxels ? (id << 32) + before : -1;
      if (id < max_voxels && !links[block.first + row].is_continued)
        merged[id] = {block.voxels[row].cell, static_cast<int32_t>(before + block.voxels[row].size)};
    }
  }

  const VoxelProblem& problem_;
  int64_t most_;    // shards
  Partition rows_;  // in whole blocks
  int64_t pitch_;
  Scratch<VoxelSlot> starts_;  // by position: of the voxel's first point, in the cloud
};

}  // namespace driveops::DRIVEOPS_ISA
