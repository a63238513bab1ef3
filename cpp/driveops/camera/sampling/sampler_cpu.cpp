// Bilinear gather and scatter-add without atomics. For the result and the samples' gradients a task owns queries. For a
// map's gradient it owns heads of one batch element, or a band of their pixels, and adds to them in the order of the
// queries.
#include <algorithm>

#include "driveops/camera/sampling/sampler.h"
#include "driveops/core/cpu/copy.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// A block is to be long enough to prefetch in, and its list and rows are to stay in cache.
constexpr int64_t kBlockSamples = 512;
constexpr int64_t kBlockChannels = 8192;

int64_t queries_per_block(const SamplingShape& shape, int64_t num_heads, int64_t num_levels) {
  const int64_t rows = std::min(kBlockSamples / std::max<int64_t>(num_levels * shape.num_points, 1),
                                kBlockChannels / shape.num_channels);
  return clamp_value<int64_t>(rows / num_heads, 1, shape.num_queries);
}

template <class Real>
Workers workers_for(const Sampler<Real>& sampler) {
  const SamplingShape& shape = sampler.shape;
  return {sampler.context, static_cast<double>(shape.num_rows()) *
                               static_cast<double>((sampler.num_corners * shape.samples_per_row()) + 1) *
                               static_cast<double>(shape.num_channels + 16)};
}

// A contiguous tensor with the result's shape, a block at a time: in place if it is of Real, or else through a buffer.
template <class Real>
class BlockRows {
 public:
  BlockRows(const Workers& workers, const SamplingShape& shape, const TensorView& tensor, int64_t max_rows)
      : shape_(shape),
        tensor_(tensor),
        in_place_(tensor.dtype == kDTypeOf<Real>),
        buffers_(workers, in_place_ ? 0 : max_rows * shape.num_channels) {}

  [[nodiscard]] ListedRows<const Real> read(const SampleBlock& block, int worker) const {
    const ListedRows<Real> rows = rows_of(block, worker);
    if (!in_place_) copy_matrix({rows.data, rows.pitch, 1}, stored(block), rows.num_queries, rows.pitch);
    return {rows.data, rows.num_queries, rows.pitch, rows.num_heads};
  }

  void write(const SampleBlock& block, int worker, const SampleList<Real>& list) const {
    const ListedRows<Real> rows = rows_of(block, worker);
    list.interpolate(rows);
    if (!in_place_) copy_matrix(stored(block), {rows.data, rows.pitch, 1}, rows.num_queries, rows.pitch);
  }

 private:
  [[nodiscard]] MatrixView stored(const SampleBlock& block) const {
    const int64_t row =
        (((block.batch * shape_.num_queries) + block.queries.begin) * shape_.num_heads) + block.heads.begin;
    return {tensor_.as<char>() + (row * shape_.num_channels * dtype_bytes(tensor_.dtype)), tensor_.dtype,
            shape_.num_heads * shape_.num_channels, 1};
  }

  [[nodiscard]] ListedRows<Real> rows_of(const SampleBlock& block, int worker) const {
    const MatrixView own =
        in_place_ ? stored(block) : MatrixView(buffers_[worker], block.heads.size() * shape_.num_channels, 1);
    return {static_cast<Real*>(own.data), block.queries.size(), own.row_stride, block.heads.size()};
  }

  SamplingShape shape_;
  TensorView tensor_;
  bool in_place_;
  PerWorker<Real> buffers_;
};

// A pass that reads the maps, and whose tasks own whole queries.
template <class Real>
class QueryPass {
 public:
  QueryPass(const Sampler<Real>& sampler, const Maps& maps, const TensorView& tensor)
      : sampler_(sampler),
        queries_{sampler.shape.num_queries,
                 queries_per_block(sampler.shape, sampler.shape.num_heads, sampler.shape.num_levels)},
        workers_(workers_for(sampler).limited_to(sampler.shape.batch_size * queries_.count())),
        maps_(sampler.context, maps),
        lists_(workers_, maps_.rows(sampler.shape), sampler.num_corners, max_samples()),
        rows_(workers_, sampler.shape, tensor, queries_.step * sampler.shape.num_heads) {}

  [[nodiscard]] const Workers& workers() const { return workers_; }
  [[nodiscard]] const BlockRows<Real>& rows() const { return rows_; }
  [[nodiscard]] int64_t max_samples() const {
    return queries_.step * sampler_.shape.num_heads * sampler_.shape.samples_per_row();
  }

  // Calls `visit(block, worker, list)`.
  template <class Visit>
  void run(const Visit& visit) const {
    const SamplingShape& shape = sampler_.shape;
    const int64_t per_batch = queries_.count();
    workers_.run_ranges(shape.batch_size * per_batch, [&](Range blocks, int worker) {
      for (int64_t index = blocks.begin; index < blocks.end; ++index) {
        const SampleBlock block{
            index / per_batch, queries_[index % per_batch], {0, shape.num_heads}, {0, shape.num_levels}};
        SampleList<Real> list = lists_[worker];
        sampler_.list(block, list);
        visit(block, worker, list);
      }
    });
  }

 private:
  const Sampler<Real>& sampler_;
  Partition queries_;
  Workers workers_;
  DenseMaps<DenseTensor> maps_;
  SampleLists<Real> lists_;
  BlockRows<Real> rows_;
};

// One set of dot products gives both gradients, so needing only one of them saves just its write.
template <class Real>
void backward_samples(const Sampler<Real>& sampler, const Maps& maps, const TensorView& grad_output,
                      const SamplingGradients& gradients) {
  const QueryPass<Real> pass(sampler, maps, grad_output);
  const PerWorker<Real> grads(pass.workers(), 3 * padded(pass.max_samples()));
  const int64_t per_query = sampler.shape.num_heads * sampler.shape.samples_per_row();
  pass.run([&](const SampleBlock& block, int worker, const SampleList<Real>& list) {
    const int64_t first = ((block.batch * sampler.shape.num_queries) + block.queries.begin) * per_query;
    const int64_t count = block.queries.size() * per_query;
    list.sample_gradients(pass.rows().read(block, worker), grads[worker], grads[worker] + padded(count));
    store_elements(gradients.weights, first, grads[worker], count);
    store_elements(gradients.positions, 2 * first, grads[worker] + padded(count), 2 * count);
  });
}

// Each cut costs: heads share the cache lines of their positions, and every band lists all samples.
template <class Real>
void backward_map(const Sampler<Real>& sampler, const TensorView& grad_output, Range levels,
                  const TensorView& grad_map) {
  const SamplingShape& shape = sampler.shape;
  const Accumulator sums(sampler.context, grad_map);
  const Workers all = workers_for(sampler);
  const int64_t parts = all.count() == 1 ? 1 : ceil_div(2 * all.count(), shape.batch_size);
  const Partition heads{shape.num_heads, ceil_div(shape.num_heads, parts)};
  const int64_t map_rows = grad_map.numel() / shape.num_channels / shape.batch_size;
  const Partition bands{map_rows, ceil_div(map_rows, ceil_div(all.count(), shape.batch_size * heads.count()))};
  const Partition queries{shape.num_queries, queries_per_block(shape, heads.step, levels.size())};

  const int64_t num_tasks = shape.batch_size * heads.count() * bands.count();
  const Workers workers = all.limited_to(num_tasks);
  const SampleLists<Real> lists(workers, {{{sums.view()}}, shape.num_heads, shape.num_channels}, sampler.num_corners,
                                queries.step * heads.step * levels.size() * shape.num_points);
  const BlockRows<Real> rows(workers, shape, grad_output, queries.step * heads.step);
  workers.run(num_tasks, [&](int64_t task, int worker) {
    const int64_t batch = task / bands.count() / heads.count();
    const Range band = bands[task % bands.count()];
    for (int64_t index = 0; index < queries.count(); ++index) {
      const SampleBlock block{batch, queries[index], heads[task / bands.count() % heads.count()], levels};
      SampleList<Real> list = lists[worker];
      sampler.list(block, list);
      list.scatter_add(rows.read(block, worker), {(batch * map_rows) + band.begin, (batch * map_rows) + band.end},
                       {0, shape.num_channels});
    }
  });
  sums.finish();
}

}  // namespace

template <class Real>
void Sampler<Real>::forward(const Maps& maps, const TensorView& output) const {
  const QueryPass<Real> pass(*this, maps, output);
  pass.run([&](const SampleBlock& block, int worker, const SampleList<Real>& samples) {
    pass.rows().write(block, worker, samples);
  });
}

template <class Real>
void Sampler<Real>::backward(const Maps& maps, const TensorView& grad_output,
                             const SamplingGradients& gradients) const {
  if (grad_output.numel() == 0) return gradients.clear<clear_tensor>(context);
  const DenseTensor upstream(context, grad_output, grad_output.dtype);
  if (gradients.weights.numel() > 0 || gradients.positions.numel() > 0) {
    backward_samples(*this, maps, upstream.view(), gradients);
  }
  for (int map = 0; map < maps.count; ++map) {
    if (gradients.maps.views[map].numel() == 0) continue;
    backward_map(*this, upstream.view(), levels_of(maps, map, shape), gradients.maps.views[map]);
  }
}

template struct Sampler<float>;
template struct Sampler<double>;

}  // namespace driveops::DRIVEOPS_ISA
