#pragma once

#include <cstdint>

#include "driveops/core/inline.h"

namespace driveops {

// A key's first probe in a hash table of under 2^32 slots. Cells lie on a lattice, which one multiplication would not
// break up.
DRIVEOPS_INLINE uint64_t first_slot(uint64_t cell, uint64_t num_slots) {
  const uint64_t mixed = cell * 0x9e3779b97f4a7c15ULL;
  return (((mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93ULL) >> 32) * num_slots >> 32;
}

}  // namespace driveops
