// Rulebook construction by sort-merge join, without a hash table. The sites' keys are sorted once, a strided layer's
// windows follow from them by merges axis by axis, and for each kernel offset one cursor joins sites and windows.
#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "driveops/core/radix_sort.h"
#include "driveops/core/workers.h"
#include "driveops/sparse/rules/kernels.h"

namespace driveops {
namespace {

using Keys = std::span<const uint64_t>;

constexpr int kShortSteps = 4;

// The sites' keys without the padding, ascending, followed by kShortSteps of kNoSite.
class SortedSites {
 public:
  SortedSites(Context& context, const RuleProblem& problem)
      : count_(problem.keys.num_sites), keys_(context, count_ + kShortSteps), rows_(context, count_ + 1) {
    const SiteKeys& grid = problem.keys;
    const auto site_text = [&](int64_t row) {
      std::array<int64_t, 1 + kNumAxes> site{};
      for (int column = 0; column < grid.num_columns(); ++column) site[column] = grid.coords.integer_at(row, column);
      return Dims(std::span(site.data(), grid.num_columns())).to_string();
    };
    Workers(context, 16 * static_cast<double>(count_)).run_ranges(count_, [&](Range rows, int) {
      for (int64_t row = rows.begin; row < rows.end; ++row) keys_[row] = grid.key_of(row);
    });
    std::iota(rows_.data(), rows_.data() + count_ + 1, 0);
    if (grid.padded) drop_padding(grid);
    std::fill_n(&keys_[count_], kShortSteps, kNoSite);
    if (const int64_t position = std::find(keys_.data(), &keys_[count_], kNoSite) - keys_.data(); position < count_)
      problem.fail_outside(rows_[position], site_text(rows_[position]));
    sort_by_key(context, keys_.data(), rows_.data(), count_);
    if (const int64_t position = std::ranges::adjacent_find(keys()) - keys().begin(); position < count_)
      problem.fail_duplicate(rows_[position + 1], site_text(rows_[position]));
  }

  [[nodiscard]] Keys keys() const { return {keys_.data(), static_cast<size_t>(count_)}; }
  [[nodiscard]] const int32_t* rows() const { return rows_.data(); }

 private:
  void drop_padding(const SiteKeys& grid) {
    count_ = 0;
    for (int32_t row = 0; row < grid.num_sites; ++row) {
      keys_[count_] = keys_[row];
      rows_[count_] = row;
      count_ += grid.is_padding(row) ? 0 : 1;
    }
  }

  int64_t count_;
  Scratch<uint64_t> keys_;
  Scratch<int32_t> rows_;
};

// Ascending keys, followed by kNoSite.
class KeyList {
 public:
  // `write(part, keys)` makes a part of them and returns its size. `capacity_before(part)` bounds the earlier parts.
  template <class Capacity, class Write>
  KeyList(const Workers& workers, const Capacity& capacity_before, const Write& write) {
    const int num_parts = workers.count();
    memory_ = std::make_unique<Scratch<uint64_t>>(workers.context(), capacity_before(num_parts) + 1);
    std::vector<int64_t> starts(num_parts + 1);
    workers.run(num_parts,
                [&](int64_t part, int) { starts[part + 1] = write(part, &(*memory_)[capacity_before(part)]); });
    std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
    if (num_parts > 1) {
      auto joined = std::make_unique<Scratch<uint64_t>>(workers.context(), starts.back() + 1);
      workers.run(num_parts, [&](int64_t part, int) {
        std::copy_n(&(*memory_)[capacity_before(part)], starts[part + 1] - starts[part], &(*joined)[starts[part]]);
      });
      memory_ = std::move(joined);
    }
    keys_ = Keys(memory_->data(), starts.back());
    (*memory_)[starts.back()] = kNoSite;
  }

  [[nodiscard]] Keys keys() const { return keys_; }

 private:
  std::unique_ptr<Scratch<uint64_t>> memory_;
  Keys keys_;
};

// Each key moved back along one axis to the corner that has it at this kernel offset, if a window starts there.
KeyList corners_for_offset(Context& context, Keys keys, const WindowAxis axis, int32_t kernel_offset) {
  const int32_t distance = kernel_offset * axis.dilation;
  // Divisibility without a division: a number under 2^32 is a multiple of the stride exactly if its product with this
  // is less than this.
  const uint64_t reciprocal = (kNoSite / axis.stride) + 1;
  const Workers workers(context, 8 * static_cast<double>(keys.size()));
  const auto start = [&](int64_t part) { return std::ssize(keys) * part / workers.count(); };
  return {workers, start, [&](int64_t part, uint64_t* corners) {
            int64_t count = 0;
            for (const uint64_t key : keys.first(start(part + 1)).subspan(start(part))) {
              const auto corner = static_cast<uint32_t>(axis.position(key) - distance);
              corners[count] = key - axis.step(distance);
              count += both(corner <= static_cast<uint32_t>(axis.last_corner), corner * reciprocal <= reciprocal - 1);
            }
            return count;
          }};
}

KeyList merge_unique(Context& context, const KeyList& one, const KeyList& other) {
  const auto [shorter, longer] = std::ranges::minmax({one.keys(), other.keys()}, {}, std::ranges::size);
  const Workers workers(context, 8 * static_cast<double>(shorter.size() + longer.size()));
  // A part has the keys from its own minimum to the next one's.
  const auto min_key_of = [&](int64_t part) {
    return part == 0 ? 0 : *(longer.data() + (std::ssize(longer) * part / workers.count()));
  };
  const auto start = [&](Keys keys, int64_t part) {
    return std::ranges::lower_bound(keys, min_key_of(part)) - keys.begin();
  };
  return {workers, [&](int64_t part) { return start(shorter, part) + start(longer, part); },
          [&](int64_t part, uint64_t* keys) {
            const uint64_t* first = shorter.data() + start(shorter, part);
            const uint64_t* second = longer.data() + start(longer, part);
            const uint64_t end = min_key_of(part + 1);
            int64_t count = 0;
            for (uint64_t min_key = 0; (min_key = std::min(*first, *second)) < end; keys[count++] = min_key) {
              first += static_cast<int>(*first == min_key);
              second += static_cast<int>(*second == min_key);
            }
            return count;
          }};
}

KeyList corners_for_offsets(Context& context, Keys keys, const WindowAxis& axis, int32_t first_offset, int32_t count) {
  if (count == 1) return corners_for_offset(context, keys, axis, first_offset);
  return merge_unique(context, corners_for_offsets(context, keys, axis, first_offset, count / 2),
                      corners_for_offsets(context, keys, axis, first_offset + (count / 2), count - (count / 2)));
}

// The first corners of the windows that contain a site.
KeyList window_corners(Context& context, Keys sites, const SiteKeys& grid) {
  KeyList corners = corners_for_offsets(context, sites, grid.axes[2], 0, grid.axes[2].kernel_size);
  for (const WindowAxis& axis : {grid.axes[1], grid.axes[0]})
    corners = corners_for_offsets(context, corners.keys(), axis, 0, axis.kernel_size);
  return corners;
}

// The outputs of a rulebook.
struct Windows {
  Keys keys;
  uint64_t anchor_delta;  // from a window's first corner to its key
  const int32_t* rows;    // the output of each key; null if they are 0, 1, 2...
  int64_t num_columns;    // of the rulebook, with those of padding
};

// Fills the entries of `kOffsets` kernel offsets, whose keys are consecutive.
template <int kOffsets>
void search_offsets(const SortedSites& sites, const Windows windows, Range positions, uint64_t delta,
                    int32_t* entries) {
  const uint64_t* keys = sites.keys().data();
  const int32_t* rows = sites.rows();
  int64_t cursor = std::ranges::lower_bound(sites.keys(), windows.keys[positions.begin] + delta) - sites.keys().begin();
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const uint64_t wanted = windows.keys[position] + delta;
    // Most steps are short. These comparisons are branchless and independent.
    const uint64_t* ahead = keys + cursor;
    for (int step = 0; step < kShortSteps; ++step) cursor += static_cast<int>(ahead[step] < wanted);
    while (keys[cursor] < wanted) ++cursor;
    const int64_t output = windows.rows == nullptr ? position : windows.rows[position];
    int64_t found = cursor;
    for (int kernel_offset = 0; kernel_offset < kOffsets; ++kernel_offset) {
      const int is_site = static_cast<int>(keys[found] == wanted + kernel_offset);
      entries[(kernel_offset * windows.num_columns) + output] = rows[found] | (is_site - 1);
      found += is_site;
    }
  }
}

void search(Context& context, const SiteKeys& grid, const SortedSites& sites, const Windows& windows, int32_t* rules) {
  const WindowAxis& fastest = grid.axes[kNumAxes - 1];
  const int32_t run = fastest.dilation == 1 && fastest.kernel_size % 3 == 0 ? 3 : 1;
  const int64_t num_runs = grid.kernel_volume() / run;
  const int64_t num_outputs = std::ssize(windows.keys);
  if (num_outputs < windows.num_columns) std::fill_n(rules, grid.kernel_volume() * windows.num_columns, kNoRow);
  const Workers workers(context, 16 * static_cast<double>(num_outputs * grid.kernel_volume()));
  const Partition parts = workers.split(num_outputs, num_runs);
  workers.run(num_runs * parts.count(), [&](int64_t task, int) {
    const auto kernel_offset = static_cast<int32_t>(task / parts.count() * run);
    (run == 3 ? search_offsets<3> : search_offsets<1>)(sites, windows, parts[task % parts.count()],
                                                       grid.key_delta(kernel_offset) - windows.anchor_delta,
                                                       rules + (kernel_offset * windows.num_columns));
  });
}

}  // namespace

void submanifold_rules_host(Context& context, const RuleProblem& problem, int32_t* rules) {
  const SortedSites sites(context, problem);
  search(context, problem.keys, sites,
         {sites.keys(), problem.keys.centre_delta(), sites.rows(), problem.keys.num_sites}, rules);
}

void strided_rules_host(Context& context, const RuleProblem& problem, StridedRules& results) {
  const SiteKeys& grid = problem.keys;
  const SortedSites sites(context, problem);
  const KeyList corners = window_corners(context, sites.keys(), grid);
  const int64_t num_outputs = std::ssize(corners.keys());
  const int64_t num_rows = problem.capacity == kUnlimited ? num_outputs : problem.capacity;
  if (num_rows < num_outputs) {
    problem.check.fail("capacity", "at least the number of outputs, " + std::to_string(num_outputs),
                       std::to_string(num_rows));
  }
  results = problem.new_results(context, num_rows);
  std::fill_n(results.coords.as<int32_t>() + (num_outputs * grid.num_columns()),
              (num_rows - num_outputs) * grid.num_columns(), -1);
  Workers(context, 64 * static_cast<double>(num_outputs)).run_ranges(num_outputs, [&](Range rows, int) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      grid.write_coords(corners.keys()[row], results.coords.as<int32_t>() + (row * grid.num_columns()));
  });
  search(context, grid, sites, {corners.keys(), 0, nullptr, num_rows}, results.rules.as<int32_t>());
}

}  // namespace driveops
