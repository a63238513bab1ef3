// Geometric kernel attention, by the bilinear sampler. A head has few points. So that
// geometry fills whole vectors, the samples of a query or of a few are listed in one loop, which takes each one's map
// from a table.
#include <algorithm>
#include <numeric>
#include <type_traits>

#include "driveops/camera/attention/deformable.h"
#include "driveops/camera/attention/kernels.h"
#include "driveops/camera/sampling/sampler.h"
#include "driveops/core/cpu/copy.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// The maps of the samples of as many queries as fill whole vectors, in the first batch element.
class MapTable {
 public:
  MapTable(Context& context, const AttentionProblem& problem)
      : shape_(problem.shape),
        per_query_(shape_.num_samples() == 0 ? 0 : shape_.num_heads * shape_.samples_per_row()),
        num_queries_(std::min(kLanes<float> / std::gcd(per_query_, kLanes<float>), shape_.num_queries)),
        size_(per_query_ * num_queries_),
        rows_per_batch_(problem.inputs.value.sizes[1] * shape_.num_heads),
        origins_(context, size_),
        sides_(context, 2 * size_) {
    if (context.is_planning()) return;
    const HeadMaps maps(problem.inputs);
    for (int64_t index = 0; index < per_query_; ++index) {
      const HeadMap map =
          maps.of(maps.level(index / shape_.num_points % shape_.num_levels), 0, index / shape_.samples_per_row());
      for (int64_t slot = index; slot < size_; slot += per_query_) {
        origins_[slot] = map.origin;
        sides_[slot] = map.height;
        sides_[size_ + slot] = map.width;
      }
    }
  }

  // Appends `make(map, index)` for each sample of a block that has all levels. Indices count through the batch.
  template <class Real, class Make>
  DRIVEOPS_INLINE void list(const SampleBlock& block, SampleList<Real>& list, const Make make) const {
    const int64_t first = block.heads.begin * shape_.samples_per_row();
    const int64_t* origins = origins_.data();
    const int32_t* heights = sides_.data();
    const int32_t* widths = heights + size_;
    const int64_t batch_origin = block.batch * rows_per_batch_;
    const int64_t step = block.heads.size() == shape_.num_heads ? num_queries_ : 1;
    for (int64_t query = block.queries.begin; query < block.queries.end; query += step) {
      const int64_t earlier = ((block.batch * shape_.num_queries) + query) * per_query_;
      const int64_t count = std::min(step, block.queries.end - query) * block.heads.size() * shape_.samples_per_row();
      list.template append<1>(count, 0, [=](int64_t offset) DRIVEOPS_INLINE_LAMBDA {
        const int64_t index = first + offset;
        return make(HeadMap{batch_origin + origins[index], heights[index], widths[index], true}, earlier + index);
      });
    }
  }

 private:
  SamplingShape shape_;
  int64_t per_query_;
  int64_t num_queries_;
  int64_t size_;
  int64_t rows_per_batch_;
  Scratch<int64_t> origins_;
  Scratch<int32_t> sides_;  // heights, then widths
};

// Calls `body(sampler)`.
template <class Real, class Body>
void with_sampler(Context& context, const AttentionProblem& problem, const Body& body) {
  const MapTable table(context, problem);
  const DenseTensor dense_weights(context, problem.inputs.weights, kDTypeOf<Real>);
  const Real* weights = dense_weights.view().as<Real>();
  const int64_t num_heads = problem.shape.num_heads;
  const TensorView& given = problem.inputs.sampling_locations;
  const DenseTensor locations(context, given, given.dtype);
  dispatch_index(given.dtype, [&]<class Index>() {
    const Index* at = locations.view().as<Index>();
    const auto lister = [&](const SampleBlock& block, SampleList<Real>& list) {
      table.list(block, list, [=](const HeadMap& map, int64_t sample) DRIVEOPS_INLINE_LAMBDA {
        return pixel_sample(map, num_heads, at[2 * sample], at[(2 * sample) + 1], weights[sample]);
      });
      const int64_t next_query = (block.batch * problem.shape.num_queries) + block.queries.end;
      list.set_prefetch_hint(at + (2 * next_query * num_heads * problem.shape.samples_per_row()), 2 * sizeof(Index));
    };
    body(Sampler<Real>{context, problem.shape, 1, lister});
  });
}

}  // namespace

void attention_cpu(Context& context, const AttentionProblem& problem, const TensorView& output) {
  if (problem.inputs.kind == Attention::kDeformable) return deformable_forward(context, problem, output);
  dispatch_real(output.dtype, [&]<class Real>() {
    with_sampler<Real>(context, problem,
                       [&](const Sampler<Real>& sampler) { sampler.forward({{problem.inputs.value}}, output); });
  });
}

void attention_backward_cpu(Context& context, const AttentionProblem& problem, const TensorView& grad_output,
                            const SamplingGradients& gradients) {
  if (problem.inputs.kind == Attention::kDeformable)
    return deformable_backward(context, problem, grad_output, gradients);
  dispatch_real(grad_output.dtype, [&]<class Real>() {
    with_sampler<Real>(context, problem, [&](const Sampler<Real>& sampler) {
      sampler.backward({{problem.inputs.value}}, grad_output, gradients);
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
