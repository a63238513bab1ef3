// A floating-point filter. A GEMM estimates each squared distance as |p|^2 + |q|^2 - 2 p q, in a third of the
// instructions. Only the points that its error bound cannot rule out get their distance as neighbours.h defines it, so
// the results are exact.
#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>

#include "driveops/core/cpu/copy.h"
#include "driveops/core/cpu/gemm.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/workers.h"
#include "driveops/points/neighbours/all_pairs.h"
#include "driveops/points/neighbours/top_k.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// A tile of estimates, which stays in L2.
constexpr int64_t kTileQueries = 8 * kGemmRows;
constexpr int64_t kPanelPoints = 1024;

// An estimate and the defined distance differ by under 5 (D + 2) roundings of |p|^2 + |q|^2. The rest of `relative`
// covers the filter's own arithmetic, and `absolute` covers underflow.
template <class Real>
struct ErrorBound {
  explicit ErrorBound(int64_t num_columns)
      : relative(4 * static_cast<Real>(num_columns + 8) * std::numeric_limits<Real>::epsilon()),
        absolute(8 * static_cast<Real>(num_columns + 8) * std::numeric_limits<Real>::min()) {}

  // Infinite for a row that is not finite. NaN, which rules nothing out, where the bound might not hold.
  [[nodiscard]] Real squared_norm(const Real* row, int64_t num_columns) const {
    Vec<Real> sums{};
    for_each_vector<Real>(num_columns, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
      const Vec<Real> values = load(row + first, count);
      sums += values * values;
    });
    const Real sum = reduce_sum(sums);
    if (sum < std::numeric_limits<Real>::max() / 16 && relative < Real{0.25}) return sum;
    return is_finite(row, num_columns) ? kNaN<Real> : kInf<Real>;
  }

  Real relative;
  Real absolute;
};

// The points of all clouds, transposed in panels of kPanelPoints rows.
template <class Real>
class Panels {
 public:
  Panels(Context& context, const Real* points, int64_t num_rows, int64_t num_columns)
      : parts_{num_rows, kPanelPoints},
        pitch_(tile_pitch(std::min(num_rows, kPanelPoints))),
        panel_size_((num_columns + 2) * pitch_),
        values_(context, parts_.count() * panel_size_) {
    const ErrorBound<Real> error(num_columns);
    Workers(context, 4.0 * static_cast<double>(num_rows * num_columns)).run(parts_.count(), [&](int64_t part, int) {
      const Range rows = parts_[part];
      Real* low = at(rows.begin);
      std::memset(low, 0, panel_size_ * sizeof(Real));
      copy_matrix({low + (2 * pitch_), 1, pitch_}, {points + (rows.begin * num_columns), num_columns, 1}, rows.size(),
                  num_columns);
      for (int64_t slot = 0; slot < rows.size(); ++slot) {
        const Real norm = error.squared_norm(points + ((rows.begin + slot) * num_columns), num_columns);
        low[slot] = (1 - error.relative) * norm;
        low[pitch_ + slot] = 2 * error.relative * norm;
        for (int64_t column = 0; norm == kInf<Real> && column < num_columns; ++column)
          low[((2 + column) * pitch_) + slot] = 0;
      }
    });
  }

  // Each from this row to the end of its panel: |p|^2 less its share of the error, twice that share, and the columns.
  [[nodiscard]] const Real* low_norms(int64_t row) const { return at(row); }
  [[nodiscard]] const Real* spreads(int64_t row) const { return at(row) + pitch_; }
  [[nodiscard]] const Real* columns(int64_t row) const { return at(row) + (2 * pitch_); }
  [[nodiscard]] int64_t pitch() const { return pitch_; }

 private:
  [[nodiscard]] Real* at(int64_t row) const {
    return &values_[(row / kPanelPoints * panel_size_) + (row % kPanelPoints)];
  }

  Partition parts_;
  int64_t pitch_;
  int64_t panel_size_;
  Scratch<Real> values_;
};

// A number that k of the sums `estimates + spreads` do not exceed: the k-th smallest of the minima of 2 k groups.
template <class Real>
Real bound_on_kth(const Real* estimates, const Real* spreads, int64_t count, int64_t k, Real* minima) {
  const int64_t num_groups = round_up(2 * k, kLanes<Real>);
  if (num_groups > count) return kInf<Real>;
  for (int64_t group = 0; group < num_groups; group += kLanes<Real>) {
    Vec<Real> least = broadcast(kInf<Real>);
    for (int64_t first = group; first + kLanes<Real> <= count; first += num_groups)
      least = minimum(least, load(estimates + first) + load(spreads + first));
    store(minima + group, least);
  }
  Vec<Real> kth = broadcast(kInf<Real>);  // by counting, which has no branches to mispredict
  for (int64_t group = 0; group < num_groups; group += kLanes<Real>) {
    const Vec<Real> own = load(minima + group);
    Mask<Real> not_above{};
    for (int64_t other = 0; other < num_groups; ++other) not_above -= minima[other] <= own;
    kth = not_above >= static_cast<RowFor<Real>>(k) ? minimum(kth, own) : kth;
  }
  return reduce_min(kth)[0];
}

// As neighbours.h defines them, for a vector of rows. Each square of differences is transposed, to be summed in order.
template <class Real>
Vec<Real> squared_distances(const Real* centre, const Real* points, const RowFor<Real>* rows, int64_t num_columns) {
  Vec<Real> sums{};
  for_each_vector<Real>(num_columns, [&](int64_t first, auto count) DRIVEOPS_INLINE_LAMBDA {
    const Vec<Real> own = load(centre + first, count);
    Vec<Real> differences[kLanes<Real>];
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes<Real>; ++lane)
      differences[lane] = load(points + (rows[lane] * num_columns) + first, count) - own;
    transpose(differences);
#pragma GCC unroll 16
    for (const Vec<Real>& difference : differences) sums += difference * difference;
  });
  return sums;
}

template <class Real, class TopK>
class AllPairs {
 public:
  AllPairs(Context& context, const SearchProblem& problem, const NearestPoints& results)
      : results_(results),
        points_(context, problem.inputs.points.points, kDTypeOf<Real>),
        centres_(context, problem.inputs.queries.points, kDTypeOf<Real>),
        clouds_(context, problem.inputs.points),
        queries_(context, problem.inputs.queries),
        num_columns_(problem.inputs.points.num_columns()),
        num_results_(problem.k),
        k_(clamp_value(problem.k, 1, std::max<int64_t>(clouds_.rows().step, 1))),
        error_(num_columns_),
        panels_(context, points_.view().template as<Real>(), clouds_.rows().num_rows, num_columns_),
        workers_(context, static_cast<double>(queries_.rows().num_rows) * static_cast<double>(num_columns_) *
                              static_cast<double>(ceil_div(clouds_.rows().num_rows, clouds_.rows().num_clouds))),
        tile_queries_(std::min(kTileQueries, queries_.rows().step)),
        top_k_size_(kIsBuffered ? BufferedTopK<Real>::memory_for(k_, 0) : 0),
        estimates_(workers_, tile_queries_ * panels_.pitch()),
        factors_(workers_, tile_queries_ * num_columns_),
        minima_(workers_, panels_.pitch()),
        candidates_(workers_, panels_.pitch() + kLanes<Real>),
        top_ks_(workers_, tile_queries_),
        top_k_memory_(workers_, tile_queries_ * top_k_size_) {}

  void run() const {
    const CloudRows& queries = queries_.rows();
    const Partition parts = workers_.split(queries.num_rows, 1, kTileQueries);
    workers_.run(parts.count(), [&](int64_t task, int worker) {
      const Range part = parts[task];
      for (int64_t first = part.begin, cloud = queries.cloud_of(first); first < part.end;) {
        while (queries.start(cloud + 1) <= first) ++cloud;
        const Range some{first, minimum(first + tile_queries_, minimum(part.end, queries.start(cloud + 1)))};
        search(cloud, some, worker);
        first = some.end;
      }
    });
  }

 private:
  static constexpr bool kIsBuffered = std::is_same_v<TopK, BufferedTopK<Real>>;

  static unsigned first_lanes(int64_t count) { return (1U << count) - 1; }
  static unsigned first_lanes(AllLanes /*count*/) { return first_lanes(kLanes<Real>); }

  [[nodiscard]] const Real* centre_of(int64_t query) const {
    return centres_.view().template as<Real>() + (query * num_columns_);
  }

  // For a tile of one cloud's queries.
  void search(int64_t cloud, Range queries, int worker) const {
    const Range rows = clouds_.rows()[cloud];
    const int64_t pitch = panels_.pitch();
    Real* estimates = estimates_[worker];
    Real* factors = factors_[worker];
    TopK* top_ks = top_ks_[worker];
    Real norms[kTileQueries];
    for (int64_t slot = 0; slot < queries.size(); ++slot) {
      const Real* centre = centre_of(queries.begin + slot);
      norms[slot] = error_.squared_norm(centre, num_columns_);
      for (int64_t column = 0; column < num_columns_; ++column)
        factors[(slot * num_columns_) + column] = -2 * centre[column];
      if constexpr (kIsBuffered) {
        std::construct_at(top_ks + slot, k_, rows, top_k_memory_[worker] + (slot * top_k_size_));
      } else {
        std::construct_at(top_ks + slot, k_);
      }
    }
    for (Range part{rows.begin, rows.begin}; part.end < rows.end;) {
      part = {part.end, minimum(round_up(part.end + 1, kPanelPoints), rows.end)};
      for (int64_t slot = 0; slot < queries.size(); ++slot)
        std::memcpy(estimates + (slot * pitch), panels_.low_norms(part.begin), part.size() * sizeof(Real));
      Gemm<Real>{estimates, pitch,          factors,     num_columns_, 1, panels_.columns(part.begin),
                 pitch,     queries.size(), part.size(), num_columns_}
          .add();
      // After as many points as it has, a top-k's own threshold is as good.
      const bool bounds_kth = part.size() > part.begin - rows.begin;
      for (int64_t slot = 0; slot < queries.size(); ++slot) {
        if (norms[slot] == kInf<Real>) continue;
        const Real* own = estimates + (slot * pitch);
        Real bound = minimum(std::numeric_limits<Real>::max(), top_ks[slot].threshold().key);
        if (bounds_kth) {
          const Real kth = bound_on_kth(own, panels_.spreads(part.begin), part.size(), k_, minima_[worker]);
          bound = minimum(bound, kth + ((1 + error_.relative) * norms[slot]) + error_.absolute);
        }
        const Real limit = bound - ((1 - error_.relative) * norms[slot]) + error_.absolute;
        const int64_t count = list_candidates(own, part, limit, candidates_[worker]);
        add_candidates(centre_of(queries.begin + slot), candidates_[worker], count, top_ks[slot]);
      }
    }
    for (int64_t slot = 0; slot < queries.size(); ++slot) write(queries.begin + slot, cloud, top_ks[slot]);
  }

  // The rows whose estimate is not above `limit`. Returns their count, and leaves whole vectors of valid rows.
  static int64_t list_candidates(const Real* estimates, Range part, Real limit, RowFor<Real>* rows) {
    int64_t count = 0;
    Mask<Real> own = lane_indices<Real>() + static_cast<RowFor<Real>>(part.begin);
    for_each_vector<Real>(part.size(), [&](int64_t first, auto num_lanes) DRIVEOPS_INLINE_LAMBDA {
      const unsigned ruled_out = movemask(load(estimates + first, num_lanes) > limit);
      count += compress_store(rows + count, own, ~ruled_out & first_lanes(num_lanes));
      own += kLanes<Real>;
    });
    for (int lane = 0; lane < kLanes<Real>; ++lane) rows[count + lane] = static_cast<RowFor<Real>>(part.begin);
    return count;
  }

  void add_candidates(const Real* centre, const RowFor<Real>* rows, int64_t count, TopK& top_k) const {
    for (int64_t first = 0; first < count; first += kLanes<Real>) {
      const Vec<Real> own = squared_distances(centre, points_.view().template as<Real>(), rows + first, num_columns_);
      const Candidate<Real> threshold = top_k.threshold();
      const unsigned lanes = movemask(
          precedes(own, load_rows<Real>(rows + first), broadcast(threshold.key), splat<Mask<Real>>(threshold.row)));
      Real keys[kLanes<Real>];
      store(keys, own);
      top_k.add(keys, rows + first, lanes & first_lanes(minimum<int64_t>(count - first, kLanes<Real>)));
    }
  }

  void write(int64_t query, int64_t cloud, TopK& top_k) const {
    const int64_t count = top_k.finish();
    for (int64_t slot = 0; slot < num_results_; ++slot) {
      const Candidate<Real> found = slot < count ? top_k[slot] : Candidate<Real>{};
      results_.squared_distances.template as<Real>()[(query * num_results_) + slot] = found.key;
      results_.indices.template as<int64_t>()[(query * num_results_) + slot] =
          clouds_.rows().index_of(cloud, found.row);
    }
  }

  const NearestPoints& results_;
  DenseTensor points_;
  DenseTensor centres_;
  CloudTable clouds_;
  CloudTable queries_;
  int64_t num_columns_;
  int64_t num_results_;
  int64_t k_;  // of those, as many as a cloud can give
  ErrorBound<Real> error_;
  Panels<Real> panels_;
  Workers workers_;
  int64_t tile_queries_;
  int64_t top_k_size_;
  PerWorker<Real> estimates_;  // [tile_queries_, pitch]: lower bounds, without the query's norm
  PerWorker<Real> factors_;    // [tile_queries_, columns]: -2 q
  PerWorker<Real> minima_;
  PerWorker<RowFor<Real>> candidates_;
  PerWorker<TopK> top_ks_;
  PerWorker<Candidate<Real>> top_k_memory_;
};

}  // namespace

void find_nearest_of_all_pairs(Context& context, const SearchProblem& problem, const NearestPoints& results) {
  dispatch_real(problem.real, [&]<class Real>() {
    if (problem.k <= InsertionTopK<Real>::kCapacity) {
      AllPairs<Real, InsertionTopK<Real>>(context, problem, results).run();
    } else {
      AllPairs<Real, BufferedTopK<Real>>(context, problem, results).run();
    }
  });
}

}  // namespace driveops::DRIVEOPS_ISA
