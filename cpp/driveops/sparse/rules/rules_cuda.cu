// Rulebook construction. A submanifold convolution looks its neighbours up in a hash table of the sites, with linear
// probing. A strided or transposed one uses sort and unique: each site lists the windows that contain it, a radix sort
// and a scan give those their output ids, and each such candidate becomes an entry of the rulebook.
#include <numeric>
#include <optional>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/hash.h"
#include "driveops/sparse/rules/kernels.h"

namespace driveops::gpu {
namespace {

// The lowest row with each error, or kNoKey.
struct alignas(8) InvalidSites {
  uint32_t outside;
  uint32_t duplicate;
};

struct SiteHashTable {
  uint64_t* keys;       // kNoSite where free
  uint32_t* rows;       // the lowest that has the key
  uint32_t* is_unique;  // 0 if several have it
  InvalidSites* invalid;
  int64_t num_slots;

  [[nodiscard]] __device__ __forceinline__ int64_t next_slot(int64_t slot) const {
    return slot + 1 == num_slots ? 0 : slot + 1;
  }

  [[nodiscard]] __device__ __forceinline__ int32_t row_of(uint64_t key) const {
    for (int64_t slot = first_slot(key, num_slots); keys[slot] != kNoSite; slot = next_slot(slot)) {
      if (keys[slot] == key) return is_unique[slot] != 0 ? static_cast<int32_t>(rows[slot]) : kBadRow;
    }
    return kNoRow;
  }
};

__global__ void __launch_bounds__(kBlockSize) rules_forward_hash_insert_kernel(SiteKeys grid, SiteHashTable table) {
  const int64_t row = thread_item();
  if (row >= grid.num_sites) return;
  const uint64_t key = grid.key_of(row);
  if (key == kNoSite) {
    if (!grid.is_padding(row)) atomicMin(&table.invalid->outside, static_cast<uint32_t>(row));
    return;
  }
  using Word = unsigned long long;  // the type that atomicCAS takes
  int64_t slot = first_slot(key, table.num_slots);
  for (;; slot = table.next_slot(slot)) {
    const uint64_t occupant = atomicCAS(reinterpret_cast<Word*>(&table.keys[slot]), Word{kNoSite}, Word{key});
    if (occupant == kNoSite || occupant == key) break;
  }
  const uint32_t other = atomicMin(&table.rows[slot], static_cast<uint32_t>(row));
  if (other == kNoKey) return;
  table.is_unique[slot] = 0;
  atomicMin(&table.invalid->duplicate, maximum(other, static_cast<uint32_t>(row)));
}

// One allocation, so that one memset clears it.
class HashedSites {
 public:
  HashedSites(Context& context, const SiteKeys& grid)
      : num_slots_(2 * grid.num_sites), memory_(context, (2 * num_slots_) + 1) {
    memset_async(context, memory_.data(), ((2 * num_slots_) + 1) * static_cast<int64_t>(sizeof(uint64_t)), 0xff);
    launch(context, rules_forward_hash_insert_kernel, thread_per_item(grid.num_sites), grid, table());
  }

  [[nodiscard]] SiteHashTable table() const {
    auto* rows = reinterpret_cast<uint32_t*>(&memory_[num_slots_]);
    return {memory_.data(), rows, rows + num_slots_, reinterpret_cast<InvalidSites*>(&memory_[2 * num_slots_]),
            num_slots_};
  }

 private:
  int64_t num_slots_;
  Scratch<uint64_t> memory_;
};

// A thread per entry of the rulebook.
__global__ void __launch_bounds__(kBlockSize)
    submanifold_rules_forward_kernel(SiteKeys grid, SiteHashTable table, int32_t* rules) {
  const auto kernel_offset = static_cast<int32_t>(minimum<int64_t>(thread_item() / grid.num_sites, kMaxKernelVolume));
  if (kernel_offset >= grid.kernel_volume()) return;
  const int64_t row = thread_item() - (kernel_offset * grid.num_sites);
  const uint64_t key = grid.key_of(row);
  if (key == kNoSite) {
    rules[thread_item()] = grid.is_padding(row) ? kNoRow : kBadRow;
  } else {
    rules[thread_item()] = table.row_of(key - grid.centre_delta() + grid.key_delta(kernel_offset));
  }
}

// The windows that may contain a site. Along an axis, the kernel offsets that can reach it are evenly spaced.
struct Candidates {
  explicit Candidates(const SiteKeys& grid) : grid(grid) {
    for (int axis = 0; axis < kNumAxes; ++axis) {
      const WindowAxis& along = grid.axes[axis];
      offset_steps[axis] = minimum(along.stride / std::gcd(along.stride, along.dilation), along.kernel_size);
      counts[axis] = static_cast<int32_t>(ceil_div(along.kernel_size, offset_steps[axis]));
      per_site *= counts[axis];
    }
  }

  struct Candidate {
    uint64_t corner;  // above all keys if there is no such window
    int32_t kernel_offset;
  };

  [[nodiscard]] __device__ __forceinline__ uint64_t no_corner() const { return uint64_t{1} << grid.num_bits; }

  __device__ __forceinline__ Candidate operator[](uint32_t item) const {
    const uint64_t key = grid.key_of(item / per_site);
    Candidate candidate{key, 0};
    bool exists = key != kNoSite;
    uint32_t choices = item % per_site;
#pragma unroll
    for (int axis = 0; axis < kNumAxes; ++axis) {
      if (axis < grid.first_axis) continue;
      const WindowAxis& along = grid.axes[axis];
      const auto corner_for = [&](int32_t kernel_offset) {
        return along.position(key) - (kernel_offset * along.dilation);
      };
      int32_t kernel_offset = 0;
      while (kernel_offset < offset_steps[axis] && corner_for(kernel_offset) % along.stride != 0) ++kernel_offset;
      exists = exists && kernel_offset < offset_steps[axis];
      kernel_offset += static_cast<int32_t>(choices % counts[axis]) * offset_steps[axis];
      choices /= counts[axis];
      exists = exists && kernel_offset < along.kernel_size && along.admits(corner_for(kernel_offset));
      if (!exists) continue;
      candidate.corner -= along.step(kernel_offset * along.dilation);
      candidate.kernel_offset = (candidate.kernel_offset * along.kernel_size) + kernel_offset;
    }
    if (!exists) candidate.corner = no_corner();
    return candidate;
  }

  SiteKeys grid;
  int32_t offset_steps[kNumAxes]{};
  int32_t counts[kNumAxes]{};
  uint32_t per_site = 1;
};

// Lists `given`, or all candidates in turn if that is null, each with 32 bits of its corner.
__global__ void __launch_bounds__(kBlockSize)
    strided_rules_forward_sort_keys_kernel(Candidates candidates, const uint32_t* given, int64_t count, int shift,
                                           uint32_t* digits, uint32_t* items) {
  const int64_t position = thread_item();
  if (position >= count) return;
  const uint32_t item = given == nullptr ? static_cast<uint32_t>(position) : given[position];
  items[position] = item;
  digits[position] = candidates[item].corner >> shift;
}

// Flags the last candidate of each distinct window, for the scan. An invalid site makes the total negative, so that one
// synchronization serves for both.
__global__ void __launch_bounds__(kBlockSize)
    strided_rules_forward_unique_kernel(Candidates candidates, const uint32_t* items, int64_t count,
                                        const InvalidSites* invalid, int64_t* flags) {
  const int64_t position = thread_item();
  if (position > count) return;
  flags[position] = 0;
  if (position == count) return;
  const uint64_t corner = candidates[items[position]].corner;
  const bool is_last = position + 1 == count || candidates[items[position + 1]].corner != corner;
  if (is_last && corner != candidates.no_corner()) flags[position] = 1;
  if (position == 0 && (invalid->outside != kNoKey || invalid->duplicate != kNoKey)) flags[position] = -count;
}

// The results, which have `num_rows` outputs, and how many there really are: a negative count for invalid sites.
struct Outputs {
  [[nodiscard]] __device__ __forceinline__ bool are_valid() const { return in_range(*count, num_rows + 1); }

  int32_t* coords;
  int32_t* rules;
  int64_t num_rows;
  const int64_t* count;
};

// Makes every output padding. If they are not valid, the first is the grid's first cell, so that its NaN shows.
__global__ void __launch_bounds__(kBlockSize)
    strided_rules_forward_clear_kernel(Outputs outputs, int64_t kernel_volume, int64_t num_columns) {
  const int64_t item = thread_item();
  const int32_t failure = *outputs.count < 0 ? kBadRow : kOverflowRow;
  if (item < kernel_volume * outputs.num_rows) outputs.rules[item] = outputs.are_valid() ? kNoRow : failure;
  if (item < num_columns * outputs.num_rows) outputs.coords[item] = outputs.are_valid() || item >= num_columns ? -1 : 0;
}

__global__ void __launch_bounds__(kBlockSize)
    strided_rules_forward_write_kernel(Candidates candidates, const uint32_t* items, int64_t count,
                                       const int64_t* output_ids, Outputs outputs) {
  const int64_t position = thread_item();
  if (position >= count || *outputs.count < 0) return;
  const auto [corner, kernel_offset] = candidates[items[position]];
  const int64_t output = output_ids[position];
  if (corner == candidates.no_corner() || output >= outputs.num_rows) return;
  if (outputs.are_valid())
    outputs.rules[(candidates.grid.rules_row(kernel_offset) * outputs.num_rows) + output] =
        static_cast<int32_t>(items[position] / candidates.per_site);
  if (output_ids[position + 1] != output)
    candidates.grid.write_coords(corner, outputs.coords + (output * candidates.grid.num_columns()));
}

[[noreturn]] void fail_invalid(const Context& context, const RuleProblem& problem, const InvalidSites* on_device) {
  const auto invalid = std::bit_cast<InvalidSites>(copy_to_host(context, reinterpret_cast<const int64_t*>(on_device)));
  if (invalid.outside != kNoKey) problem.fail_outside(invalid.outside);
  problem.fail_duplicate(invalid.duplicate);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void submanifold_rules_cuda(Context& context, const RuleProblem& problem, int32_t* rules) {
  const SiteKeys& grid = problem.keys;
  const HashedSites sites(context, grid);
  launch(context, submanifold_rules_forward_kernel, thread_per_item(grid.kernel_volume() * grid.num_sites), grid,
         sites.table(), rules);
}

DRIVEOPS_CUDA_LAUNCHER void strided_rules_cuda(Context& context, const RuleProblem& problem, StridedRules& results) {
  const Candidates candidates(problem.keys);
  const int64_t count = checked_count((problem.keys.num_sites * candidates.per_site) + 1) - 1;
  const HashedSites sites(context, problem.keys);  // only to detect invalid sites

  const int num_bits = problem.keys.num_bits + 1;
  const Scratch<uint32_t> digits(context, count);
  const auto listing = [&](const uint32_t* given, int shift) {
    return [&, given, shift](uint32_t* items) {
      launch(context, strided_rules_forward_sort_keys_kernel, thread_per_item(count), candidates, given, count, shift,
             digits.data(), items);
    };
  };
  const RadixSort by_low_bits(context, digits.data(), count, minimum(num_bits, 32), listing(nullptr, 0));
  std::optional<RadixSort> by_all_bits;
  if (num_bits > 32)
    by_all_bits.emplace(context, digits.data(), count, num_bits - 32, listing(by_low_bits.items(), 32));
  const uint32_t* items = by_all_bits ? by_all_bits->items() : by_low_bits.items();

  const Scratch<int64_t> output_ids(context, count + 1);  // of each candidate
  launch(context, strided_rules_forward_unique_kernel, thread_per_item(count + 1), candidates, items, count,
         sites.table().invalid, output_ids.data());
  exclusive_scan(context, output_ids.data(), count + 1);
  const int64_t num_rows = problem.capacity == kUnlimited
                               ? copy_to_host(context, &output_ids[count], problem.max_outputs())
                               : problem.capacity;
  if (num_rows < 0) fail_invalid(context, problem, sites.table().invalid);

  results = problem.new_results(context, num_rows);
  const Outputs outputs{results.coords.as<int32_t>(), results.rules.as<int32_t>(), num_rows, &output_ids[count]};
  launch(context, strided_rules_forward_clear_kernel,
         thread_per_item(maximum(results.rules.numel(), results.coords.numel())), outputs, problem.keys.kernel_volume(),
         problem.keys.num_columns());
  launch(context, strided_rules_forward_write_kernel, thread_per_item(count), candidates, items, count,
         output_ids.data(), outputs);
}

}  // namespace driveops::gpu
