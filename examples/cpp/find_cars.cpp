// Voxelizes a LiDAR sweep, proposes a car on each tall pillar, and keeps the best by rotated NMS.
// The proposals stand in for a network's.
#include <driveops/driveops.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "sweep.h"

namespace {

constexpr int64_t kMaxPoints = 32;

void find_cars(const std::vector<float>& sweep, int64_t num_columns) {
  driveops::CpuContext context;  // owns the threads and the results
  const auto points = driveops::view_of(sweep.data(), {std::ssize(sweep) / num_columns, num_columns});
  const driveops::VoxelInputs sweep_in_grid{.clouds = {points, std::nullopt},
                                            .voxel_size = {0.5, 0.5, 4},  // metres
                                            .point_range = {-50, -50, -3, 50, 50, 1}};
  const driveops::Voxels pillars = driveops::voxelize(context, sweep_in_grid, kMaxPoints, {});

  std::vector<float> boxes;
  std::vector<float> scores;
  for (int64_t pillar = 0; pillar < pillars.voxels.sizes[0]; ++pillar) {
    const float* first = pillars.voxels.as<float>() + (pillar * kMaxPoints * num_columns);
    const int32_t count = pillars.num_points.as<int32_t>()[pillar];
    float low = first[2];
    float high = first[2];
    for (int32_t point = 1; point < count; ++point) {
      low = std::min(low, first[(point * num_columns) + 2]);
      high = std::max(high, first[(point * num_columns) + 2]);
    }
    if (high - low < 0.5F) continue;
    boxes.insert(boxes.end(), {first[0], first[1], 4.5F, 1.75F, std::atan2(first[1], first[0])});
    scores.push_back(static_cast<float>(count));
  }

  const int64_t num_boxes = std::ssize(scores);
  const auto kept = driveops::nms(context, driveops::view_of(boxes.data(), {num_boxes, 5}),
                                  driveops::view_of(scores.data(), {num_boxes}), std::nullopt, {.iou_threshold = 0.1});
  std::cout << pillars.voxels.sizes[0] << " pillars, " << num_boxes << " proposals\n";
  for (int64_t rank = 0; rank < kept.numel() && kept.as<int64_t>()[rank] >= 0; ++rank) {
    const float* box = &boxes[5 * kept.as<int64_t>()[rank]];
    std::cout << "car at " << box[0] << " " << box[1] << "\n";
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: find_cars SWEEP.bin COLUMNS");
  const int64_t num_columns = std::stoi(argv[2]);
  find_cars(read_sweep(argv[1], num_columns), num_columns);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
