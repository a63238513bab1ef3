#pragma once

// For functions in headers that kernels include. A CPU kernel is compiled once per instruction set, and the
// linker keeps any one out-of-line copy of an inline function: an AVX2 copy would crash the baseline.
#define DRIVEOPS_HOST_INLINE [[gnu::always_inline]] inline

// The same for a function that CUDA kernels may call too.
#ifdef __CUDACC__
#define DRIVEOPS_INLINE __host__ __device__ __forceinline__
#else
#define DRIVEOPS_INLINE DRIVEOPS_HOST_INLINE
#endif

// After the parameter list of a lambda in a hot loop, so that its captures stay in registers.
#define DRIVEOPS_INLINE_LAMBDA __attribute__((always_inline))

// Before a loop for the compiler to vectorize, in which no iteration reads what another writes.
#ifdef __clang__
#define DRIVEOPS_IVDEP _Pragma("clang loop vectorize(assume_safety)")
#else
#define DRIVEOPS_IVDEP _Pragma("GCC ivdep")
#endif

// Before a loop that both g++ and nvcc compile. The second unrolls a short loop of fixed length unasked.
#ifdef __CUDACC__
#define DRIVEOPS_UNROLL(count)
#else
#define DRIVEOPS_PRAGMA(text) _Pragma(#text)
#define DRIVEOPS_UNROLL(count) DRIVEOPS_PRAGMA(GCC unroll count)
#endif
