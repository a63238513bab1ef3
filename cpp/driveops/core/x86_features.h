// What the processor has and the operating system has enabled. All are false on another architecture.
#pragma once

namespace driveops {

// The two instruction sets mirror the compiler's flags in cpp/driveops/CMakeLists.txt.
struct X86Features {
  bool avx2 = false;    // with FMA and F16C
  bool avx512 = false;  // those, and F, BW, DQ and VL
  bool avx512_bf16 = false;
  bool is_amd = false;
};

const X86Features& x86_features();

}  // namespace driveops
