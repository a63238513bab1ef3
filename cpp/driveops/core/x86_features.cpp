#include "driveops/core/x86_features.h"

#include <cstdint>

namespace driveops {
namespace {

#ifdef __x86_64__
// Assembly, since clang-cl links no library for __builtin_cpu_supports, and its <cpuid.h> clashes with Microsoft's.
struct Registers {
  uint32_t eax, ebx, ecx, edx;
};

Registers cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  Registers out{};
  asm volatile("cpuid" : "=a"(out.eax), "=b"(out.ebx), "=c"(out.ecx), "=d"(out.edx) : "a"(leaf), "c"(subleaf));
  return out;
}

// XCR0: the kinds of register that the system saves when it switches threads. It faults without OSXSAVE.
uint32_t saved_state() {
  Registers out{};  // NOLINT(misc-const-correctness): the asm writes it
  asm volatile("xgetbv" : "=a"(out.eax), "=d"(out.edx) : "c"(0));
  return out.eax;
}

template <int... kBits>
bool has_bits(uint32_t word) {
  return ((((word >> kBits) & 1) != 0) && ...);
}

X86Features detect() {
  constexpr uint32_t kAuth = 0x68747541;  // of "AuthenticAMD"
  const Registers vendor = cpuid(0);
  X86Features features{.is_amd = vendor.ebx == kAuth};
  if (vendor.eax < 7 || !has_bits<12, 27, 28, 29>(cpuid(1).ecx)) return features;  // FMA, OSXSAVE, AVX and F16C
  const Registers extended = cpuid(7);
  const uint32_t state = saved_state();
  features.avx2 = has_bits<1, 2>(state) && has_bits<5>(extended.ebx);
  features.avx512 = features.avx2 && has_bits<5, 6, 7>(state) && has_bits<16, 17, 30, 31>(extended.ebx);
  features.avx512_bf16 = features.avx512 && extended.eax >= 1 && has_bits<5>(cpuid(7, 1).eax);
  return features;
}
#else
X86Features detect() { return {}; }
#endif

}  // namespace

const X86Features& x86_features() {
  static const X86Features features = detect();  // a virtual machine traps each cpuid
  return features;
}

}  // namespace driveops
