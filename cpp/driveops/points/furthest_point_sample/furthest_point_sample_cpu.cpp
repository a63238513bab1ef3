// Exact furthest point sampling with BVH pruning, a task per cloud. Each child of a node caches its furthest point, and
// a new sample visits only the children whose boxes are nearer than that.
#include <bit>

#include "driveops/core/any_array.h"
#include "driveops/core/cpu/copy.h"
#include "driveops/core/workers.h"
#include "driveops/points/bvh/kd_bvh.h"
#include "driveops/points/furthest_point_sample/kernels.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// The minimum squared distance to the samples so far: of a leaf's points, or of the furthest point under each of a
// node's children.
template <class Real>
struct alignas(kCacheLineBytes) Distances {
  Real min_distances[kBvhWidth];
};

template <class Real>
struct Furthest {
  Real distance;
  RowFor<Real> row;
};

template <class Real>
DRIVEOPS_INLINE Furthest<Real> furthest_of(const Distances<Real>& distances, const RowFor<Real>* rows) {
  Vec<Real> max_distance = load(distances.min_distances);
  for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
    max_distance = maximum(max_distance, load(distances.min_distances + first));
  });
  max_distance = -reduce_min(-max_distance);
  auto row = splat<Mask<Real>>(kSentinelRow);
  for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
    row = load(distances.min_distances + first) == max_distance ? minimum(row, load_rows<Real>(rows + first)) : row;
  });
  return {max_distance[0], reduce_min(row)[0]};
}

// It overwrites each node's `min_rows` with the rows of the furthest points, which at first are the same.
template <class Real>
class Sampler {
 public:
  Sampler(const KdBvh<Real>& bvh, int64_t cloud, Distances<Real>* of_leaves, Distances<Real>* of_nodes)
      : tree_(bvh, cloud) {
    distances_[0] = of_leaves + bvh.first_block(cloud, 0);
    for (int level = 1; level <= tree_.root_level; ++level) distances_[level] = of_nodes + bvh.first_node(cloud, level);
    start(tree_.root_level, 0);
  }

  // kSentinelRow in a cloud without points.
  [[nodiscard]] int64_t first_row() const {
    return furthest_of(distances_[tree_.root_level][0], tree_.nodes[tree_.root_level][0].min_rows).row;
  }

  int64_t row_after(const Position<Real>& sample) { return update(sample, tree_.root_level, 0).row; }

 private:
  void start(int level, int64_t index) {
    const RowFor<Real>* rows = level == 0 ? tree_.leaves[index].rows : tree_.nodes[level][index].min_rows;
    for (int slot = 0; slot < kBvhWidth; ++slot) {
      distances_[level][index].min_distances[slot] = rows[slot] == kSentinelRow ? kEmptyDistance : kInf<Real>;
      if (level > 0 && rows[slot] != kSentinelRow) start(level - 1, (index * kBvhWidth) + slot);
    }
  }

  DRIVEOPS_INLINE Furthest<Real> update_leaf(const Position<Real>& sample, int64_t index) {
    const Leaf<Real, kBvhWidth>& leaf = tree_.leaves[index];
    Distances<Real>& own = distances_[0][index];
    for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      store(own.min_distances + first,
            minimum(load(own.min_distances + first), squared_distance(sample, load_positions(leaf.at, first))));
    });
    return furthest_of(own, leaf.rows);
  }

  Furthest<Real> update(const Position<Real>& sample, int level, int64_t index) {
    Node<Real, kBvhWidth>& node = tree_.nodes[level][index];
    Distances<Real>& own = distances_[level][index];
    unsigned slots = 0;
    for_each_slot_vector<Real>([&](int first) DRIVEOPS_INLINE_LAMBDA {
      slots |= movemask(squared_distance(sample, load_boxes(node, first)) < load(own.min_distances + first)) << first;
    });
    for (; slots != 0; slots &= slots - 1) {
      const int slot = std::countr_zero(slots);
      const int64_t child = (index * kBvhWidth) + slot;
      const Furthest<Real> furthest = level == 1 ? update_leaf(sample, child) : update(sample, level - 1, child);
      own.min_distances[slot] = furthest.distance;
      node.min_rows[slot] = furthest.row;
    }
    return furthest_of(own, node.min_rows);
  }

  CloudBvh<Real> tree_;
  Distances<Real>* distances_[kMaxLevels] = {};  // by level
};

// The first of `count` numbers, padded to whole vectors with NaN, that equals the largest lane of `max_distance`, or -1
// if none does.
template <class Real>
int64_t argmax(const Real* numbers, int64_t count, Vec<Real> max_distance) {
  max_distance = -reduce_min(-max_distance);
  for (int64_t first = 0; first < count; first += kLanes<Real>) {
    if (const unsigned lanes = movemask(load(numbers + first) == max_distance)) return first + std::countr_zero(lanes);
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
    Real* min_distances = memory[worker];
    Real* converted = min_distances + padded;
    for (int64_t point = 0; point < padded; ++point)
      min_distances[point] = point < count ? initial_distance(matrices.real_at<Real>(cloud, point, point)) : kNaN<Real>;
    int64_t chosen = argmax(min_distances, count, broadcast(kInf<Real>));
    for (int64_t sample = 0; sample < num_samples; ++sample) {
      samples[(cloud * num_samples) + sample] = chosen;
      if (chosen < 0) continue;
      const char* source = distances.as<char>() + (matrices.offset_of(cloud, chosen, 0) * element_bytes);
      if (!reads_in_place) copy_matrix({converted, 0, 1}, {source, distances.dtype, 0, distances.strides[2]}, 1, count);
      const Real* row = reads_in_place ? reinterpret_cast<const Real*>(source) : converted;
      Vec<Real> max_distance = broadcast(-kInf<Real>);
      for_each_vector<Real>(count, [&](int64_t first, auto lanes) DRIVEOPS_INLINE_LAMBDA {
        const Vec<Real> own = minimum(load(min_distances + first), load(row + first, lanes));
        store(min_distances + first, own);
        max_distance = maximum(max_distance, own);
      });
      chosen = argmax(min_distances, count, max_distance);
    }
  });
}

}  // namespace

void furthest_point_sample_cpu(Context& context, const Clouds& clouds, const Clouds& sampled, int64_t* samples) {
  dispatch_real(clouds.points.dtype, [&]<class Real>() {
    const DenseTensor points(context, clouds.points, kDTypeOf<Real>);
    const CloudTable table(context, clouds);
    const CloudTable slots(context, sampled);
    const int64_t total = sampled.num_rows();
    const OwnedBvh<Real> owned(context, points.view(), table.rows(), total);
    const KdBvh<Real> bvh = owned.bvh();
    const Scratch<Distances<Real>> of_leaves(context, bvh.total_blocks(0));
    const Scratch<Distances<Real>> of_nodes(context, bvh.num_nodes());
    Workers(context, (static_cast<double>(total) * 500) + static_cast<double>(clouds.num_rows() * 10))
        .run(clouds.num_clouds(), [&](int64_t cloud, int) {
          Sampler<Real> sampler(bvh, cloud, of_leaves.data(), of_nodes.data());
          int64_t row = sampler.first_row();
          for (auto [slot, end] = slots.rows()[cloud]; slot < end; ++slot) {
            samples[slot] = row == kSentinelRow ? -1 : table.rows().index_of(cloud, row);
            if (row != kSentinelRow) row = sampler.row_after(position_of(points.view().as<Real>(), 3, row));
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
