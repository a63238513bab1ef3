#include <array>
#include <string>

#include "driveops/core/cuda/tuning.cuh"
#include "driveops/core/cuda_library.h"

namespace driveops::gpu {

#ifdef DRIVEOPS_TUNING

namespace {

constinit auto values = [] {
  std::array<int64_t, std::size(kTunables)> defaults{};
  for (size_t row = 0; row < defaults.size(); ++row) defaults[row] = kTunables[row].value;
  return defaults;
}();

}  // namespace

int64_t tuned(TunableIndex index) { return values[index.row]; }

// A line for each row, with its fields between commas.
DRIVEOPS_CUDA_LAUNCHER const char* tuning_table_cuda() {
  static const std::string table = [] {
    std::string text;
    for (const Tunable& row : kTunables) {
      text.append(row.name).append(",").append(std::to_string(row.value)).append(",");
      text.append(row.alternatives).append(",").append(row.workloads).append("\n");
    }
    return text;
  }();
  return table.c_str();
}

// While no operator runs.
DRIVEOPS_CUDA_LAUNCHER void set_tuned_cuda(size_t row, int64_t value) { values.at(row) = value; }

#else

int64_t tuned(TunableIndex index) { return kTunables[index.row].value; }

#endif

}  // namespace driveops::gpu
