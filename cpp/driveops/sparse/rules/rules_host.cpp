// Rulebook construction by sort-merge join, without a hash table. The sites' keys are sorted once, a strided layer's
// windows follow from them by merges axis by axis, and for each kernel offset one cursor joins sites and windows.
// A transposed layer has many outputs for each site, so it does that only for the last axis, and then moves whole
// lines.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include "driveops/core/radix_sort.h"
#include "driveops/core/workers.h"
#include "driveops/sparse/rules/kernels.h"

namespace driveops {
namespace {

using Keys = std::span<const uint64_t>;

constexpr int kShortSteps = 4;
constexpr int kLastAxis = kNumAxes - 1;

// The sites' keys without the padding, ascending, followed by kShortSteps of kNoSite.
class SortedSites {
 public:
  SortedSites(Context& context, const RuleProblem& problem)
      : count_(problem.keys.num_sites), keys_(context, count_ + kShortSteps), rows_(context, count_ + 1) {
    if (context.is_planning()) {
      sort_by_key(context, keys_.data(), rows_.data(), count_);
      return;
    }
    const SiteKeys& grid = problem.keys;
    const auto site_text = [&](int64_t row) {
      std::array<int64_t, 1 + kNumAxes> site{};
      for (int column = 0; column < grid.num_columns(); ++column) site[column] = grid.coords.integer_at(row, column);
      return Dims(std::span(site.data(), grid.num_columns())).to_string();
    };
    // The workers only note that something is wrong. A second look then finds its first row.
    std::atomic<bool> has_outside = false;
    const Workers workers(context, 16 * static_cast<double>(count_));
    workers.run_ranges(count_, [&](Range rows, int) {
      const SiteKeys own = grid;  // which no store can then change
      uint64_t* keys = keys_.data();
      uint64_t any_bits = 0;
      for (int64_t row = rows.begin; row < rows.end; ++row) any_bits |= keys[row] = own.key_of(row);
      std::iota(&rows_[rows.begin], &rows_[rows.end], rows.begin);
      if (any_bits == kNoSite) has_outside = true;
    });
    rows_[count_] = 0;
    if (has_outside && grid.padded) drop_padding(grid);
    std::fill_n(&keys_[count_], kShortSteps, kNoSite);
    const int64_t outside = has_outside ? std::find(keys_.data(), &keys_[count_], kNoSite) - keys_.data() : count_;
    if (outside < count_) problem.fail_outside(rows_[outside], site_text(rows_[outside]));
    sort_by_key(context, keys_.data(), rows_.data(), count_);
    std::atomic<bool> has_duplicate = false;
    Workers(context, 4 * static_cast<double>(count_)).run_ranges(count_, [&](Range positions, int) {
      const uint64_t* end = &keys_[positions.end + 1];
      if (std::adjacent_find<const uint64_t*>(&keys_[positions.begin], end) != end) has_duplicate = true;
    });
    if (!has_duplicate) return;
    const int64_t position = std::ranges::adjacent_find(keys()) - keys().begin();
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

// Ascending keys, followed by kNoSite. In a plan it counts as full.
class KeyList {
 public:
  KeyList(Context& context, int64_t capacity) : memory_(context, capacity + 1), size_(capacity) {}

  // `write(part, keys)` makes a part of them and returns its size. `capacity_before(part)` bounds the earlier parts,
  // and `total` all of them.
  template <class Capacity, class Write>
  void fill(const Workers& workers, int64_t total, const Capacity& capacity_before, const Write& write) {
    const int num_parts = workers.count();
    const Scratch<int64_t> starts(workers.context(), num_parts == 1 ? 0 : num_parts + 1);
    const Scratch<uint64_t> parts(workers.context(), num_parts == 1 ? 0 : total + 1);
    if (workers.context().is_planning()) return;
    if (num_parts == 1) {
      size_ = write(0, memory_.data());
    } else {
      starts[0] = 0;
      workers.run(num_parts, [&](int64_t part, int) { starts[part + 1] = write(part, &parts[capacity_before(part)]); });
      std::inclusive_scan(starts.data(), starts.data() + num_parts + 1, starts.data());
      workers.run(num_parts, [&](int64_t part, int) {
        std::copy_n(&parts[capacity_before(part)], starts[part + 1] - starts[part], &memory_[starts[part]]);
      });
      size_ = starts[num_parts];
    }
    memory_[size_] = kNoSite;
  }

  [[nodiscard]] Keys keys() const { return {memory_.data(), static_cast<size_t>(size_)}; }

 private:
  Scratch<uint64_t> memory_;
  int64_t size_;
};

// Each key moved back along one axis to the corner that has it at this kernel offset, if a window starts there.
void corners_for_offset(Context& context, Keys keys, const WindowAxis axis, int32_t kernel_offset, KeyList& result) {
  const int32_t distance = kernel_offset * axis.dilation;
  // Divisibility without a division: a number under 2^32 is a multiple of the stride exactly if its product with this
  // is less than this.
  const uint64_t reciprocal = (kNoSite / axis.stride) + 1;
  const Workers workers(context, 16 * static_cast<double>(keys.size()));
  const auto start = [&](int64_t part) { return std::ssize(keys) * part / workers.count(); };
  result.fill(workers, std::ssize(keys), start, [&](int64_t part, uint64_t* corners) {
    int64_t count = 0;
    for (const uint64_t key : keys.first(start(part + 1)).subspan(start(part))) {
      const auto corner = static_cast<uint32_t>(axis.position(key) - distance);
      corners[count] = key - axis.step(distance);
      count += both(axis.admits(axis.position(key) - distance), corner * reciprocal <= reciprocal - 1);
    }
    return count;
  });
}

void merge_unique(Context& context, const KeyList& one, const KeyList& other, KeyList& result) {
  const auto [shorter, longer] = std::ranges::minmax({one.keys(), other.keys()}, {}, std::ranges::size);
  const Workers workers(context, 24 * static_cast<double>(shorter.size() + longer.size()));
  // A part has the keys from its own minimum to the next one's.
  const auto min_key_of = [&](int64_t part) {
    return part == 0 ? 0 : *(longer.data() + (std::ssize(longer) * part / workers.count()));
  };
  const auto start = [&](Keys keys, int64_t part) {
    return std::ranges::lower_bound(keys, min_key_of(part)) - keys.begin();
  };
  result.fill(
      workers, std::ssize(shorter) + std::ssize(longer),
      [&](int64_t part) { return start(shorter, part) + start(longer, part); },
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
      });
}

// For `count` consecutive kernel offsets.
void list_corners(Context& context, Keys keys, const WindowAxis& axis, int32_t first_offset, int32_t count,
                  KeyList& corners) {
  if (count == 1) return corners_for_offset(context, keys, axis, first_offset, corners);
  const int32_t half = count / 2;
  KeyList lower(context, std::ssize(keys) * axis.windows_per_site(half));
  list_corners(context, keys, axis, first_offset, half, lower);
  KeyList upper(context, std::ssize(keys) * axis.windows_per_site(count - half));
  list_corners(context, keys, axis, first_offset + half, count - half, upper);
  merge_unique(context, lower, upper, corners);
}

// The first corners of the windows that contain a site.
class WindowCorners {
 public:
  WindowCorners(Context& context, Keys sites, const SiteKeys& grid) : keys_(sites) {
    for (int step = 0; step < kNumAxes - grid.first_axis; ++step) {
      const WindowAxis& axis = grid.axes[kLastAxis - step];
      KeyList& corners = steps_[step].emplace(context, std::ssize(keys_) * axis.windows_per_site(axis.kernel_size));
      list_corners(context, keys_, axis, 0, axis.kernel_size, corners);
      keys_ = corners.keys();
    }
  }

  [[nodiscard]] Keys keys() const { return keys_; }

 private:
  std::array<std::optional<KeyList>, kNumAxes> steps_;
  Keys keys_;
};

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
  if (context.is_planning()) return;
  const WindowAxis& fastest = grid.axes[kLastAxis];
  int32_t run = fastest.dilation == 1 ? 3 : 1;
  while (fastest.kernel_size % run != 0) --run;
  const auto search_run = std::array{search_offsets<1>, search_offsets<2>, search_offsets<3>}[run - 1];
  const int64_t num_runs = grid.kernel_volume() / run;
  const int64_t num_outputs = std::ssize(windows.keys);
  if (num_outputs < windows.num_columns) std::fill_n(rules, grid.kernel_volume() * windows.num_columns, kNoRow);
  const Workers workers(context, 16 * static_cast<double>(num_outputs * grid.kernel_volume()));
  const Partition parts = workers.split(num_outputs, num_runs);
  workers.run(num_runs * parts.count(), [&](int64_t task, int) {
    const auto kernel_offset = static_cast<int32_t>(task / parts.count() * run);
    search_run(sites, windows, parts[task % parts.count()], grid.key_delta(kernel_offset) - windows.anchor_delta,
               rules + (kernel_offset * windows.num_columns));
  });
}

// With the coords of the padding written.
StridedRules padded_results(Context& context, const RuleProblem& problem, int64_t num_outputs) {
  if (context.is_planning())
    return problem.new_results(context, problem.capacity == kUnlimited ? problem.max_outputs() : problem.capacity);
  const int64_t num_rows = problem.capacity == kUnlimited ? num_outputs : problem.capacity;
  if (num_rows < num_outputs) {
    problem.check.fail("capacity", "at least the number of outputs, " + std::to_string(num_outputs),
                       std::to_string(num_rows));
  }
  const StridedRules results = problem.new_results(context, num_rows);
  const int64_t num_columns = problem.keys.num_columns();
  std::fill_n(results.coords.as<int32_t>() + (num_outputs * num_columns), (num_rows - num_outputs) * num_columns, -1);
  return results;
}

// Whether no two sites of a transposed layer reach one output along this axis, as where the kernel equals the stride.
bool is_disjoint(const WindowAxis& axis) { return (axis.kernel_size - 1) * axis.dilation < axis.spacing; }

// Calls `visit(position, corner, site, kernel_offset)` for the corners of such an axis, which ascend without a merge.
// Returns their number.
template <class Visit>
int64_t visit_disjoint_corners(Keys keys, Range sites, const WindowAxis axis, const Visit visit) {
  int64_t count = 0;
  for (int64_t site = sites.begin; site < sites.end; ++site) {
    const uint64_t key = keys[site];
    for (int32_t kernel_offset = axis.kernel_size - 1; kernel_offset >= 0; --kernel_offset) {
      const int32_t distance = kernel_offset * axis.dilation;
      if (axis.admits(axis.position(key) - distance)) visit(count++, key - axis.step(distance), site, kernel_offset);
    }
  }
  return count;
}

struct TransposedCorners : KeyList {
  TransposedCorners(Context& context, Keys keys, const WindowAxis& axis)
      : KeyList(context, std::ssize(keys) * axis.kernel_size) {
    if (!is_disjoint(axis)) {
      list_corners(context, keys, axis, 0, axis.kernel_size, *this);
      return;
    }
    const int64_t total = std::ssize(keys) * axis.kernel_size;
    const Workers workers(context, 8 * static_cast<double>(total));
    const auto start = [&](int64_t part) { return std::ssize(keys) * part / workers.count(); };
    const auto write = [&](int64_t part, uint64_t* corners) {
      return visit_disjoint_corners(
          keys, {start(part), start(part + 1)}, axis,
          [=](int64_t position, uint64_t corner, int64_t, int32_t) { corners[position] = corner; });
    };
    fill(workers, total, [&](int64_t part) { return start(part) * axis.kernel_size; }, write);
  }
};

// The outputs and the rules of a transposed layer along the last axis alone. A line is those that differ only there.
struct InputLines {
  InputLines(Context& context, const RuleProblem& problem)
      : axis(problem.keys.axes[kLastAxis]),
        sites(context, problem),
        corners(context, sites.keys(), axis),
        size(std::ssize(corners.keys())),
        rules(context, axis.kernel_size * size),
        starts(context, size + 1),
        count(std::ssize(sites.keys())) {
    if (context.is_planning()) return;
    find_rules(context, problem.keys);
    uint64_t previous = kNoSite;
    int64_t num_lines = 0;
    for (int64_t position = 0; position < size; ++position) {
      starts[num_lines] = position;
      num_lines += static_cast<int>(std::exchange(previous, line_key(position)) != line_key(position));
    }
    count = num_lines;
    starts[count] = size;
  }

  void find_rules(Context& context, SiteKeys grid) const {
    if (is_disjoint(axis)) {
      const Keys keys = sites.keys();
      const auto first_corner_of = [&](int64_t site) {
        if (site == std::ssize(keys)) return size;
        const uint64_t least = keys[site] - axis.step((axis.kernel_size - 1) * axis.dilation);
        return static_cast<int64_t>(std::ranges::lower_bound(corners.keys(), least) - corners.keys().begin());
      };
      const Workers workers(context, 8 * static_cast<double>(axis.kernel_size * size));
      workers.run_ranges(std::ssize(keys), [&](Range own, int) {
        const int64_t first = first_corner_of(own.begin);
        const int64_t length = first_corner_of(own.end) - first;
        for (int32_t kernel_offset = 0; kernel_offset < axis.kernel_size; ++kernel_offset)
          std::fill_n(rules.data() + (kernel_offset * size) + first, length, kNoRow);
        visit_disjoint_corners(keys, own, axis,
                               [=, this](int64_t position, uint64_t, int64_t site, int32_t kernel_offset) {
                                 rules[(kernel_offset * size) + first + position] = sites.rows()[site];
                               });
      });
      return;
    }
    grid.first_axis = kLastAxis;
    std::fill_n(grid.axes, kLastAxis, WindowAxis{});
    search(context, grid, sites, {corners.keys(), 0, nullptr, size}, rules.data());
  }

  [[nodiscard]] uint64_t line_key(int64_t position) const { return corners.keys()[position] & ~uint64_t{axis.mask}; }

  WindowAxis axis;
  SortedSites sites;
  TransposedCorners corners;
  int64_t size;
  Scratch<int32_t> rules;  // [axis.kernel_size, size]
  Scratch<int64_t> starts;
  int64_t count;  // in a plan, as many as there are sites
};

// Each is the union of the input lines that the other axes' kernel offsets move onto it: its sources.
class OutputLines {
 public:
  OutputLines(Context& context, const RuleProblem& problem, const InputLines& inputs)
      : grid_(problem.keys),
        inputs_(inputs),
        num_moves_(grid_.kernel_volume() / inputs.axis.kernel_size),
        sources_(context, max_sources(problem)),
        lines_(context, max_sources(problem) + 1),
        ranks_(context, num_moves_ * (inputs.size + inputs.count)) {
    list_sources(context);
    const Workers workers(context, 8 * static_cast<double>(num_moves_ * inputs.size));
    const PerWorker<Cursor> cursors(workers, num_moves_);
    if (context.is_planning()) return;
    workers.run_ranges(count_, [&](Range lines, int worker) {
      for (int64_t line = lines.begin; line < lines.end; ++line)
        lines_[line].first_output = rank(sources_of(line), cursors[worker]);
    });
    for (Line& line : std::span(lines_.data(), count_ + 1))
      num_outputs_ += std::exchange(line.first_output, num_outputs_);
  }

  [[nodiscard]] int64_t num_outputs() const { return num_outputs_; }

  void write(Context& context, const StridedRules& results) const {
    const auto clear = [&](int64_t begin, int64_t end) {
      for (int64_t row = 0; row < results.rules.sizes[0]; ++row)
        std::fill_n(results.rules.as<int32_t>() + (row * results.rules.sizes[1]) + begin, end - begin, kNoRow);
    };
    const Workers workers(context, 2 * static_cast<double>(results.rules.numel() + results.coords.numel()));
    workers.map_pages(results.rules);
    const std::array writers{&OutputLines::write_lines<2>, &OutputLines::write_lines<3>, &OutputLines::write_lines<4>,
                             &OutputLines::write_lines<5>};
    const Partition blocks{count_, kBlockLines};
    workers.run(blocks.count(), [&](int64_t block, int) {
      clear(lines_[blocks[block].begin].first_output, lines_[blocks[block].end].first_output);
      (this->*writers[grid_.num_columns() - 2])(blocks[block], results);
    });
    clear(num_outputs(), results.rules.sizes[1]);
  }

 private:
  static constexpr int64_t kBlockLines = 64;  // whose rules stay in the cache from being cleared to being written

  struct Source {
    int32_t line;
    int32_t move;  // the kernel offset without the last axis
  };

  struct Line {
    uint64_t key;
    int64_t first_source;
    int64_t first_output;
  };

  struct Cursor {
    const uint64_t* key;
    const uint64_t* end;
    int32_t* rank;
    uint32_t position;  // along the last axis
  };

  [[nodiscard]] int64_t max_sources(const RuleProblem& problem) const {
    const int64_t count = num_moves_ * inputs_.count;
    if (count > kMaxSites)
      problem.check.fail("coords", "few enough for under 2^31 - 1 lines of outputs", std::to_string(count));
    return count;
  }

  [[nodiscard]] std::span<const Source> sources_of(int64_t line) const {
    return {&sources_[lines_[line].first_source], &sources_[lines_[line + 1].first_source]};
  }

  // The place in its output line of each corner of a source, and one spare entry.
  [[nodiscard]] int32_t* ranks_of(Source source) const {
    return &ranks_[(source.move * (inputs_.size + inputs_.count)) + inputs_.starts[source.line] + source.line];
  }

  void list_sources(Context& context) {
    const Scratch<uint64_t> keys(context, num_moves_ * inputs_.count);
    const Scratch<int32_t> items(context, num_moves_ * inputs_.count);
    if (context.is_planning()) return sort_by_key(context, keys.data(), items.data(), num_moves_ * inputs_.count);
    int32_t num_sources = 0;
    for (int32_t move = 0; move < num_moves_; ++move) {
      const uint64_t delta = grid_.key_delta(move * inputs_.axis.kernel_size);
      for (int32_t line = 0; line < inputs_.count; ++line) {
        const uint64_t key = inputs_.line_key(inputs_.starts[line]) - delta;
        keys[num_sources] = key;
        items[num_sources] = (line * num_moves_) + move;
        num_sources += static_cast<int>(std::all_of(grid_.axes, grid_.axes + kLastAxis, [&](const WindowAxis& axis) {
          return axis.admits(axis.position(key));
        }));
      }
    }
    sort_by_key(context, keys.data(), items.data(), num_sources);
    for (int32_t source = 0; source < num_sources; ++source) {
      sources_[source] = {items[source] / num_moves_, items[source] % num_moves_};
      if (source == 0 || keys[source] != keys[source - 1]) lines_[count_++] = {keys[source], source, 0};
    }
    lines_[count_] = {kNoSite, num_sources, 0};
  }

  // Merges the sources of a line, and returns its length.
  int32_t rank(std::span<const Source> sources, Cursor* memory) const {
    constexpr uint32_t kEnd = std::numeric_limits<uint32_t>::max();
    const uint32_t mask = inputs_.axis.mask;
    const uint64_t* keys = inputs_.corners.keys().data();
    const std::span cursors(memory, sources.size());
    std::ranges::transform(sources, memory, [&](Source source) {
      const uint64_t* first = keys + inputs_.starts[source.line];
      return Cursor{first, keys + inputs_.starts[source.line + 1], ranks_of(source),
                    static_cast<uint32_t>(*first & mask)};
    });
    if (cursors.size() == 1) {
      const auto length = static_cast<int32_t>(memory->end - memory->key);
      std::iota(memory->rank, memory->rank + length, 0);
      return length;
    }
    int32_t length = 0;
    for (uint32_t least = std::ranges::min(cursors, {}, &Cursor::position).position; least != kEnd; ++length) {
      uint32_t next = kEnd;
      for (Cursor& cursor : cursors) {  // without branches: a rank is overwritten until its cursor moves on
        const int step = static_cast<int>(cursor.position == least);
        *cursor.rank = length;
        cursor.rank += step;
        cursor.key += step;
        cursor.position = (*cursor.key & mask) | -static_cast<uint32_t>(cursor.key == cursor.end);
        next = std::min(next, cursor.position);
      }
      least = next;
    }
    return length;
  }

  template <int kColumns>
  void write_lines(Range lines, const StridedRules& results) const {
    const WindowAxis axis = inputs_.axis;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t first_output = lines_[line].first_output;
      int32_t* coords = results.coords.as<int32_t>() + (first_output * kColumns);
      int32_t shared[1 + kNumAxes]{};
      grid_.write_coords(lines_[line].key, shared);
      for (const Source source : sources_of(line)) {
        const int64_t start = inputs_.starts[source.line];
        const int64_t length = inputs_.starts[source.line + 1] - start;
        const uint64_t* corners = &inputs_.corners.keys()[start];
        const int32_t* ranks = ranks_of(source);
        for (int64_t index = 0; index < length; ++index) {
          int32_t* row = coords + (int64_t{ranks[index]} * kColumns);
          std::memcpy(row, shared, kColumns * sizeof(int32_t));
          row[kColumns - 1] = static_cast<int32_t>(corners[index] & axis.mask) - axis.first_corner;
        }
        const bool is_whole_line = length == lines_[line + 1].first_output - first_output;
        for (int32_t offset = 0; offset < axis.kernel_size; ++offset) {
          const int64_t row = grid_.rules_row((source.move * axis.kernel_size) + offset);
          int32_t* entries = results.rules.as<int32_t>() + (row * results.rules.sizes[1]) + first_output;
          const int32_t* inputs = &inputs_.rules[(offset * inputs_.size) + start];
          if (is_whole_line) {
            std::copy_n(inputs, length, entries);
          } else {
            for (int64_t index = 0; index < length; ++index) entries[ranks[index]] = inputs[index];
          }
        }
      }
    }
  }

  const SiteKeys& grid_;
  const InputLines& inputs_;
  int32_t num_moves_;
  Scratch<Source> sources_;
  Scratch<Line> lines_;  // and one past the last
  Scratch<int32_t> ranks_;
  int64_t count_ = 0;
  int64_t num_outputs_ = 0;
};

}  // namespace

void submanifold_rules_host(Context& context, const RuleProblem& problem, int32_t* rules) {
  const SortedSites sites(context, problem);
  search(context, problem.keys, sites,
         {sites.keys(), problem.keys.centre_delta(), sites.rows(), problem.keys.num_sites}, rules);
}

void strided_rules_host(Context& context, const RuleProblem& problem, StridedRules& results) {
  const SiteKeys& grid = problem.keys;
  const SortedSites sites(context, problem);
  const WindowCorners corners(context, sites.keys(), grid);
  const int64_t num_outputs = std::ssize(corners.keys());
  results = padded_results(context, problem, num_outputs);
  Workers(context, 64 * static_cast<double>(num_outputs)).run_ranges(num_outputs, [&](Range rows, int) {
    for (int64_t row = rows.begin; row < rows.end; ++row)
      grid.write_coords(corners.keys()[row], results.coords.as<int32_t>() + (row * grid.num_columns()));
  });
  search(context, grid, sites, {corners.keys(), 0, nullptr, results.rules.sizes[1]}, results.rules.as<int32_t>());
}

void transposed_rules_host(Context& context, const RuleProblem& problem, StridedRules& results) {
  const InputLines inputs(context, problem);
  const OutputLines outputs(context, problem, inputs);
  results = padded_results(context, problem, outputs.num_outputs());
  if (!context.is_planning()) outputs.write(context, results);
}

}  // namespace driveops
