// A task clears a band of one class's map, and raises it to each Gaussian while it is in the cache.
#include <cmath>
#include <cstring>

#include "driveops/boxes/draw_heatmaps/kernels.h"
#include "driveops/core/workers.h"

namespace driveops::DRIVEOPS_ISA {
namespace {

// A Gaussian is the product of one along each axis, so a window takes an exponential per row and per column.
// `profile` has room for a row of the map.
template <class T>
void raise_to_peak(const Peak& peak, Range band, int64_t width, double* profile, T* map) {
  const Range rows = peak.window(peak.row, band);
  const Range columns = peak.window(peak.column, {0, width});
  if (rows.size() == 0 || columns.size() == 0) return;
  const double falloff = peak.falloff();
  const auto gaussian = [&](int64_t cell, double center) {
    const double distance = static_cast<double>(cell) - center;
    return std::exp(distance * distance * falloff);
  };
  for (int64_t column = columns.begin; column < columns.end; ++column) profile[column] = gaussian(column, peak.column);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const double factor = gaussian(row, peak.row);
    T* values = map + (row * width);
    for (int64_t column = columns.begin; column < columns.end; ++column)
      values[column] = narrow<T>(maximum(widen(values[column]), static_cast<RealOf<T>>(factor * profile[column])));
  }
}

}  // namespace

void draw_heatmaps_cpu(Context& context, const Peaks& peaks, const TensorView& heatmaps) {
  constexpr double kOperationsPerPeak = 500;  // of a usual radius
  const int64_t num_classes = heatmaps.sizes[1];
  const int64_t height = heatmaps.sizes[2];
  const int64_t width = heatmaps.sizes[3];
  const int64_t num_maps = heatmaps.sizes[0] * num_classes;
  const Workers workers(context, (static_cast<double>(heatmaps.numel()) / 4) +
                                     (static_cast<double>(heatmaps.sizes[0] * peaks.count) * kOperationsPerPeak));
  const Partition bands = workers.split(height, num_maps);
  const PerWorker<double> profiles(workers, width);
  dispatch_floating(heatmaps.dtype, [&]<class T>() {
    workers.run(num_maps * bands.count(), [&](int64_t task, int worker) {
      const int64_t plane = task / bands.count();
      const int64_t sample = plane / num_classes;
      const int64_t label = plane % num_classes;
      const Range band = bands[task % bands.count()];
      T* map = heatmaps.as<T>() + (plane * height * width);
      std::memset(map + (band.begin * width), 0, band.size() * width * sizeof(T));
      for (int64_t index = 0; index < peaks.count; ++index) {
        if (peaks.is_drawn_in(label, sample, index))
          raise_to_peak(peaks.at(sample, index), band, width, profiles[worker], map);
      }
    });
  });
}

}  // namespace driveops::DRIVEOPS_ISA
