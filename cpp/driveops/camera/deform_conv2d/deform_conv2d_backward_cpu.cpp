// Goes through the tiles in rounds of a few for each worker. First a task owns a tile: it makes the tile's columns
// and their gradient, and finishes those of offset and mask. Then tasks own channels of the other gradients, and
// add the round's tiles in their order.
#include <cstring>

#include "driveops/camera/deform_conv2d/conv_tiles.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Two for each worker, but however many those are, no more than a quarter of a large column matrix.
int64_t tiles_per_round(int64_t num_tiles, int64_t num_workers) {
  return std::min({num_tiles, 2 * num_workers, std::max<int64_t>(num_tiles / 4, 4)});
}

template <class Real>
class BackwardPass {
 public:
  // The result is not empty, and `grad_output` is dense.
  BackwardPass(Context& context, const DeformConvProblem& problem, const TensorView& grad_output,
               const DeformConvGradients& gradients)
      : sizes_(problem.sizes),
        grad_output_(grad_output),
        gradients_(gradients),
        tap_gradients_(sizes_, gradients),
        needs_input_(gradients.input.numel() > 0),
        needs_weight_(gradients.weight.numel() > 0),
        needs_grad_columns_(needs_input_ || tap_gradients_.are_needed()),
        tiles_(problem),
        workers_(tiles_.workers(context)),
        rounds_{tiles_.count(), tiles_per_round(tiles_.count(), workers_.count())},
        column_pitch_(tile_pitch(sizes_.num_channels)),
        upstream_pitch_(tile_pitch(sizes_.num_outputs)),
        input_(context, problem.input, problem.input.dtype, Layout::kChannelsLast),
        weight_(context, sizes_, TapMatrices<Real>::Columns::kChannels, needs_grad_columns_),
        grad_weight_(context, sizes_, TapMatrices<Real>::Columns::kOutputs, needs_weight_),
        grad_input_(context, gradients.input, Layout::kChannelsLast),
        grad_bias_(context, gradients.bias, Layout::kContiguous, kDTypeOf<Real>),
        upstream_(context, kDTypeOf<Real>, {rounds_.step, tiles_.most_pixels(), upstream_pitch_}),
        columns_(context, kDTypeOf<Real>, column_sizes(needs_weight_)),
        grad_columns_(context, kDTypeOf<Real>, column_sizes(needs_grad_columns_)),
        readers_(workers_, tiles_.map_rows(input_.view()), 4, tiles_.most_samples()),
        writers_(workers_, tiles_.map_rows(grad_input_.view()), 4, tiles_.most_pixels()),
        slopes_(workers_, 3 * padded(tiles_.most_samples())) {
    if (needs_grad_columns_) weight_.read(context, problem.weight);
    clear_tensor(context, upstream_.view());  // products read its padding
  }

  void run() const {
    const int64_t head_channels = sizes_.num_channels / sizes_.num_offset_groups;
    // Each cut of the input's channels lists the samples again.
    const Partition input_channels = workers_.split(needs_input_ ? head_channels : 0, 4 * sizes_.num_offset_groups, 16);
    const Partition weight_channels =
        workers_.split(needs_weight_ ? sizes_.num_channels : 0, sizes_.num_taps(), kProductRows);
    const int64_t input_tasks = sizes_.num_offset_groups * input_channels.count();
    const int64_t weight_tasks = sizes_.num_taps() * weight_channels.count();
    for (int64_t index = 0; index < rounds_.count(); ++index) {
      const Range round = rounds_[index];
      workers_.run(round.size(), [&](int64_t slot, int worker) { prepare(tiles_[round.begin + slot], slot, worker); });
      workers_.run(input_tasks + weight_tasks + 1, [&](int64_t task, int worker) {
        for (int64_t slot = 0; slot < round.size(); ++slot) {
          const ConvTile tile = tiles_[round.begin + slot];
          if (task < input_tasks) {
            add_to_input(tile, slot, task / input_channels.count(), input_channels[task % input_channels.count()],
                         worker);
          } else if (const int64_t own = task - input_tasks; own < weight_tasks) {
            add_to_weight(tile, slot, own / weight_channels.count(), weight_channels[own % weight_channels.count()]);
          } else {
            add_to_bias(tile, slot);
          }
        }
      });
    }
    grad_input_.finish();
    grad_bias_.finish();
    if (needs_weight_) grad_weight_.write(workers_.context(), gradients_.weight);
  }

 private:
  [[nodiscard]] Dims column_sizes(bool needed) const {
    return {needed ? rounds_.step : 0, sizes_.num_taps(), tiles_.most_pixels(), column_pitch_};
  }

  static Real* matrix_of(const ScratchTensor& stack, int64_t slot, int64_t tap = 0) {
    return stack.view().as<Real>() + (slot * stack.view().strides[0]) + (tap * stack.view().strides[1]);
  }

  void prepare(const ConvTile& tile, int64_t slot, int worker) const {
    const int64_t num_pixels = tile.pixels.size();
    copy_matrix({matrix_of(upstream_, slot), upstream_pitch_, 1}, tile_of(grad_output_, tile), num_pixels,
                sizes_.num_outputs);
    for (int64_t tap = 0; tap < sizes_.num_taps(); ++tap) {
      if (needs_grad_columns_) make_grad_columns(num_pixels, slot, tap);
      if (!needs_weight_ && !tap_gradients_.are_needed()) continue;
      SampleList<Real> list = readers_[worker];
      tiles_.list(tile, tap, {0, sizes_.num_offset_groups}, list);
      if (needs_weight_)
        list.blend({matrix_of(columns_, slot, tap), num_pixels, column_pitch_, sizes_.num_offset_groups});
      if (!tap_gradients_.are_needed()) continue;
      Real* weights = slopes_[worker];
      Real* positions = weights + padded(tiles_.most_samples());
      list.differentiate({matrix_of(grad_columns_, slot, tap), num_pixels, column_pitch_, sizes_.num_offset_groups},
                         weights, positions);
      for (int64_t pixel = tile.pixels.begin; pixel < tile.pixels.end; ++pixel) {
        for (int64_t group = 0; group < sizes_.num_offset_groups; ++group, ++weights, positions += 2) {
          tap_gradients_.set<Real>(tile.image, group, tap, pixel, {*weights, positions[0], positions[1]});
        }
      }
    }
  }

  void make_grad_columns(int64_t num_pixels, int64_t slot, int64_t tap) const {
    Real* gradient = matrix_of(grad_columns_, slot, tap);
    std::memset(gradient, 0, num_pixels * column_pitch_ * sizeof(Real));
    for (int64_t group = 0; group < sizes_.num_groups; ++group) {
      Product<Real>{gradient + (group * sizes_.group_channels()),
                    column_pitch_,
                    matrix_of(upstream_, slot) + (group * sizes_.group_outputs()),
                    upstream_pitch_,
                    1,
                    weight_.of(tap, group),
                    weight_.pitch(),
                    num_pixels,
                    sizes_.group_channels(),
                    sizes_.group_outputs()}
          .add();
    }
  }

  // `channels` count within the offset group.
  void add_to_input(const ConvTile& tile, int64_t slot, int64_t offset_group, Range channels, int worker) const {
    const int64_t head_channels = sizes_.num_channels / sizes_.num_offset_groups;
    const Range all_rows{0, gradients_.input.numel() / head_channels};
    for (int64_t tap = 0; tap < sizes_.num_taps(); ++tap) {
      SampleList<Real> list = writers_[worker];
      tiles_.list(tile, tap, {offset_group, offset_group + 1}, list);
      const Real* gradient = matrix_of(grad_columns_, slot, tap) + (offset_group * head_channels);
      list.spread({gradient, tile.pixels.size(), column_pitch_, 1}, all_rows, channels);
    }
  }

  void add_to_weight(const ConvTile& tile, int64_t slot, int64_t tap, Range channels) const {
    for (int64_t first = channels.begin; first < channels.end;) {
      const int64_t group = first / sizes_.group_channels();
      const int64_t end = std::min(channels.end, (group + 1) * sizes_.group_channels());
      Product<Real>{grad_weight_.of(tap, group) + (first % sizes_.group_channels() * grad_weight_.pitch()),
                    grad_weight_.pitch(),
                    matrix_of(columns_, slot, tap) + first,
                    1,
                    column_pitch_,
                    matrix_of(upstream_, slot) + (group * sizes_.group_outputs()),
                    upstream_pitch_,
                    end - first,
                    sizes_.group_outputs(),
                    tile.pixels.size()}
          .add();
      first = end;
    }
  }

  void add_to_bias(const ConvTile& tile, int64_t slot) const {
    constexpr Real kOne = 1;
    Product<Real>{grad_bias_.view().as<Real>(),
                  0,
                  &kOne,
                  0,
                  0,
                  matrix_of(upstream_, slot),
                  upstream_pitch_,
                  1,
                  gradients_.bias.numel(),
                  tile.pixels.size()}
        .add();
  }

  ConvSizes sizes_;
  TensorView grad_output_;
  DeformConvGradients gradients_;
  TapGradients tap_gradients_;
  bool needs_input_;
  bool needs_weight_;
  bool needs_grad_columns_;
  ConvTiles tiles_;
  Workers workers_;
  Partition rounds_;  // of the tiles. One has a slot in each of the three stacks below while its round lasts
  int64_t column_pitch_;
  int64_t upstream_pitch_;
  DenseTensor input_;
  TapMatrices<Real> weight_;
  TapMatrices<Real> grad_weight_;
  Accumulator grad_input_;
  Accumulator grad_bias_;
  ScratchTensor upstream_;      // [slots, pixels, O]
  ScratchTensor columns_;       // [slots, taps, pixels, C]
  ScratchTensor grad_columns_;  // the same
  SampleLists<Real> readers_;
  SampleLists<Real> writers_;
  PerWorker<Real> slopes_;
};

}  // namespace

void deform_conv2d_backward_cpu(Context& context, const DeformConvProblem& problem, const TensorView& grad_output,
                                const DeformConvGradients& gradients) {
  if (grad_output.numel() == 0) {
    for (const TensorView* gradient :
         {&gradients.input, &gradients.offset, &gradients.weight, &gradients.bias, &gradients.mask}) {
      clear_tensor(context, *gradient);
    }
    return;
  }
  const Layout layout = grad_output.is_dense(Layout::kChannelsLast) ? Layout::kChannelsLast : Layout::kContiguous;
  const DenseTensor upstream(context, grad_output, grad_output.dtype, layout);
  dispatch_real(grad_output.dtype,
                [&]<class Real>() { BackwardPass<Real>(context, problem, upstream.view(), gradients).run(); });
  // The pass multiplies its empty sums by the mask, which may be NaN.
  if (problem.sizes.num_channels == 0) clear_tensor(context, gradients.offset);
}

}  // namespace driveops::DRIVEOPS_ISA
