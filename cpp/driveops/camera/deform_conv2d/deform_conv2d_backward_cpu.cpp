// The gradients of deformable convolution, by tiled im2col, GEMM and col2im. It goes through the tiles in rounds of a
// few for each worker. First a task owns some taps of a tile: it makes their columns and the columns' gradient, and
// finishes the gradients of offset and mask. Then tasks own channels of the other gradients, and add the round's tiles
// in their order.
#include <cstring>

#include "driveops/camera/deform_conv2d/im2col.h"
#include "driveops/camera/deform_conv2d/tile_gemm.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// Two for each worker, but however many those are, no more than a quarter of a large im2col matrix.
int64_t tiles_per_round(int64_t num_tiles, int64_t num_workers) {
  return std::min({num_tiles, 2 * num_workers, std::max<int64_t>(num_tiles / 4, 4)});
}

template <class Real, class Sampling>
class BackwardPass {
 public:
  // The result is not empty.
  BackwardPass(Context& context, const DeformConvProblem& problem, const TensorView& grad_output,
               const DeformConvGradients& gradients)
      : sizes_(problem.sizes),
        grad_output_(context, grad_output),
        gradients_(gradients),
        needs_input_(gradients.input.numel() > 0),
        needs_weight_(gradients.weight.numel() > 0),
        needs_taps_(TapGradients(sizes_, gradients).are_needed()),
        needs_grad_columns_(needs_input_ || needs_taps_),
        tiles_(problem),
        workers_(tiles_.workers(context)),
        rounds_{tiles_.count(), tiles_per_round(tiles_.count(), workers_.count())},
        sampling_(context, problem, tiles_),
        im2col_(sampling_, workers_, gradients),
        col2im_(sampling_, workers_, gradients.input),
        gemm_(problem, tiles_),
        sampled_(tiles_.layout(sizes_.num_channels, Sampling::kByChannel)),
        to_gemm_(workers_, sampled_, gemm_.columns()),
        to_sampling_(workers_, gemm_.columns(), sampled_),
        weight_(context, sizes_, TapMatrices<Real>::Columns::kChannels, needs_grad_columns_),
        grad_weight_(context, sizes_, TapMatrices<Real>::Columns::kOutputs, needs_weight_),
        grad_bias_(context, gradients.bias, Layout::kContiguous, kDTypeOf<Real>),
        unpacked_(workers_, gemm_.packs() ? gemm_.columns().size : 0),
        upstream_(context, kDTypeOf<Real>, {rounds_.step, gemm_.packs() ? 2 : 1, gemm_.outputs().size}),
        columns_(context, kDTypeOf<Real>, column_sizes(needs_weight_, gemm_.columns())),
        grad_columns_(context, kDTypeOf<Real>, column_sizes(needs_grad_columns_, sampled_)) {
    if (needs_grad_columns_) {
      weight_.read(context, problem.weight);
      gemm_.pack_weight(workers_, weight_);
    }
    clear_tensor(context, upstream_.view());                                // the GEMMs read its padding
    if (Sampling::kByChannel) clear_tensor(context, grad_columns_.view());  // and planes this one's
  }

  void run() const {
    // Each cut of the input's channels lists the samples again.
    const Partition input_channels =
        workers_.split(needs_input_ ? sizes_.head_channels() : 0, 4 * sizes_.num_offset_groups, 16);
    const Partition weight_channels =
        workers_.split(needs_weight_ ? sizes_.num_channels : 0, sizes_.num_taps(), kGemmRows);
    const int64_t input_tasks = sizes_.num_offset_groups * input_channels.count();
    const int64_t weight_tasks = sizes_.num_taps() * weight_channels.count();
    for (int64_t index = 0; index < rounds_.count(); ++index) {
      const Range round = rounds_[index];
      // The taps of a tile read the same input, so they stay together while there are enough tiles.
      const bool splits = workers_.count() > 1 && round.size() < 2 * workers_.count();
      const Partition taps =
          splits ? workers_.split(sizes_.num_taps(), round.size()) : Partition{sizes_.num_taps(), sizes_.num_taps()};
      if (splits)
        workers_.run(round.size(), [&](int64_t slot, int) { read_upstream(tiles_[round.begin + slot], slot); });
      workers_.run(round.size() * taps.count(), [&](int64_t task, int worker) {
        const int64_t slot = task / taps.count();
        if (!splits) read_upstream(tiles_[round.begin + slot], slot);
        make_columns(tiles_[round.begin + slot], slot, taps[task % taps.count()], worker);
      });
      workers_.run(input_tasks + weight_tasks + 1, [&](int64_t task, int worker) {
        for (int64_t slot = 0; slot < round.size(); ++slot) {
          const ConvTile tile = tiles_[round.begin + slot];
          if (task < input_tasks) {
            add_to_input(tile, slot, task / input_channels.count(), input_channels[task % input_channels.count()],
                         worker);
          } else if (const int64_t own = task - input_tasks; own < weight_tasks) {
            const int64_t tap = own / weight_channels.count();
            gemm_.add_to_weight(grad_weight_, tap, weight_channels[own % weight_channels.count()],
                                matrix_of(columns_, slot, tap), matrix_of(upstream_, slot), tile.pixels.size());
          } else if (gradients_.bias.numel() > 0) {
            gemm_.add_to_bias(grad_bias_.view().as<Real>(), matrix_of(upstream_, slot), tile.pixels.size());
          }
        }
      });
    }
    col2im_.finish();
    grad_bias_.finish();
    if (needs_weight_) grad_weight_.write(workers_.context(), gradients_.weight);
  }

 private:
  [[nodiscard]] Dims column_sizes(bool needed, const TileLayout& layout) const {
    return {needed ? rounds_.step : 0, sizes_.num_taps(), layout.size};
  }

  static Real* matrix_of(const ScratchTensor& stack, int64_t slot, int64_t tap = 0) {
    return stack.view().as<Real>() + (slot * stack.view().strides[0]) + (tap * stack.view().strides[1]);
  }

  [[nodiscard]] Real* upstream_for_columns(int64_t slot) const {
    return matrix_of(upstream_, slot, gemm_.packs() ? 1 : 0);
  }

  void read_upstream(const ConvTile& tile, int64_t slot) const {
    const int64_t num_pixels = tile.pixels.size();
    Real* upstream = upstream_for_columns(slot);
    copy_matrix(gemm_.outputs().view(upstream), grad_output_.at(tile), num_pixels, sizes_.num_outputs);
    gemm_.pack_pixels(matrix_of(upstream_, slot), upstream, gemm_.outputs(), num_pixels);
    gemm_.pack_channels(upstream, gemm_.outputs(), num_pixels);
  }

  void make_columns(const ConvTile& tile, int64_t slot, Range taps, int worker) const {
    const int64_t num_pixels = tile.pixels.size();
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      if (needs_grad_columns_) {
        to_sampling_.fill(matrix_of(grad_columns_, slot, tap), num_pixels, worker, [&](Real* gradient) {
          std::memset(gradient, 0, gemm_.columns().size * sizeof(Real));
          gemm_.add_to_columns(gradient, upstream_for_columns(slot), weight_, tap, num_pixels);
        });
      }
      const auto read = [&](Real* columns) {
        im2col_.read(tile, tap, worker, columns, needs_taps_ ? matrix_of(grad_columns_, slot, tap) : nullptr);
      };
      if (needs_weight_) {
        Real* columns = gemm_.packs() ? unpacked_[worker] : matrix_of(columns_, slot, tap);
        to_gemm_.fill(columns, num_pixels, worker, read);
        gemm_.pack_pixels(matrix_of(columns_, slot, tap), columns, gemm_.columns(), num_pixels);
      } else if (needs_taps_) {
        read(nullptr);
      }
    }
  }

  // `channels` count within the offset group.
  void add_to_input(const ConvTile& tile, int64_t slot, int64_t offset_group, Range channels, int worker) const {
    for (int64_t tap = 0; tap < sizes_.num_taps(); ++tap)
      col2im_.add(tile, tap, worker, offset_group, channels, matrix_of(grad_columns_, slot, tap));
  }

  ConvSizes sizes_;
  TiledTensor grad_output_;
  DeformConvGradients gradients_;
  bool needs_input_;
  bool needs_weight_;
  bool needs_taps_;  // offset or mask
  bool needs_grad_columns_;
  ConvTiles tiles_;
  Workers workers_;
  Partition rounds_;  // of the tiles. One has a slot in each of the three stacks below while its round lasts
  Sampling sampling_;
  typename Sampling::Im2col im2col_;
  typename Sampling::Col2im col2im_;
  TileGemm<Real> gemm_;
  TileLayout sampled_;
  TileTransposer<Real> to_gemm_;
  TileTransposer<Real> to_sampling_;
  TapMatrices<Real> weight_;
  TapMatrices<Real> grad_weight_;
  Accumulator grad_bias_;
  PerWorker<Real> unpacked_;    // one tap's columns
  ScratchTensor upstream_;      // [slots, 1, tile], or packed along pixels and along channels: [slots, 2, tile]
  ScratchTensor columns_;       // [slots, taps, tile], in the GEMMs' layout
  ScratchTensor grad_columns_;  // the same, in the sampling's layout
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
  dispatch_sampling(problem.sizes, grad_output.dtype, [&]<class Real, class Sampling>() {
    BackwardPass<Real, Sampling>(context, problem, grad_output, gradients).run();
  });
  // The pass multiplies its empty sums by the mask, which may be NaN.
  if (problem.sizes.num_channels == 0) clear_tensor(context, gradients.offset);
}

}  // namespace driveops::DRIVEOPS_ISA
