// Reads a LiDAR sweep from a file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

// Rows of float32 that start with x, y and z: 4 columns in KITTI, 5 in nuScenes.
inline std::vector<float> read_sweep(const std::string& path, int64_t num_columns) {
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(path));
  if (num_columns < 3 || bytes % (num_columns * 4) != 0) {
    throw std::runtime_error(path + " does not hold whole points of " + std::to_string(num_columns) + " columns");
  }
  std::vector<float> values(bytes / 4);
  if (!std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(values.data()), bytes)) {
    throw std::runtime_error("cannot read " + path);
  }
  return values;
}
