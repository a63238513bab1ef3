// CudaContext against the CPU, on the emulator or on a GPU.
#include <cuda_runtime_api.h>
#include <driveops/driveops.h>

#include <string_view>

#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"

namespace driveops::testing {
namespace {

cudaStream_t stream() {
  static cudaStream_t created = nullptr;
  if (created == nullptr) EXPECT(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking) == cudaSuccess);
  return created;
}

// With the same strides.
TensorView copied(Context& target, const TensorView& tensor) {
  const int64_t count = storage_elements(tensor.sizes, tensor.strides);
  void* data = target.allocate_output(tensor.dtype, {count}, {1});
  EXPECT(cudaMemcpyAsync(data, tensor.data, count * dtype_bytes(tensor.dtype), cudaMemcpyDefault, stream()) ==
         cudaSuccess);
  EXPECT(cudaStreamSynchronize(stream()) == cudaSuccess);
  return {data, tensor.dtype, tensor.sizes, tensor.strides};
}

Array on_host(const TensorView& tensor) {
  CpuContext cpu(1);
  return Array(copied(cpu, tensor));
}

std::span<std::byte> bytes_on(Context& device, int64_t count) {
  return {static_cast<std::byte*>(device.allocate_output(DType::kUInt8, {count}, {1})), static_cast<size_t>(count)};
}

// Two groups, each with more than a tile of outputs, of pixels and of terms.
struct Convolution {
  Convolution(Random& random, DType dtype)
      : input(random.array(dtype, {1, 4, 9, 10})),
        offset(random.coordinates(dtype, {1, 18, 9, 10}, -2, 2, dtype)),
        weight(random.array(dtype, {134, 2, 3, 3})) {}

  [[nodiscard]] DeformConvInputs on(Context& device) const {
    return {copied(device, input), copied(device, offset), copied(device, weight), {}, {}, {1, 1}, {1, 1}};
  }

  Tensor input, offset, weight;
};

TEST(products_are_those_of_three_loops) {
  for_each_seed(16, [](Random& random) {
    const DType dtype = random.floating_type();
    const int64_t count = random.integer(1, 2);
    const auto rows = random.pick<int64_t>({1, 17, 64, 65});
    const auto columns = random.pick<int64_t>({1, 63, 130});
    const auto depth = random.pick<int64_t>({1, 16, 35});
    const Array left = random.array(dtype, {count, rows, depth});
    const Array right = random.array(dtype, {count, depth, columns});
    Array expected(dtype == DType::kFloat64 ? dtype : DType::kFloat32, {count, rows, columns});
    for (int64_t row = 0; row < count * rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        for (int64_t term = 0; term < depth; ++term) {
          expected.values[(row * columns) + column] +=
              left.values[(row * depth) + term] * right[{row / rows, term, column}];
        }
      }
    }
    CudaContext gpu(stream());
    const TensorView result =
        view_of(gpu.allocate_output(expected.dtype, expected.sizes, dense_strides(expected.sizes)), expected.dtype,
                expected.sizes);
    gpu.multiply_matrices(result, copied(gpu, random.with_any_strides(left)),
                          copied(gpu, random.with_any_strides(right)));
    expect_close("product", on_host(result), expected, dtype);
  });
}

TEST(deform_conv2d_is_that_of_the_cpu) {
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    Random random(0);
    const Convolution convolution(random, dtype);
    CpuContext cpu(1);
    CudaContext gpu(stream());
    Array expected(deform_conv2d(cpu, convolution.on(cpu)));
    Array actual = on_host(deform_conv2d(gpu, convolution.on(gpu)));
    if (dtype == DType::kFloat16) {  // both sides are rounded, and may be neighbours
      actual.dtype = expected.dtype = DType::kBFloat16;
    }
    expect_close("output", actual, expected, dtype);
  }
}

TEST(a_plan_suffices_and_smaller_buffers_are_refused) {
  Random random(0);
  CudaContext gpu(stream());
  const DeformConvInputs inputs = Convolution(random, DType::kFloat32).on(gpu);
  Planner planner(gpu);
  deform_conv2d(planner, inputs);
  const auto run = [&](int64_t scratch_bytes, int64_t result_bytes) {
    BufferContext context(gpu, bytes_on(gpu, scratch_bytes), bytes_on(gpu, result_bytes));
    return on_host(deform_conv2d(context, inputs));
  };
  expect_equal("output", run(planner.scratch_bytes(), planner.result_bytes()), on_host(deform_conv2d(gpu, inputs)));
  expect_refusal("scratch must be as large as a Planner says", [&] { run(64, planner.result_bytes()); });
  expect_refusal("results must be as large as a Planner says", [&] { run(planner.scratch_bytes(), 64); });
}

TEST(the_product_can_be_replaced) {
  struct Counting : CudaContext {
    using CudaContext::CudaContext;
    void multiply_matrices(const TensorView& result, const TensorView& left, const TensorView& right) override {
      ++count;
      CudaContext::multiply_matrices(result, left, right);
    }
    int count = 0;
  } gpu(stream());
  Random random(0);
  deform_conv2d(gpu, Convolution(random, DType::kFloat32).on(gpu));
  EXPECT(gpu.count > 0);
}

TEST(deterministic_sums_repeat) {
  Random random(0);
  CudaContext gpu(stream(), true);
  const TensorView feats = copied(gpu, Tensor(random.array(DType::kFloat32, {2000, 4})));
  const TensorView coords = copied(gpu, Tensor(Array(DType::kInt32, {2000, 4})));
  const auto pool = [&] { return on_host(bev_pool(gpu, feats, coords, {1, 1, 2, 2})); };
  expect_equal("output", pool(), pool());
}

TEST(too_little_memory_is_an_error_that_leaves_the_context_usable) {
  CudaContext gpu(stream());
  const TensorView feats = copied(gpu, Tensor(Array(DType::kFloat32, {1, 1}, {3})));
  const TensorView coords = copied(gpu, Tensor(Array(DType::kInt32, {1, 4})));
  try {
    bev_pool(gpu, feats, coords, {1024, 1024, 1024, 1024});
    fail("expected an error");
  } catch (const OutOfMemory& error) {
    EXPECT(std::string_view(error.what()).ends_with("out of memory on the GPU, asking for 4398046511104 bytes"));
  }
  EXPECT(on_host(bev_pool(gpu, feats, coords, {1, 1, 1, 1})).values[0] == 3);
  gpu.release_results();  // and again at its end
}

}  // namespace
}  // namespace driveops::testing
