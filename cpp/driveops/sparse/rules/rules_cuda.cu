// A submanifold's neighbours come from a hash table of the sites. For a strided layer each site lists the windows that
// hold it; sorting those numbers the outputs, and every one is an entry of the table.
#include <numeric>
#include <optional>

#include "driveops/core/cuda/block.cuh"
#include "driveops/core/cuda/sort.cuh"
#include "driveops/core/hash.h"
#include "driveops/sparse/rules/kernels.h"

namespace driveops::gpu {
namespace {

// The lowest row with each fault, or kNoKey.
struct alignas(8) Faults {
  uint32_t outside;
  uint32_t repeat;
};

struct SiteTable {
  uint64_t* keys;       // kNoSite where free
  uint32_t* rows;       // the lowest that has the key
  uint32_t* is_single;  // 0 if several have it
  Faults* faults;
  int64_t num_slots;

  [[nodiscard]] __device__ __forceinline__ int64_t after(int64_t slot) const {
    return slot + 1 == num_slots ? 0 : slot + 1;
  }

  [[nodiscard]] __device__ __forceinline__ int32_t row_of(uint64_t key) const {
    for (int64_t slot = first_slot(key, num_slots); keys[slot] != kNoSite; slot = after(slot)) {
      if (keys[slot] == key) return is_single[slot] != 0 ? static_cast<int32_t>(rows[slot]) : kBadRow;
    }
    return kNoRow;
  }
};

__global__ void __launch_bounds__(kBlockSize) insert_sites(SiteKeys grid, SiteTable table) {
  const int64_t row = thread_item();
  if (row >= grid.num_sites) return;
  const uint64_t key = grid.key_of(row);
  if (key == kNoSite) {
    if (!grid.is_padding(row)) atomicMin(&table.faults->outside, static_cast<uint32_t>(row));
    return;
  }
  using Word = unsigned long long;  // the type that atomicCAS takes
  int64_t slot = first_slot(key, table.num_slots);
  for (;; slot = table.after(slot)) {
    const uint64_t holder = atomicCAS(reinterpret_cast<Word*>(&table.keys[slot]), Word{kNoSite}, Word{key});
    if (holder == kNoSite || holder == key) break;
  }
  const uint32_t other = atomicMin(&table.rows[slot], static_cast<uint32_t>(row));
  if (other == kNoKey) return;
  table.is_single[slot] = 0;
  atomicMin(&table.faults->repeat, maximum(other, static_cast<uint32_t>(row)));
}

// One allocation, so that one fill empties it.
class HashedSites {
 public:
  HashedSites(Context& context, const SiteKeys& grid)
      : num_slots_(2 * grid.num_sites), memory_(context, (2 * num_slots_) + 1) {
    fill_bytes(context, memory_.data(), ((2 * num_slots_) + 1) * static_cast<int64_t>(sizeof(uint64_t)), 0xff);
    launch(context, insert_sites, thread_per_item(grid.num_sites), grid, table());
  }

  [[nodiscard]] SiteTable table() const {
    auto* rows = reinterpret_cast<uint32_t*>(&memory_[num_slots_]);
    return {memory_.data(), rows, rows + num_slots_, reinterpret_cast<Faults*>(&memory_[2 * num_slots_]), num_slots_};
  }

 private:
  int64_t num_slots_;
  Scratch<uint64_t> memory_;
};

__global__ void __launch_bounds__(kBlockSize) find_neighbours(SiteKeys grid, SiteTable table, int32_t* rules) {
  const auto tap = static_cast<int32_t>(minimum<int64_t>(thread_item() / grid.num_sites, kMostTaps));
  if (tap >= grid.num_taps()) return;
  const int64_t row = thread_item() - (tap * grid.num_sites);
  const uint64_t key = grid.key_of(row);
  if (key == kNoSite) {
    rules[thread_item()] = grid.is_padding(row) ? kNoRow : kBadRow;
  } else {
    rules[thread_item()] = table.row_of(key - grid.centre_offset() + grid.tap_offset(tap));
  }
}

// The windows that may hold a site. Along an axis, the taps that can fall on one position are evenly spaced.
struct Candidates {
  explicit Candidates(const SiteKeys& grid) : grid(grid) {
    for (int axis = 0; axis < kNumAxes; ++axis) {
      const WindowAxis& along = grid.axes[axis];
      tap_steps[axis] = minimum(along.stride / std::gcd(along.stride, along.dilation), along.kernel_size);
      counts[axis] = static_cast<int32_t>(ceil_div(along.kernel_size, tap_steps[axis]));
      per_site *= counts[axis];
    }
  }

  struct Candidate {
    uint64_t corner;  // above all keys if there is no such window
    int32_t tap;
  };

  [[nodiscard]] __device__ __forceinline__ uint64_t no_corner() const { return uint64_t{1} << grid.num_bits; }

  __device__ __forceinline__ Candidate operator[](uint32_t item) const {
    const uint64_t key = grid.key_of(item / per_site);
    Candidate candidate{key, 0};
    bool exists = key != kNoSite;
    uint32_t choices = item % per_site;
#pragma unroll
    for (int axis = 0; axis < kNumAxes; ++axis) {
      const WindowAxis& along = grid.axes[axis];
      const auto corner_under = [&](int32_t tap) { return along.position(key) - (tap * along.dilation); };
      int32_t tap = 0;
      while (tap < tap_steps[axis] && corner_under(tap) % along.stride != 0) ++tap;
      exists = exists && tap < tap_steps[axis];
      tap += static_cast<int32_t>(choices % counts[axis]) * tap_steps[axis];
      choices /= counts[axis];
      exists = exists && tap < along.kernel_size && in_range(corner_under(tap), along.last_corner + 1);
      if (!exists) continue;
      candidate.corner -= along.step(tap * along.dilation);
      candidate.tap = (candidate.tap * along.kernel_size) + tap;
    }
    if (!exists) candidate.corner = no_corner();
    return candidate;
  }

  SiteKeys grid;
  int32_t tap_steps[kNumAxes]{};
  int32_t counts[kNumAxes]{};
  uint32_t per_site = 1;
};

// Lists `given`, or all candidates in turn if that is null, each with 32 bits of its corner.
__global__ void __launch_bounds__(kBlockSize) list_digits(Candidates candidates, const uint32_t* given, int64_t count,
                                                          int shift, uint32_t* digits, uint32_t* items) {
  const int64_t place = thread_item();
  if (place >= count) return;
  const uint32_t item = given == nullptr ? static_cast<uint32_t>(place) : given[place];
  items[place] = item;
  digits[place] = candidates[item].corner >> shift;
}

// A fault makes the total negative, so that one wait serves for both.
__global__ void __launch_bounds__(kBlockSize)
    mark_outputs(Candidates candidates, const uint32_t* items, int64_t count, const Faults* faults, int64_t* marks) {
  const int64_t place = thread_item();
  if (place > count) return;
  marks[place] = 0;
  if (place == count) return;
  const uint64_t corner = candidates[items[place]].corner;
  const bool is_last = place + 1 == count || candidates[items[place + 1]].corner != corner;
  if (is_last && corner != candidates.no_corner()) marks[place] = 1;
  if (place == 0 && (faults->outside != kNoKey || faults->repeat != kNoKey)) marks[place] = -count;
}

// The results, which have `num_rows` outputs, and how many there really are: fewer than none after a fault.
struct Outputs {
  [[nodiscard]] __device__ __forceinline__ bool are_valid() const { return in_range(*count, num_rows + 1); }

  int32_t* coords;
  int32_t* rules;
  int64_t num_rows;
  const int64_t* count;
};

// Makes every output padding. If they are not valid, the first is the grid's first cell, so that its NaN shows.
__global__ void __launch_bounds__(kBlockSize)
    strided_rules_clear_kernel(Outputs outputs, int64_t num_taps, int64_t num_columns) {
  const int64_t item = thread_item();
  const int32_t failure = *outputs.count < 0 ? kBadRow : kOverflowRow;
  if (item < num_taps * outputs.num_rows) outputs.rules[item] = outputs.are_valid() ? kNoRow : failure;
  if (item < num_columns * outputs.num_rows) outputs.coords[item] = outputs.are_valid() || item >= num_columns ? -1 : 0;
}

__global__ void __launch_bounds__(kBlockSize) write_outputs(Candidates candidates, const uint32_t* items, int64_t count,
                                                            const int64_t* numbers, Outputs outputs) {
  const int64_t place = thread_item();
  if (place >= count || *outputs.count < 0) return;
  const auto [corner, tap] = candidates[items[place]];
  const int64_t output = numbers[place];
  if (corner == candidates.no_corner() || output >= outputs.num_rows) return;
  if (outputs.are_valid())
    outputs.rules[(tap * outputs.num_rows) + output] = static_cast<int32_t>(items[place] / candidates.per_site);
  if (numbers[place + 1] != output)
    candidates.grid.write_coords(corner, outputs.coords + (output * candidates.grid.num_columns()));
}

[[noreturn]] void refuse(const Context& context, const RuleProblem& problem, const Faults* on_device) {
  const auto faults = std::bit_cast<Faults>(wait_for(context, reinterpret_cast<const int64_t*>(on_device)));
  if (faults.outside != kNoKey) problem.refuse_outside(faults.outside);
  problem.refuse_repeat(faults.repeat);
}

}  // namespace

DRIVEOPS_CUDA_LAUNCHER void submanifold_rules_cuda(Context& context, const RuleProblem& problem, int32_t* rules) {
  const SiteKeys& grid = problem.keys;
  const HashedSites sites(context, grid);
  launch(context, find_neighbours, thread_per_item(grid.num_taps() * grid.num_sites), grid, sites.table(), rules);
}

DRIVEOPS_CUDA_LAUNCHER void strided_rules_cuda(Context& context, const RuleProblem& problem, StridedRules& results) {
  const Candidates candidates(problem.keys);
  const int64_t count = checked_count((problem.keys.num_sites * candidates.per_site) + 1) - 1;
  const HashedSites sites(context, problem.keys);  // for their faults alone

  const int num_bits = problem.keys.num_bits + 1;
  const Scratch<uint32_t> digits(context, count);
  const auto listing = [&](const uint32_t* given, int shift) {
    return [&, given, shift](uint32_t* items) {
      launch(context, list_digits, thread_per_item(count), candidates, given, count, shift, digits.data(), items);
    };
  };
  const ItemSort by_low_bits(context, digits.data(), count, minimum(num_bits, 32), listing(nullptr, 0));
  std::optional<ItemSort> by_all_bits;
  if (num_bits > 32)
    by_all_bits.emplace(context, digits.data(), count, num_bits - 32, listing(by_low_bits.items(), 32));
  const uint32_t* items = by_all_bits ? by_all_bits->items() : by_low_bits.items();

  const Scratch<int64_t> numbers(context, count + 1);  // of each candidate's output
  launch(context, mark_outputs, thread_per_item(count + 1), candidates, items, count, sites.table().faults,
         numbers.data());
  sum_predecessors(context, numbers.data(), count + 1);
  const int64_t num_rows = problem.capacity == kUnlimited ? wait_for(context, &numbers[count]) : problem.capacity;
  if (num_rows < 0) refuse(context, problem, sites.table().faults);

  results = problem.new_results(context, num_rows);
  const Outputs outputs{results.coords.as<int32_t>(), results.rules.as<int32_t>(), num_rows, &numbers[count]};
  launch(context, strided_rules_clear_kernel, thread_per_item(maximum(results.rules.numel(), results.coords.numel())),
         outputs, problem.keys.num_taps(), problem.keys.num_columns());
  launch(context, write_outputs, thread_per_item(count), candidates, items, count, numbers.data(), outputs);
}

}  // namespace driveops::gpu
