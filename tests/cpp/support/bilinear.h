// Zero-padded bilinear sampling as the tests define it: a tent around each pixel.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace driveops::testing {

struct Neighbour {
  int64_t y;
  int64_t x;
  double share;
  double grad_y;  // of the share, towards higher positions
  double grad_x;
};

inline std::vector<Neighbour> neighbours(double y, double x, int64_t height, int64_t width) {
  std::vector<Neighbour> found;
  if (const bool near = y > -1 && y < height && x > -1 && x < width; !near) return found;
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const double down = y - row, right = x - column;
      if (down < -1 || down >= 1 || right < -1 || right >= 1) continue;
      const double share_y = 1 - std::abs(down), share_x = 1 - std::abs(right);
      found.push_back({row, column, share_y * share_x, down < 0 ? share_x : -share_x, right < 0 ? share_y : -share_y});
    }
  }
  return found;
}

}  // namespace driveops::testing
