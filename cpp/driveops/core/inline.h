#pragma once

// For functions in headers that kernels include. A kernel is compiled once per instruction set, and the
// linker keeps any one out-of-line copy of an inline function: an AVX2 copy would crash the baseline.
#define DRIVEOPS_INLINE [[gnu::always_inline]] inline

// After the parameter list of a lambda in a hot loop, so that its captures stay in registers.
#define DRIVEOPS_INLINE_LAMBDA __attribute__((always_inline))
