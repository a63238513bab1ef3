// The shortest augmenting path method of Jonker and Volgenant, in Crouse's form for rectangular matrices, but for the
// scan of a matrix's line, which each device does in its own way.
//
// The items of the shorter side, the sources, are matched in turn. For each, Dijkstra's search on reduced costs settles
// items of the longer side, the targets, until it reaches a free one. Equal results on all devices, and in SciPy, need
// the same roundings and the same choice among equally near targets.
//
// That choice is SciPy's. The unsettled targets form a list, at first in falling order, whose last entry fills the gap
// that a settled one leaves. The last free target of the list wins, or else the first matched one. Here a target's
// `priority` encodes this, so that a scan may visit targets in any order, and reads contiguous memory.
#pragma once

#include <cstdint>

#include "driveops/boxes/linear_assignment/kernels.h"

namespace driveops {

// Whether the sources are the columns. A square matrix's are its rows.
DRIVEOPS_INLINE bool matches_by_column(int64_t rows, int64_t columns) { return columns < rows; }

// Where a search stands: it scans `source` next, which lies at `distance`.
struct SearchFront {
  // For a scalar or a vector. A settled target's dual is -inf, which puts it out of reach.
  template <class Value>
  [[nodiscard]] DRIVEOPS_INLINE Value distance_to(Value cost, Value target_dual) const {
    return ((distance + cost) - source_dual) - target_dual;
  }

  double distance;
  double source_dual;
  int32_t source;  // -1 once the path is complete
  int32_t num_settled;
};

// Arrays in memory of the caller's. `Index` is the type of the integers that a scan touches.
template <class Index>
class Matching {
 public:
  // A multiple of 8.
  DRIVEOPS_INLINE static int64_t bytes_for(int64_t num_sources, int64_t capacity) {
    const auto each_target = static_cast<int64_t>((2 * sizeof(double)) + (2 * sizeof(Index)) + (2 * sizeof(int32_t)));
    const auto each_source = static_cast<int64_t>((3 * sizeof(double)) + (2 * sizeof(int32_t)));
    return (capacity * each_target) + (num_sources * each_source);
  }

  // Targets from `num_targets` to `capacity` are padding, which no search reaches.
  DRIVEOPS_INLINE Matching(char* memory, int num_sources, int num_targets, int capacity)
      : distances(take<double>(memory, capacity)),
        target_duals(take<double>(memory, capacity)),
        predecessors(take<Index>(memory, capacity)),
        priorities(take<Index>(memory, capacity)),
        source_duals_(take<double>(memory, num_sources)),
        settled_distances_(take<double>(memory, num_sources)),
        settled_duals_(take<double>(memory, num_sources)),
        settled_targets_(take<int32_t>(memory, num_sources)),
        target_of_(take<int32_t>(memory, num_sources)),
        source_of_(take<int32_t>(memory, capacity)),
        list_(take<int32_t>(memory, capacity)),
        num_targets_(num_targets) {}

  // To be called for each target below the capacity, before the first search.
  DRIVEOPS_INLINE void clear(int target) const {
    target_duals[target] = target < num_targets_ ? 0 : -kInf<double>;
    source_of_[target] = -1;
    priorities[target] = static_cast<Index>(target - num_targets_);
    list_[target] = num_targets_ - 1 - target;
  }

  DRIVEOPS_INLINE static SearchFront start(int source) { return {0, 0, source, 0}; }

  // Settles the nearest target, which lies at `distance` and has this priority. If it is free, `root`, where the search
  // started, becomes matched.
  [[nodiscard]] DRIVEOPS_INLINE SearchFront settle(int root, int num_settled, double distance, int priority) const {
    const int position = priority < 0 ? -1 - priority : priority;
    const int target = list_[position];
    settled_targets_[num_settled] = target;
    settled_distances_[num_settled] = distance;
    settled_duals_[num_settled] = target_duals[target];
    const int source = source_of_[target];
    if (source < 0) {
      update_duals(root, num_settled, distance);
      augment(root, target);
      restore_list(num_settled);
      return {distance, 0, -1, num_settled + 1};
    }
    distances[target] = kInf<double>;
    target_duals[target] = -kInf<double>;
    place(list_[num_targets_ - 1 - num_settled], position);
    return {distance, source_duals_[source], source, num_settled + 1};
  }

  // Once all sources are matched.
  [[nodiscard]] DRIVEOPS_INLINE int column_of(int row, bool by_column) const {
    return by_column ? source_of_[row] : target_of_[row];
  }

  // By target. A search's first scan sets all distances and predecessors, and later scans lower them.
  double* distances;
  double* target_duals;
  Index* predecessors;  // the source before it on the shortest path
  Index* priorities;    // the lowest wins a tie: the position in the list, or -1 - position if the target is free

 private:
  template <class T>
  DRIVEOPS_INLINE static T* take(char*& memory, int count) {
    T* array = reinterpret_cast<T*>(memory);
    memory += count * sizeof(T);
    return array;
  }

  DRIVEOPS_INLINE void place(int target, int position) const {
    list_[position] = target;
    priorities[target] = static_cast<Index>(source_of_[target] < 0 ? -1 - position : position);
  }

  DRIVEOPS_INLINE void update_duals(int root, int num_matched, double path_length) const {
    source_duals_[root] = path_length;
    for (int step = 0; step < num_matched; ++step) {
      const int target = settled_targets_[step];
      const double slack = path_length - settled_distances_[step];
      source_duals_[source_of_[target]] += slack;
      target_duals[target] = settled_duals_[step] - slack;
    }
  }

  // A predecessor was reached before its target, so the walk ends at the root. It passes no source twice, and only
  // those up to the root are matched.
  DRIVEOPS_INLINE void augment(int root, int target) const {
    for (int source = -1, step = 0; source != root && step <= root; ++step) {
      source = static_cast<int>(predecessors[target]);
      const int former = source == root ? -1 : target_of_[source];
      source_of_[target] = source;
      target_of_[source] = target;
      target = former;
    }
  }

  // Only the settled targets and those from the list's end, which are the lowest, have moved or become matched.
  DRIVEOPS_INLINE void restore_list(int last_step) const {
    for (int step = 0; step <= last_step; ++step) {
      place(step, num_targets_ - 1 - step);
      place(settled_targets_[step], num_targets_ - 1 - settled_targets_[step]);
    }
  }

  double* source_duals_;
  // By step of the current search. Each step but the last settles a matched target, so there is room.
  double* settled_distances_;
  double* settled_duals_;
  int32_t* settled_targets_;
  int32_t* target_of_;
  int32_t* source_of_;  // -1 for a free target
  int32_t* list_;
  int num_targets_;
};

}  // namespace driveops
