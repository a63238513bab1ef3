// Preprocessing with a thread per box: its sine, cosine, AABB and size are computed once instead of once per pair.
#include "driveops/boxes/prepared.cuh"

namespace driveops::gpu {
namespace {

// Boxes [N, columns] or [B, N, columns], indexed through the batch.
struct Rows {
  Rows(const TensorView& boxes, int num_columns) : values(boxes), count(boxes.numel() / num_columns) {
    const int last = boxes.sizes.rank() - 1;
    per_sample = boxes.sizes[last - 1];
    strides[0] = boxes.strides[0];
    strides[1] = boxes.strides[last - 1];
    strides[2] = boxes.strides[last];
  }

  template <int kColumns>
  __device__ __forceinline__ void read(int64_t row, double (&columns)[kColumns]) const {
    const int64_t offset = (row / per_sample * strides[0]) + (row % per_sample * strides[1]);
#pragma unroll
    for (int column = 0; column < kColumns; ++column)
      columns[column] = values.real_at<double>(offset + (column * strides[2]));
  }

  AnyArray values;
  int64_t count;
  int64_t per_sample;
  int64_t strides[3];
};

// The first `count` of the rows of `firsts` and then `seconds`.
template <class Shape>
__global__ void __launch_bounds__(kBlockSize)
    box_prepare_shapes_kernel(Rows firsts, Rows seconds, int64_t count, const uint32_t* order, Shape* shapes) {
  const int64_t index = thread_item();
  if (index >= count) return;
  double columns[Shape::kColumns];
  if (index < firsts.count) {
    firsts.read(order == nullptr ? index : order[index], columns);
  } else {
    seconds.read(index - firsts.count, columns);
  }
  shapes[index] = Shape::of(columns);
}

__global__ void __launch_bounds__(kBlockSize)
    box_prepare_oriented_kernel(Rows boxes, bool from_bottom, FilteredOrientedBox* oriented_boxes) {
  const int64_t index = thread_item();
  if (index >= boxes.count) return;
  double columns[OrientedBox::kColumns];
  boxes.read(index, columns);
  oriented_boxes[index] =
      from_bottom ? FilteredOrientedBox::from_exact(BottomOrientedBox::of(columns)) : FilteredOrientedBox::of(columns);
}

}  // namespace

PreparedOrientedBoxes::PreparedOrientedBoxes(Context& context, const PointsAndBoxes& scene)
    : oriented_boxes_(context, scene.batch_size() * scene.num_boxes()) {
  const Rows rows(scene.boxes, OrientedBox::kColumns);
  launch(context, box_prepare_oriented_kernel, thread_per_item(rows.count), rows, scene.from_bottom,
         oriented_boxes_.data());
}

template <class Shape>
Prepared<Shape>::Prepared(Context& context, const TensorView& boxes, const uint32_t* order)
    : shapes_(context, boxes.numel() / Shape::kColumns) {
  const Rows rows(boxes, Shape::kColumns);
  launch(context, box_prepare_shapes_kernel<Shape>, thread_per_item(rows.count), rows, rows, rows.count, order,
         shapes_.data());
}

template <class Shape>
Prepared<Shape>::Prepared(Context& context, const TensorView& firsts, const TensorView& seconds)
    : shapes_(context, firsts.sizes[0] + seconds.sizes[0]) {
  const int64_t count = firsts.sizes[0] + seconds.sizes[0];
  launch(context, box_prepare_shapes_kernel<Shape>, thread_per_item(count), Rows(firsts, Shape::kColumns),
         Rows(seconds, Shape::kColumns), count, nullptr, shapes_.data());
}

template class Prepared<AxisAlignedBox<double>>;
template class Prepared<RotatedBox<double>>;
template class Prepared<BevBox<double>>;
template class Prepared<Cuboid<double>>;
template class Prepared<Quadrilateral<double>>;
template class Prepared<Filtered<AxisAlignedBox<double>, float>>;
template class Prepared<Filtered<RotatedBox<double>, float>>;
template class Prepared<Filtered<BevBox<double>, float>>;
template class Prepared<Filtered<RotatedBox<double>, FloatPair>>;
template class Prepared<Filtered<Cuboid<double>, FloatPair>>;
template class Prepared<Filtered<Quadrilateral<double>, FloatPair>>;

}  // namespace driveops::gpu
