// Instruction sets. Each *_cpu.cpp is compiled once per set, into the namespace that DRIVEOPS_ISA names,
// and the set to run is chosen when the first operator is called.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace driveops {

// On aarch64 the baseline is NEON, and there is no other.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

const char* isa_name(Isa isa);

// The sets that were built and that this processor runs, slowest first.
std::vector<Isa> supported_isas();

// The set that the environment variable DRIVEOPS_ISA names, or else the fastest supported one.
// Throws std::invalid_argument if the variable names none of the supported ones.
Isa active_isa();

// Overrides that choice for the whole process, with the same error.
void set_active_isa(std::string_view name);

// Whether the processor has AVX512-BF16, and its products are faster than those of float32.
bool has_fast_bfloat16_products();

}  // namespace driveops

// DRIVEOPS_DECLARE_CPU_KERNELS(declarations) repeats declarations for each set.
// DRIVEOPS_CPU_KERNEL(name) is that function for the active one.
#if defined(__x86_64__) && !defined(DRIVEOPS_ONE_ISA)
#define DRIVEOPS_DECLARE_CPU_KERNELS(...) \
  namespace baseline {                    \
  __VA_ARGS__                             \
  }                                       \
  namespace avx2 {                        \
  __VA_ARGS__                             \
  }                                       \
  namespace avx512 {                      \
  __VA_ARGS__                             \
  }
#ifdef DRIVEOPS_LOCAL_ISA  // the only set that is built beside the baseline
#define DRIVEOPS_CPU_KERNEL(name) (active_isa() == Isa::kBaseline ? baseline::name : DRIVEOPS_LOCAL_ISA::name)
#else
#define DRIVEOPS_CPU_KERNEL(name) \
  (active_isa() == Isa::kAvx512 ? avx512::name : active_isa() == Isa::kAvx2 ? avx2::name : baseline::name)
#endif
#else
#define DRIVEOPS_DECLARE_CPU_KERNELS(...) \
  namespace baseline {                    \
  __VA_ARGS__                             \
  }
#define DRIVEOPS_CPU_KERNEL(name) (static_cast<void>(active_isa()), baseline::name)
#endif
