#include "driveops/boxes/prepared.cuh"

namespace driveops::gpu {
namespace {

struct Rows {
  int64_t per_sample;
  int64_t strides[3];
};

template <class Shape>
__global__ void __launch_bounds__(kBlockSize)
    prepare(AnyArray boxes, Rows rows, int64_t count, const uint32_t* order, Shape* shapes) {
  const int64_t index = thread_item();
  if (index >= count) return;
  const int64_t row = order == nullptr ? index : order[index];
  const int64_t offset = (row / rows.per_sample * rows.strides[0]) + (row % rows.per_sample * rows.strides[1]);
  double columns[Shape::kColumns];
#pragma unroll
  for (int column = 0; column < Shape::kColumns; ++column)
    columns[column] = boxes.real_at<double>(offset + (column * rows.strides[2]));
  shapes[index] = Shape::of(columns);
}

}  // namespace

template <class Shape>
Prepared<Shape>::Prepared(Context& context, const TensorView& boxes, const uint32_t* order)
    : shapes_(context, boxes.numel() / Shape::kColumns) {
  const int last = boxes.sizes.rank() - 1;
  const Rows rows{boxes.sizes[last - 1], {boxes.strides[0], boxes.strides[last - 1], boxes.strides[last]}};
  const int64_t count = boxes.numel() / Shape::kColumns;
  launch(context, prepare<Shape>, thread_per_item(count), AnyArray(boxes), rows, count, order, shapes_.data());
}

template class Prepared<AxisAlignedBox<double>>;
template class Prepared<RotatedBox<double>>;
template class Prepared<BoxFromAbove<double>>;
template class Prepared<Cuboid<double>>;
template class Prepared<Quadrilateral<double>>;
template class Prepared<Container>;

}  // namespace driveops::gpu
