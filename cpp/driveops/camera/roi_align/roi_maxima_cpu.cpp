#include "driveops/camera/bin_maxima/bin_maxima.h"
#include "driveops/camera/roi_align/kernels.h"

namespace driveops::DRIVEOPS_ISA {

void roi_maxima_cpu(Context& context, const BinMaxima& problem, const RoiBins& bins) {
  find_maxima(context, problem, bins.usual_samples(), finder_of(bins));
}

void roi_maxima_backward_cpu(Context& context, const BinMaxima& problem, const RoiBins& bins) {
  spread_to_winners(context, problem, finder_of(bins));
}

}  // namespace driveops::DRIVEOPS_ISA
