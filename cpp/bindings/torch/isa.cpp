// The choice of instruction set, as C functions for ctypes: it concerns no tensor, so it is no operator.
#include "driveops/core/isa.h"

#include <stdexcept>

#include "driveops/core/platform.h"

extern "C" {

// The name of the index-th set that this processor runs, slowest first, or null past the last.
DRIVEOPS_EXPORT const char* driveops_supported_isa(size_t index) {
  const auto isas = driveops::supported_isas();
  return index < isas.size() ? driveops::isa_name(isas[index]) : nullptr;
}

// Switches to the named set unless the name is null. Returns the active one's name, or null if the name
// or DRIVEOPS_ISA is not that of a supported set.
DRIVEOPS_EXPORT const char* driveops_select_isa(const char* name) {
  try {
    if (name != nullptr) driveops::set_active_isa(name);
    return driveops::isa_name(driveops::active_isa());
  } catch (const std::invalid_argument&) {
    return nullptr;
  }
}
}
