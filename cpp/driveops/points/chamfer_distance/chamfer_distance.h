// The Chamfer distance between two batches of clouds, on the search and in the arithmetic of `knn`.
#pragma once

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"
#include "driveops/points/clouds.h"

namespace driveops {

// As many clouds, given in the same way and with the same number of columns. A row that is not finite is padding.
struct ChamferInputs {
  Clouds points;
  Clouds targets;
};

struct ChamferResults {
  TensorView distances;  // [B, 2], or [2] for single clouds, in the type of points
  TensorView argmax;     // [all points + all targets] int64: each row's nearest on the other side, as `knn` gives it
};

// The mean squared distance from a cloud's points to their nearest targets, and from its targets to their nearest
// points. It is 0 for no rows, and infinite if a row has no neighbour.
ChamferResults chamfer_distance(Context& context, const ChamferInputs& inputs);

// Contiguous, each with the sizes and type of its input, or empty if it is not needed.
struct ChamferGradients {
  TensorView points;
  TensorView targets;
};

// A row whose `argmax` is not in its cloud is left out of the mean.
ChamferGradients chamfer_distance_backward(Context& context, const TensorView& grad_output, const ChamferInputs& inputs,
                                           const TensorView& argmax, bool needs_points, bool needs_targets);

}  // namespace driveops
