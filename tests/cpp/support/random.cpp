#include "support/random.h"

#include <cmath>
#include <exception>

#include "support/harness.h"

namespace driveops::testing {

// SplitMix64.
double Random::real(double low, double high) {
  uint64_t bits = state_ += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  bits ^= bits >> 31;
  return low + ((high - low) * static_cast<double>(bits >> 11) * 0x1p-53);
}

int64_t Random::integer(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(real(0, static_cast<double>(high - low + 1)));
}

int64_t Random::size(int64_t max_size) { return one_in(30) ? 0 : integer(1, max_size); }

int64_t Random::channels() { return pick({0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 35}); }

DType Random::floating_type() { return pick({DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}); }

DType Random::index_type() { return pick({DType::kInt32, DType::kInt64}); }

Layout Random::layout() { return pick({Layout::kContiguous, Layout::kChannelsLast}); }

double Random::hostile_value() {
  const double magnitude = pick({kNan, kInfinity, 0x1p31, 0x1p63, 1e30, 3e38, 1e300, 1.7e308});
  return one_in(2) ? magnitude : -magnitude;
}

Array Random::array(DType dtype, const Dims& sizes) {
  Array result(dtype, sizes);
  for (double& value : result.values) value = rounded(dtype, real(-1, 1));
  return result;
}

Array Random::coordinates(DType dtype, const Dims& sizes, double low, double high, DType features) {
  Array result(dtype, sizes);
  for (double& value : result.values) {
    const double steps = pick({4.0, 512.0, features == DType::kFloat64 ? 0x1p52 : 4096.0});
    value = rounded(dtype, std::round(real(low, high) * steps) / steps);
  }
  return result;
}

Tensor Random::with_any_strides(const Array& array) {
  using enum Strides;
  return Tensor(array, pick({kContiguous, kContiguous, kChannelsLast, kChannelsLast, kReversed, kCropped, kGapped}));
}

Tensor Random::gradient(DType dtype, const Dims& sizes) {
  const Array values = array(dtype, sizes);
  return one_in(8) ? Tensor(values, Strides::kExpanded) : with_any_strides(values);
}

void for_each_seed(int count, FunctionRef<void(Random&)> trial) {
  for (int seed = 0; seed < count; ++seed) {
    Random random(seed);
    try {
      trial(random);
    } catch (const std::exception& error) {
      fail("seed " + std::to_string(seed) + ": " + error.what());
    }
  }
}

}  // namespace driveops::testing
