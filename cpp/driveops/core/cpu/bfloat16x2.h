// Products of bfloat16 with float32 sums, by AVX512-BF16: a lane adds two products at once, so a GEMM takes half the
// instructions. The products are exact, but subnormal factors and sums count as 0.
// The instructions are inline assembly, so that the templates of float32 kernels serve without a target attribute.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "driveops/core/cpu/simd.h"
#include "driveops/core/cpu/transpose.h"
#include "driveops/core/isa.h"

namespace driveops::DRIVEOPS_ISA {

// Two factors that are adjacent along a GEMM's depth. Only the functions below read or write one, as bytes.
struct BFloat16x2 {
  BFloat16 halves[2];
};

// Whether kernels that sum in Real are compiled for these. They use them only if `has_fast_bfloat16_products()`.
template <class Real>
inline constexpr bool kHasBFloat16x2 = kVectorBytes == 64 && std::is_same_v<Real, float>;

using BFloat16x2Vec = Ints<float>;

DRIVEOPS_INLINE BFloat16x2Vec load(const BFloat16x2* source) {
  BFloat16x2Vec vector;
  std::memcpy(&vector, source, sizeof(vector));
  return vector;
}

DRIVEOPS_INLINE void store(BFloat16x2* target, BFloat16x2Vec vector) { std::memcpy(target, &vector, sizeof(vector)); }

DRIVEOPS_INLINE BFloat16x2Vec broadcast(const BFloat16x2& factors) {
  int32_t bits = 0;
  std::memcpy(&bits, &factors, sizeof(bits));
  return splat<BFloat16x2Vec>(bits);
}

#ifdef __AVX512F__
DRIVEOPS_INLINE Vec<float> multiply_add(BFloat16x2Vec a, BFloat16x2Vec b, Vec<float> sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

// The lanes of `first` and then those of `second`, each rounded to the nearest bfloat16.
DRIVEOPS_INLINE BFloat16x2Vec round_to_bfloat16x2(Vec<float> first, Vec<float> second) {
  BFloat16x2Vec rounded;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(first), "v"(second));
  return rounded;
}

// Joins `size` elements of `upper` with those of `lower`, or with zeros unless `has_lower`. It writes whole vectors.
DRIVEOPS_INLINE void interleave_rows(BFloat16x2* target, const BFloat16* upper, const BFloat16* lower, bool has_lower,
                                     int64_t size) {
  using Halves = VectorOf<int16_t, 32>;
  const auto join = [&](int64_t first, __mmask32 lanes) DRIVEOPS_INLINE_LAMBDA {
    const auto above = reinterpret<Halves>(_mm512_maskz_loadu_epi16(lanes, upper + first));
    const auto below = reinterpret<Halves>(_mm512_maskz_loadu_epi16(has_lower ? lanes : 0, lower + first));
    store(target + first, reinterpret<BFloat16x2Vec>(shuffle<Interleave<0, 32>>(above, below)));
    if (first + 16 < size)
      store(target + first + 16, reinterpret<BFloat16x2Vec>(shuffle<Interleave<1, 32>>(above, below)));
  };
  int64_t first = 0;
  for (; first + 32 <= size; first += 32) join(first, ~__mmask32{0});
  if (first < size) join(first, (__mmask32{1} << (size - first)) - 1);
}
#endif

}  // namespace driveops::DRIVEOPS_ISA
