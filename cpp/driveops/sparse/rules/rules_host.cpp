// Everything is a merge of ascending keys: the sites are sorted once, a strided layer's windows follow from them axis
// by axis, and for each tap one cursor walks the sites beside the windows.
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
    if (const int64_t place = std::find(keys_.data(), &keys_[count_], kNoSite) - keys_.data(); place < count_)
      problem.refuse_outside(rows_[place], site_text(rows_[place]));
    sort_by_key(context, keys_.data(), rows_.data(), count_);
    if (const int64_t place = std::ranges::adjacent_find(keys()) - keys().begin(); place < count_)
      problem.refuse_repeat(rows_[place + 1], site_text(rows_[place]));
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
  // `write(part, keys)` makes a part of them and returns its size. `room_before(part)` bounds those of the parts
  // before.
  template <class Room, class Write>
  KeyList(const Workers& workers, const Room& room_before, const Write& write) {
    const int num_parts = workers.count();
    memory_ = std::make_unique<Scratch<uint64_t>>(workers.context(), room_before(num_parts) + 1);
    std::vector<int64_t> starts(num_parts + 1);
    workers.run(num_parts, [&](int64_t part, int) { starts[part + 1] = write(part, &(*memory_)[room_before(part)]); });
    std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
    if (num_parts > 1) {
      auto joined = std::make_unique<Scratch<uint64_t>>(workers.context(), starts.back() + 1);
      workers.run(num_parts, [&](int64_t part, int) {
        std::copy_n(&(*memory_)[room_before(part)], starts[part + 1] - starts[part], &(*joined)[starts[part]]);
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

// Each key moved back along one axis to the corner that has it under this tap, if a window starts there.
KeyList corners_under_tap(Context& context, Keys keys, const WindowAxis axis, int32_t tap) {
  const int32_t distance = tap * axis.dilation;
  // A number under 2^32 is a multiple of the stride just if its product with this is less than this.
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

KeyList united(Context& context, const KeyList& one, const KeyList& other) {
  const auto [shorter, longer] = std::ranges::minmax({one.keys(), other.keys()}, {}, std::ranges::size);
  const Workers workers(context, 8 * static_cast<double>(shorter.size() + longer.size()));
  // A part has the keys from its own least to the next one's.
  const auto least_of = [&](int64_t part) {
    return part == 0 ? 0 : *(longer.data() + (std::ssize(longer) * part / workers.count()));
  };
  const auto start = [&](Keys keys, int64_t part) {
    return std::ranges::lower_bound(keys, least_of(part)) - keys.begin();
  };
  return {workers, [&](int64_t part) { return start(shorter, part) + start(longer, part); },
          [&](int64_t part, uint64_t* keys) {
            const uint64_t* first = shorter.data() + start(shorter, part);
            const uint64_t* second = longer.data() + start(longer, part);
            const uint64_t end = least_of(part + 1);
            int64_t count = 0;
            for (uint64_t least = 0; (least = std::min(*first, *second)) < end; keys[count++] = least) {
              first += static_cast<int>(*first == least);
              second += static_cast<int>(*second == least);
            }
            return count;
          }};
}

KeyList corners_under_taps(Context& context, Keys keys, const WindowAxis& axis, int32_t first_tap, int32_t count) {
  if (count == 1) return corners_under_tap(context, keys, axis, first_tap);
  return united(context, corners_under_taps(context, keys, axis, first_tap, count / 2),
                corners_under_taps(context, keys, axis, first_tap + (count / 2), count - (count / 2)));
}

// The first corners of the windows that hold a site.
KeyList window_corners(Context& context, Keys sites, const SiteKeys& grid) {
  KeyList corners = corners_under_taps(context, sites, grid.axes[2], 0, grid.axes[2].kernel_size);
  for (const WindowAxis& axis : {grid.axes[1], grid.axes[0]})
    corners = corners_under_taps(context, corners.keys(), axis, 0, axis.kernel_size);
  return corners;
}

// The outputs of a table.
struct Windows {
  Keys keys;
  uint64_t key_offset;  // from a window's first corner to its key
  const int32_t* rows;  // of the table, for each key; null if they are 0, 1, 2...
  int64_t num_columns;  // of the table, with those of padding
};

// Fills the entries of `kTaps` taps, whose keys are consecutive.
template <int kTaps>
void search_taps(const SortedSites& sites, const Windows windows, Range places, uint64_t offset, int32_t* entries) {
  const uint64_t* keys = sites.keys().data();
  const int32_t* rows = sites.rows();
  int64_t cursor = std::ranges::lower_bound(sites.keys(), windows.keys[places.begin] + offset) - sites.keys().begin();
  for (int64_t place = places.begin; place < places.end; ++place) {
    const uint64_t wanted = windows.keys[place] + offset;
    // Most steps are short. These take no branch, and do not wait for one another.
    const uint64_t* ahead = keys + cursor;
    for (int step = 0; step < kShortSteps; ++step) cursor += static_cast<int>(ahead[step] < wanted);
    while (keys[cursor] < wanted) ++cursor;
    const int64_t output = windows.rows == nullptr ? place : windows.rows[place];
    int64_t found = cursor;
    for (int tap = 0; tap < kTaps; ++tap) {
      const int is_site = static_cast<int>(keys[found] == wanted + tap);
      entries[(tap * windows.num_columns) + output] = rows[found] | (is_site - 1);
      found += is_site;
    }
  }
}

void search(Context& context, const SiteKeys& grid, const SortedSites& sites, const Windows& windows, int32_t* rules) {
  const WindowAxis& fastest = grid.axes[kNumAxes - 1];
  const int32_t run = fastest.dilation == 1 && fastest.kernel_size % 3 == 0 ? 3 : 1;
  const int64_t num_runs = grid.num_taps() / run;
  const int64_t num_outputs = std::ssize(windows.keys);
  if (num_outputs < windows.num_columns) std::fill_n(rules, grid.num_taps() * windows.num_columns, kNoRow);
  const Workers workers(context, 16 * static_cast<double>(num_outputs * grid.num_taps()));
  const Partition parts = workers.split(num_outputs, num_runs);
  workers.run(num_runs * parts.count(), [&](int64_t task, int) {
    const auto tap = static_cast<int32_t>(task / parts.count() * run);
    (run == 3 ? search_taps<3> : search_taps<1>)(sites, windows, parts[task % parts.count()],
                                                 grid.tap_offset(tap) - windows.key_offset,
                                                 rules + (tap * windows.num_columns));
  });
}

}  // namespace

void submanifold_rules_host(Context& context, const RuleProblem& problem, int32_t* rules) {
  const SortedSites sites(context, problem);
  search(context, problem.keys, sites,
         {sites.keys(), problem.keys.centre_offset(), sites.rows(), problem.keys.num_sites}, rules);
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
