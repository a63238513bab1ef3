#include "driveops/camera/bin_maxima/bin_maxima.h"
#include "driveops/camera/border_align/kernels.h"

namespace driveops::DRIVEOPS_ISA {

void border_align_cpu(Context& context, const BinMaxima& problem, const BoxEdges& edges) {
  find_maxima(context, problem, edges.pool_size + 1, finder_of(edges));
}

void border_align_backward_cpu(Context& context, const BinMaxima& problem, const BoxEdges& edges) {
  spread_to_winners(context, problem, finder_of(edges));
}

}  // namespace driveops::DRIVEOPS_ISA
