// Vector pooling: cuts a cube around each query into cells, and pools the query's neighbours in each cell.
//
// A neighbour's offset is its position minus the query's. Along each axis its cell is floor((offset + half_size) /
// (2 half_size / grid size)), with each step rounded as in a neighbour search. The last cell includes the far border,
// and a neighbour outside the cube is left out. The G cells are numbered with x slowest and z fastest.
//
// A pair is left out if its query, its point or its given cell is -1. Any other index that is out of range is an error
// on the CPU. On CUDA the features and offsets of its query are NaN, or else those of the first query, and it adds
// nothing to the gradient.
#pragma once

#include <cstdint>
#include <optional>

#include "driveops/core/context.h"
#include "driveops/core/tensor_view.h"

namespace driveops {

// The numbers stand in exported graphs. kFirst takes a cell's earliest pair.
enum class CellPooling : int64_t { kMean = 0, kSum = 1, kFirst = 2 };  // NOLINT(performance-enum-size)

struct Neighbourhoods {
  TensorView points;                // [N, 3]
  TensorView queries;               // [M, 3]
  TensorView pairs;                 // [2, E] of int32 or int64: rows of queries above rows of points, in any order
  std::optional<TensorView> cells;  // [E] of int32 or int64, in place of those that follow from the offsets
  double half_size;
  Dims grid_size;  // along x, y and z
};

struct PooledCells {
  TensorView features;  // [M, G, C]. An empty cell has zeros
  TensorView offsets;   // [M, G, 3], pooled likewise, in the type of the features
  TensorView counts;    // [M, G] of int32: the pairs that each cell took
  TensorView cells;     // [E] of int32: the cell that took each pair, or -1
};

// `features` is [N, C].
PooledCells vector_pool(Context& context, const TensorView& features, const Neighbourhoods& neighbourhoods,
                        CellPooling mode);

// [N, C], from the gradient [M, G, C] of the pooled features.
TensorView vector_pool_backward(Context& context, const TensorView& grad_output, const Neighbourhoods& neighbourhoods,
                                CellPooling mode);

}  // namespace driveops
