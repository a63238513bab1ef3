// A task per cloud. Each child in its tree knows its furthest point, and a new sample visits only the children whose
// boxes are nearer than that.
#include <bit>

#include "driveops/core/any_array.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/furthest_point_sample/kernels.h"
#include "driveops/points/tree/kd_forest.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Of a leaf's points, or of the furthest point under each of a node's children.
template <class Real>
struct alignas(kCacheLineBytes) Distances {
  Real least[kTreeWidth];
};

template <class Real>
struct Furthest {
  Real distance;
  RowFor<Real> row;
};

template <class Real>
DRIVEOPS_INLINE Furthest<Real> furthest_of(const Distances<Real>& distances, const RowFor<Real>* rows) {
  Vec<Real> most = load(distances.least);
  for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA { most = maximum(most, load(distances.least + first)); });
  most = -least_lane(-most);
  auto row = splat<Mask<Real>>(kPastAllRows);
  for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
    row = load(distances.least + first) == most ? minimum(row, load_rows<Real>(rows + first)) : row;
  });
  return {most[0], least_lane(row)[0]};
}

// It overwrites each node's `first_rows` with the rows of the furthest points, which at first are the same.
template <class Real>
class Sampler {
 public:
  Sampler(const KdForest<Real>& forest, int64_t cloud, Distances<Real>* of_leaves, Distances<Real>* of_nodes)
      : tree_(forest, cloud) {
    distances_[0] = of_leaves + forest.first_slot(cloud, 0);
    for (int level = 1; level <= tree_.root_level; ++level)
      distances_[level] = of_nodes + forest.first_node(cloud, level);
    start(tree_.root_level, 0);
  }

  // kPastAllRows in a cloud without points.
  [[nodiscard]] int64_t first_row() const {
    return furthest_of(distances_[tree_.root_level][0], tree_.nodes[tree_.root_level][0].first_rows).row;
  }

  int64_t row_after(const Position<Real>& sample) { return update(sample, tree_.root_level, 0).row; }

 private:
  void start(int level, int64_t index) {
    const RowFor<Real>* rows = level == 0 ? tree_.leaves[index].rows : tree_.nodes[level][index].first_rows;
    for (int place = 0; place < kTreeWidth; ++place) {
      distances_[level][index].least[place] = rows[place] == kPastAllRows ? kAbsentDistance : kInfinite<Real>;
      if (level > 0 && rows[place] != kPastAllRows) start(level - 1, (index * kTreeWidth) + place);
    }
  }

  DRIVEOPS_INLINE Furthest<Real> update_leaf(const Position<Real>& sample, int64_t index) {
    const Leaf<Real, kTreeWidth>& leaf = tree_.leaves[index];
    Distances<Real>& own = distances_[0][index];
    for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      store(own.least + first,
            minimum(load(own.least + first), squared_distance(sample, load_positions(leaf.at, first))));
    });
    return furthest_of(own, leaf.rows);
  }

  Furthest<Real> update(const Position<Real>& sample, int level, int64_t index) {
    Node<Real, kTreeWidth>& node = tree_.nodes[level][index];
    Distances<Real>& own = distances_[level][index];
    unsigned places = 0;
    for_each_part<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      places |= set_lanes(squared_distance(sample, load_boxes(node, first)) < load(own.least + first)) << first;
    });
    for (; places != 0; places &= places - 1) {
      const int place = std::countr_zero(places);
      const int64_t child = (index * kTreeWidth) + place;
      const Furthest<Real> furthest = level == 1 ? update_leaf(sample, child) : update(sample, level - 1, child);
      own.least[place] = furthest.distance;
      node.first_rows[place] = furthest.row;
    }
    return furthest_of(own, node.first_rows);
  }

  Tree<Real> tree_;
  Distances<Real>* distances_[kMostLevels] = {};  // by level
};

// The first of `count` numbers, padded to whole vectors with NaN, that equals the greatest of `most`'s lanes; or -1.
template <class Real>
int64_t first_greatest(const Real* numbers, int64_t count, Vec<Real> most) {
  most = -least_lane(-most);
  for (int64_t first = 0; first < count; first += kLanes<Real>) {
    if (const unsigned lanes = set_lanes(load(numbers + first) == most)) return first + std::countr_zero(lanes);
  }
  return -1;
}

template <class Real>
void sample_matrices(Context& context, const TensorView& distances, int64_t num_samples, int64_t* samples) {
  const int64_t count = distances.sizes[1];
  const int64_t padded = round_up(count, kLanes<Real>);
  const int64_t element_bytes = dtype_bytes(distances.dtype);
  const bool reads_in_place = distances.dtype == kDTypeOf<Real> && distances.strides[2] == 1;
  const AnyTensor<3> matrices(distances);
  const Workers workers =
      Workers(context, static_cast<double>(distances.sizes[0] * num_samples) * static_cast<double>(count))
          .limited_to(distances.sizes[0]);
  const PerWorker<Real> memory(workers, 2 * padded);
  workers.run(distances.sizes[0], [&](int64_t cloud, int worker) {
    Real* least = memory[worker];
    Real* converted = least + padded;
    for (int64_t point = 0; point < padded; ++point)
      least[point] = point < count ? first_distance(matrices.real_at<Real>(cloud, point, point)) : kNotANumber<Real>;
    int64_t chosen = first_greatest(least, count, broadcast(kInfinite<Real>));
    for (int64_t sample = 0; sample < num_samples; ++sample) {
      samples[(cloud * num_samples) + sample] = chosen;
      if (chosen < 0) continue;
      const char* source = distances.as<char>() + (matrices.offset_of(cloud, chosen, 0) * element_bytes);
      if (!reads_in_place) copy_matrix({converted, 0, 1}, {source, distances.dtype, 0, distances.strides[2]}, 1, count);
      const Real* row = reads_in_place ? reinterpret_cast<const Real*>(source) : converted;
      Vec<Real> most = broadcast(-kInfinite<Real>);
      for_each_vector<Real>(count, [&](int64_t first, auto lanes) DRIVEOPS_INLINE_LAMBDA {
        const Vec<Real> own = minimum(load(least + first), load(row + first, lanes));
        store(least + first, own);
        most = maximum(most, own);
      });
      chosen = first_greatest(least, count, most);
    }
  });
}

}  // namespace

void furthest_point_sample_cpu(Context& context, const Clouds& clouds, int64_t num_samples, int64_t* samples) {
  dispatch_real(clouds.points.dtype, [&]<class Real>() {
    const DenseTensor points(context, clouds.points, kDTypeOf<Real>);
    const CloudTable table(context, clouds);
    const int64_t total = clouds.num_clouds() * num_samples;
    const OwnedForest<Real> owned(context, points.view(), table.rows(), total);
    const KdForest<Real> forest = owned.forest();
    const Scratch<Distances<Real>> of_leaves(context, forest.num_slots(0));
    const Scratch<Distances<Real>> of_nodes(context, forest.num_nodes());
    Workers(context, (static_cast<double>(total) * 500) + static_cast<double>(clouds.num_rows() * 10))
        .run(clouds.num_clouds(), [&](int64_t cloud, int) {
          Sampler<Real> sampler(forest, cloud, of_leaves.data(), of_nodes.data());
          int64_t row = sampler.first_row();
          for (int64_t sample = 0; sample < num_samples; ++sample) {
            samples[(cloud * num_samples) + sample] = row == kPastAllRows ? -1 : table.rows().index_of(cloud, row);
            if (row != kPastAllRows) row = sampler.row_after(position_of(points.view().as<Real>(), 3, row));
          }
        });
  });
}

void furthest_point_sample_from_distances_cpu(Context& context, const TensorView& distances, int64_t num_samples,
                                              int64_t* samples) {
  dispatch_real(distances.dtype,
                [&]<class Real>() { sample_matrices<Real>(context, distances, num_samples, samples); });
}

}  // namespace driveops::DRIVEOPS_ISA
