// Plans a sparse LiDAR encoder once, and then runs frame after frame with no allocation, on the CPU or on CUDA.
// The frames are parts of one sweep, and the weights stand in for trained ones.
#include <driveops/driveops.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "sweep.h"

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
#endif

namespace {

using driveops::Context;
using driveops::DType;
using driveops::TensorView;

constexpr int64_t kChannels = 16;

// To the device or from it. On CUDA it is done after `wait`.
void copy([[maybe_unused]] const Context& device, void* target, const void* source, int64_t bytes) {
#ifdef WITH_CUDA
  if (const auto* cuda = device.cuda())
    return check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(cuda->stream)));
#endif
  if (bytes > 0) std::memcpy(target, source, bytes);
}

void wait([[maybe_unused]] const Context& device) {
#ifdef WITH_CUDA
  if (const auto* cuda = device.cuda()) check(cudaStreamSynchronize(static_cast<cudaStream_t>(cuda->stream)));
#endif
}

// It lives as long as the device. Any memory of that device on a 64-byte boundary would do.
std::span<std::byte> allocate(Context& device, int64_t bytes) {
  return {static_cast<std::byte*>(device.allocate_output(DType::kUInt8, {bytes}, {1})), static_cast<size_t>(bytes)};
}

TensorView made_up(Context& device, const driveops::Dims& sizes, double mean, double spread) {
  std::vector<float> values(sizes.product());
  for (size_t index = 0; index < values.size(); ++index) values[index] = mean + (spread * std::sin(index * index));
  void* data = allocate(device, 4 * sizes.product()).data();
  copy(device, data, values.data(), 4 * sizes.product());
  wait(device);
  return driveops::view_of(data, DType::kFloat32, sizes);
}

// A 3 x 3 x 3 convolution, a batch norm as a scale and a bias, an optional residual sum and a ReLU, in one call.
struct Layer {
  Layer(Context& device, int64_t num_inputs)
      : weight(made_up(device, {kChannels, 27, num_inputs}, 0, 0.2)),
        scale(made_up(device, {kChannels}, 1, 0.5)),
        bias(made_up(device, {kChannels}, 0, 0.5)) {}

  TensorView operator()(Context& context, const TensorView& features, const TensorView& rules,
                        const std::optional<TensorView>& residual = std::nullopt) const {
    return sparse_conv(context, {.features = features,
                                 .rules = rules,
                                 .weight = weight,
                                 .bias = bias,
                                 .scale = scale,
                                 .residual = residual,
                                 .relu = true});
  }

  TensorView weight, scale, bias;
};

struct Encoder {
  // With `padded` and a capacity no size follows the data, so CUDA never waits. Padding has coords of -1.
  std::array<TensorView, 3> operator()(Context& context, const TensorView& points) {
    grid.clouds.points = points;
    const auto voxels = voxelize_dynamic(context, grid, {.padded = true});
    const auto means =
        voxel_reduce(context, points, voxels.indices, voxels.coords.sizes[0], driveops::Reduction::kMean);
    const driveops::Sites sites{.coords = voxels.coords, .spatial_shape = {16, 400, 400}, .padded = true};
    const TensorView rules = submanifold_rules(context, sites, {3, 3, 3}, {1, 1, 1});  // for three layers
    const TensorView skip = stem(context, means.features, rules);
    const TensorView block = second(context, first(context, skip, rules), rules, skip);
    const auto coarse = strided_rules(context, sites, {{3, 3, 3}, {2, 2, 2}, {1, 1, 1}, {1, 1, 1}}, capacity);
    return {down(context, block, coarse.rules), coarse.coords, coarse.rules};
  }

  Layer stem, first, second, down;
  int64_t capacity;  // the most sites after the strided layer
  driveops::VoxelInputs grid{{}, {0.25, 0.25, 0.25}, {-50, -50, -3, 50, 50, 1}};  // its vectors are made only once
};

void run(Context& device, const std::vector<float>& sweep, int64_t num_columns, int64_t num_frames, int64_t capacity) {
  const int64_t max_points = std::ssize(sweep) / num_columns;
  Encoder encode{{device, num_columns}, {device, kChannels}, {device, kChannels}, {device, kChannels}, capacity};

  // The plan for the most points holds for any frame with fewer.
  driveops::Planner planner(device);
  encode(planner, driveops::placeholder(DType::kFloat32, {max_points, num_columns}));
  driveops::BufferContext context(device, allocate(device, planner.scratch_bytes()),
                                  allocate(device, planner.result_bytes()));
  void* points = allocate(device, 4 * std::ssize(sweep)).data();
  std::vector<std::array<float, kChannels>> host_features(capacity);
  std::vector<std::array<int32_t, 4>> host_coords(capacity);

  for (int64_t frame = 0; frame < num_frames; ++frame) {
    const int64_t num_points = max_points - (frame * 997 % (max_points + 1));
    copy(device, points, sweep.data(), 4 * num_points * num_columns);
    const auto [features, coords, rules] =
        encode(context, driveops::view_of(points, DType::kFloat32, {num_points, num_columns}));
    int32_t first_rule = 0;
    copy(device, &first_rule, rules.data, 4);
    copy(device, host_features.data(), features.data, 4 * features.numel());
    copy(device, host_coords.data(), coords.data, 4 * coords.numel());
    wait(device);
    context.release_results();
    // On the CPU, strided_rules has thrown. CUDA marks the rules instead.
    if (first_rule == driveops::kOverflowRow)
      throw std::runtime_error("the capacity is too small for " + std::to_string(num_points) + " points");

    std::array<double, kChannels> sums{};
    int num_sites = 0;
    for (; num_sites < capacity && host_coords[num_sites][0] >= 0; ++num_sites)
      std::ranges::transform(sums, host_features[num_sites], sums.begin(), std::plus());
    std::printf("%d points, %d sites, sums", static_cast<int>(num_points), num_sites);
    for (const double sum : sums) std::printf(" %g", sum);
    std::printf("\n");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5 && argc != 6)
    throw std::runtime_error("usage: encode_frames cpu|cuda SWEEP.bin COLUMNS CAPACITY [FRAMES]");
  const std::string device = argv[1];
  const int64_t num_columns = std::stoi(argv[3]);
  const int64_t capacity = std::stoi(argv[4]);
  const int64_t num_frames = argc == 6 ? std::stoi(argv[5]) : 1000;
  const std::vector<float> sweep = read_sweep(argv[2], num_columns);
  if (capacity < 1) throw std::runtime_error("the capacity must be at least 1");
  if (device == "cpu") {
    driveops::CpuContext cpu;
    run(cpu, sweep, num_columns, num_frames, capacity);
#ifdef WITH_CUDA
  } else if (device == "cuda") {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    driveops::CudaContext gpu(stream);
    run(gpu, sweep, num_columns, num_frames, capacity);
#endif
  } else {
    throw std::runtime_error("the device must be cpu, or cuda if driveops was built with it, got " + device);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
