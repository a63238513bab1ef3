#include "driveops/core/dtype.h"

#include <array>
#include <cstddef>

namespace driveops {
namespace {

struct Description {
  const char* name;
  int64_t bytes;
};

// In the order of DType.
constexpr std::array<Description, 11> kDescriptions{{
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"int8", 1},
    {"int16", 2},
    {"bool", 1},
    {"another dtype", 0},
}};

}  // namespace

const char* dtype_name(DType dtype) { return kDescriptions.at(static_cast<size_t>(dtype)).name; }

int64_t dtype_bytes(DType dtype) { return kDescriptions.at(static_cast<size_t>(dtype)).bytes; }

}  // namespace driveops
