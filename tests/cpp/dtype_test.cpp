#include "driveops/core/dtype.h"

#include <cmath>

#include "driveops/camera/bev_pool/bev_pool.h"
#include "driveops/camera/deformable_aggregation/deformable_aggregation.h"
#include "driveops/core/conversions.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

struct HalfFormat {
  DType dtype;
  int fraction_bits;
  int bias;

  [[nodiscard]] int infinity_bits() const { return ((2 * bias) + 1) << fraction_bits; }

  // As if the largest exponent were an ordinary one.
  [[nodiscard]] double magnitude(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits % (1 << fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias - fraction_bits)
                         : std::ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
  }

  [[nodiscard]] double value(int bits) const {
    if (bits >= 0x8000) return -value(bits - 0x8000);
    if (bits > infinity_bits()) return kNan;
    return bits == infinity_bits() ? kInfinity : magnitude(bits);
  }
};

constexpr HalfFormat kFormats[] = {{DType::kFloat16, 10, 15}, {DType::kBFloat16, 7, 127}};

TEST(every_half_value_widens_and_narrows_exactly) {
  for (const HalfFormat& format : kFormats) {
    Array values(format.dtype, {1, 65536});
    for (int bits = 0; bits < 65536; ++bits) values.values[bits] = format.value(bits);
    const Tensor narrowed(values);
    for (int bits = 0; bits < 65536; ++bits) {
      EXPECT(std::isnan(values.values[bits]) || narrowed.as<uint16_t>()[bits] == static_cast<uint16_t>(bits));
      narrowed.as<uint16_t>()[bits] = bits;
    }
    expect_equal("widened", Array(narrowed), values);

    // Pooling a single row takes it through the vector conversions.
    TestContext context;
    const Array pooled(bev_pool(context, narrowed, Tensor(Array(DType::kInt32, {1, 4})), {1, 1, 1, 1}));
    expect_equal("pooled", Array(pooled.dtype, values.sizes, pooled.values), values);
  }
}

// Rounds float32 values [A, C] in vectors, as the weights of a single pixel of ones.
Array narrowed_by_kernel(DType dtype, const Array& values) {
  const int64_t anchors = values.sizes[0];
  const int64_t channels = values.sizes[1];
  const Tensor ones(Array(dtype, {1, 1, channels}, std::vector(channels, 1.0)));
  const Tensor shapes(Array(DType::kInt32, {1, 1, 2}, {1, 1}));
  const Tensor starts(Array(DType::kInt32, {1, 1}));
  const Tensor centres(Array(DType::kFloat32, {1, anchors, 1, 1, 2}, std::vector(2 * anchors, 0.5)));
  const Tensor weights(Array(DType::kFloat32, {1, anchors, 1, 1, 1, channels}, values.values));
  TestContext context;
  const Array output(deformable_aggregation(context, {ones, shapes, starts, centres, weights}));
  return {output.dtype, values.sizes, output.values};
}

TEST(half_rounds_to_nearest_with_ties_to_even) {
  for (const HalfFormat& format : kFormats) {
    Array values(DType::kFloat32, {format.infinity_bits() * 6 / 64, 64});
    Array expected(format.dtype, values.sizes);
    size_t next = 0;
    const auto add_both_signs = [&](float value, int bits) {
      for (const int sign : {1, -1}) {
        values.values[next] = sign * value;
        expected.values[next++] = sign * format.value(bits);
      }
    };
    for (int bits = 0; bits < format.infinity_bits(); ++bits) {
      const auto midpoint = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      add_both_signs(std::nextafter(midpoint, 0.0F), bits);
      add_both_signs(midpoint, bits + (bits % 2));
      add_both_signs(std::nextafter(midpoint, HUGE_VALF), bits + 1);
    }
    expect_equal("scalar", Array(Tensor(Array(format.dtype, values.sizes, values.values))), expected);
    expect_equal("vector", narrowed_by_kernel(format.dtype, values), expected);
  }
}

// Rounding would carry out of the fraction of one of these, and cutting would leave the other an infinity.
TEST(nan_narrows_to_nan_whatever_its_payload) {
  for (const uint32_t bits : {0x7fffffffU, 0x7f800001U}) {
    EXPECT(std::isnan(widen(narrow<Float16>(std::bit_cast<float>(bits)))));
    EXPECT(std::isnan(widen(narrow<BFloat16>(std::bit_cast<float>(bits)))));
  }
}

}  // namespace
}  // namespace driveops::testing
