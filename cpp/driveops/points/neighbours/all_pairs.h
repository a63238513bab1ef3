// The nearest neighbours in many columns on the CPU, without a BVH.
#pragma once

#include "driveops/points/neighbours/kernels.h"

namespace driveops::DRIVEOPS_ISA {

void find_nearest_of_all_pairs(Context& context, const SearchProblem& problem, const NearestPoints& results);

}  // namespace driveops::DRIVEOPS_ISA
