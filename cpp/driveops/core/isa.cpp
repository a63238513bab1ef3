#include "driveops/core/isa.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>

#include "driveops/core/checker.h"
#include "driveops/core/x86_features.h"

namespace driveops {
namespace {

// The only set that a local build has beside the baseline. Other builds have all.
#ifdef DRIVEOPS_LOCAL_ISA
namespace sets {
[[maybe_unused]] constexpr Isa avx2 = Isa::kAvx2, avx512 = Isa::kAvx512;
}
constexpr std::optional<Isa> kLocalIsa = sets::DRIVEOPS_LOCAL_ISA;
#else
constexpr std::optional<Isa> kLocalIsa;
#endif

[[maybe_unused]] bool is_built(Isa isa) { return kLocalIsa.value_or(isa) == isa; }

Isa supported_isa_named(std::string_view name) {
  std::string choices;
  for (const Isa isa : supported_isas()) {
    if (name == isa_name(isa)) return isa;
    choices.append(choices.empty() ? "" : ", ").append(isa_name(isa));
  }
  Checker("driveops").fail("DRIVEOPS_ISA", "one that this processor runs (" + choices + ")", name);
}

Isa default_isa() {
  const char* forced = std::getenv("DRIVEOPS_ISA");  // NOLINT(concurrency-mt-unsafe): read once
  if (forced != nullptr && *forced != '\0') return supported_isa_named(forced);
  const Isa fastest = supported_isas().back();
  if (fastest == Isa::kBaseline && kLocalIsa) {
    std::fprintf(stderr,
                 "driveops: the CPU kernels are several times slower here, because they were built for %s, which this "
                 "processor lacks. Reinstall with DRIVEOPS_ALL_ISAS=ON and pip's --no-cache-dir.\n",
                 isa_name(kLocalIsa.value_or(fastest)));
  }
  return fastest;
}

std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa{default_isa()};
  return isa;
}

}  // namespace

const char* isa_name(Isa isa) {
  if (isa == Isa::kAvx512) return "avx512";
  if (isa == Isa::kAvx2) return "avx2";
#ifdef __aarch64__
  return "neon";
#else
  return "baseline";
#endif
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::kBaseline};
#if defined(__x86_64__) && !defined(DRIVEOPS_ONE_ISA)
  if (x86_features().avx2 && is_built(Isa::kAvx2)) isas.push_back(Isa::kAvx2);
  if (x86_features().avx512 && is_built(Isa::kAvx512)) isas.push_back(Isa::kAvx512);
#endif
  return isas;
}

Isa active_isa() { return chosen_isa().load(std::memory_order_relaxed); }

void set_active_isa(std::string_view name) { chosen_isa() = supported_isa_named(name); }

// AMD's Zen 4 and 5 run the instruction as often as an FMA, for twice the products. A GEMM that uses it on Intel's
// Emerald Rapids takes twice as long as in float32.
bool has_fast_bfloat16_products() { return x86_features().is_amd && x86_features().avx512_bf16; }

}  // namespace driveops
