#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "driveops/sparse/rules/rules.h"
#include "driveops/sparse/sparse_avg_pool/sparse_avg_pool.h"
#include "driveops/sparse/sparse_conv/sparse_conv.h"
#include "driveops/sparse/sparse_max_pool/sparse_max_pool.h"
#include "support/compare.h"
#include "support/harness.h"
#include "support/random.h"
#include "support/test_context.h"

namespace driveops::testing {
namespace {

using Cell = std::vector<int64_t>;

// In ascending order.
std::vector<Cell> all_cells(const Cell& sizes) {
  std::vector<Cell> cells{{}};
  for (const int64_t size : sizes) {
    std::vector<Cell> longer;
    for (const Cell& cell : cells) {
      for (int64_t position = 0; position < size; ++position) longer.emplace_back(cell).push_back(position);
    }
    cells = longer;
  }
  return cells;
}

template <class T>
void shuffle(Random& random, std::vector<T>& items) {
  for (int64_t place = 1; place < std::ssize(items); ++place) std::swap(items[place], items[random.integer(0, place)]);
}

Array as_coords(DType dtype, const std::vector<Cell>& cells, int64_t num_columns) {
  Array coords(dtype, {std::ssize(cells), num_columns});
  for (size_t index = 0; index < coords.values.size(); ++index)
    coords.values[index] = static_cast<double>(cells[index / num_columns][index % num_columns]);
  return coords;
}

TEST(rules_equal_a_lookup_of_every_window) {
  for_each_seed(60, [](Random& random) {
    const bool is_strided = random.one_in(2);
    const int64_t num_axes = random.integer(1, 4);
    Cell grid{random.integer(1, 3)};
    Cell output_grid = grid;
    Cell kernel;
    Cell stride;
    Cell padding;
    Cell dilation;
    for (int axis = 0; axis < num_axes; ++axis) {
      kernel.push_back(random.integer(1, num_axes == 4 ? 2 : 3));
      dilation.push_back(random.integer(1, 2));
      stride.push_back(is_strided ? random.integer(1, 4) : 1);
      padding.push_back(is_strided ? random.integer(0, 2) : kernel[axis] / 2 * dilation[axis]);
      const int64_t span = (kernel[axis] - 1) * dilation[axis];
      grid.push_back(span + random.integer(1, 3));
      output_grid.push_back(((grid.back() + (2 * padding[axis]) - span - 1) / stride[axis]) + 1);
    }
    std::vector<Cell> sites = all_cells(grid);
    shuffle(random, sites);
    sites.resize(random.size(std::ssize(sites)));
    std::map<Cell, double> rows;
    for (const Cell& site : sites) rows.emplace(site, rows.size());

    const std::vector<Cell> offsets = all_cells(kernel);
    const auto row_read = [&](Cell cell, const Cell& kernel_offset) {
      for (int axis = 0; axis < num_axes; ++axis)
        cell[1 + axis] = (cell[1 + axis] * stride[axis]) - padding[axis] + (kernel_offset[axis] * dilation[axis]);
      return rows.contains(cell) ? rows[cell] : -1;
    };
    std::vector<Cell> outputs = is_strided ? all_cells(output_grid) : sites;
    std::erase_if(outputs, [&](const Cell& output) {
      return std::ranges::all_of(offsets,
                                 [&](const Cell& kernel_offset) { return row_read(output, kernel_offset) < 0; });
    });
    Array expected(DType::kInt32, {std::ssize(offsets), std::ssize(outputs)});
    for (size_t index = 0; index < expected.values.size(); ++index)
      expected.values[index] = row_read(outputs[index % outputs.size()], offsets[index / outputs.size()]);

    const Tensor coords = random.with_any_strides(as_coords(random.index_type(), sites, 1 + num_axes));
    const Sites given{coords, Dims(std::span(grid).subspan(1)), grid[0]};
    const std::vector<Array> results = results_for_any_threads([&](Context& context) -> std::vector<TensorView> {
      if (!is_strided) return {submanifold_rules(context, given, Dims(kernel), Dims(dilation))};
      const StridedRules built =
          strided_rules(context, given, {Dims(kernel), Dims(stride), Dims(padding), Dims(dilation)});
      return {built.rules, built.coords};
    });
    expect_equal("rules", results[0], expected);
    if (is_strided) expect_equal("coords", results[1], as_coords(DType::kInt32, outputs, 1 + num_axes));
  });
}

TEST(transposed_rules_equal_a_scatter_of_every_site) {
  for_each_seed(60, [](Random& random) {
    const int64_t num_axes = random.integer(1, 4);
    Cell grid{random.integer(1, 2)};
    Cell output_shape;
    Cell kernel;
    Cell stride;
    Cell padding;
    Cell dilation;
    Cell output_padding;
    for (int axis = 0; axis < num_axes; ++axis) {
      grid.push_back(random.integer(1, 16 / num_axes));
      kernel.push_back(random.integer(1, num_axes > 2 ? 3 : 6));
      dilation.push_back(random.integer(1, 2));
      stride.push_back(random.integer(1, 3));
      padding.push_back(random.integer(0, 2));
      const int64_t size =
          ((grid.back() - 1) * stride[axis]) - (2 * padding[axis]) + ((kernel[axis] - 1) * dilation[axis]) + 1;
      output_shape.push_back(std::max<int64_t>(size + random.integer(-2, 2), 1));
      output_padding.push_back(output_shape[axis] - size);
    }
    std::vector<Cell> sites = all_cells(grid);
    shuffle(random, sites);
    sites.resize(random.size(std::ssize(sites)));

    const std::vector<Cell> offsets = all_cells(kernel);
    std::map<Cell, std::map<int64_t, int64_t>> reads;  // by output and kernel offset
    for (int64_t row = 0; row < std::ssize(sites); ++row) {
      for (int64_t kernel_offset = 0; kernel_offset < std::ssize(offsets); ++kernel_offset) {
        Cell cell = sites[row];
        bool is_inside = true;
        for (int axis = 0; axis < num_axes; ++axis) {
          int64_t& position = cell[1 + axis];
          position = (position * stride[axis]) - padding[axis] + (offsets[kernel_offset][axis] * dilation[axis]);
          is_inside = is_inside && position >= 0 && position < output_shape[axis];
        }
        if (is_inside) reads[cell][kernel_offset] = row;
      }
    }
    std::vector<Cell> outputs;
    Array expected(DType::kInt32, {std::ssize(offsets), std::ssize(reads)});
    std::ranges::fill(expected.values, -1);
    for (const auto& [cell, rows] : reads) {
      for (const auto& [kernel_offset, row] : rows)
        expected[{kernel_offset, std::ssize(outputs)}] = static_cast<double>(row);
      outputs.push_back(cell);
    }

    const Tensor coords = random.with_any_strides(as_coords(random.index_type(), sites, 1 + num_axes));
    const std::vector<Array> results = results_for_any_threads([&](Context& context) -> std::vector<TensorView> {
      const StridedRules built =
          transposed_rules(context, {coords, Dims(std::span(grid).subspan(1)), grid[0]},
                           {Dims(kernel), Dims(stride), Dims(padding), Dims(dilation)}, Dims(output_padding));
      return {built.rules, built.coords};
    });
    expect_equal("rules", results[0], expected);
    expect_equal("coords", results[1], as_coords(DType::kInt32, outputs, 1 + num_axes));
  });
}

struct Table {
  // Some have outputs for several chunks of the parameters' gradients.
  explicit Table(Random& random)
      : num_inputs(random.size(90)),
        values(random.index_type(), {random.size(4), random.size(random.one_in(6) ? 3000 : 140)}) {
    std::vector<int64_t> rows(std::max(num_inputs, values.sizes[1]) + 20);
    std::iota(rows.begin(), rows.end(), 0);
    for (int64_t kernel_offset = 0; kernel_offset < values.sizes[0]; ++kernel_offset) {
      shuffle(random, rows);
      for (int64_t output = 0; output < values.sizes[1]; ++output)
        values[{kernel_offset, output}] = static_cast<double>(rows[output] < num_inputs ? rows[output] : -1);
    }
  }

  template <class Body>
  void for_each_pair(const Body& body) const {
    for (int64_t kernel_offset = 0; kernel_offset < values.sizes[0]; ++kernel_offset) {
      for (int64_t output = 0; output < values.sizes[1]; ++output) {
        if (values[{kernel_offset, output}] >= 0)
          body(kernel_offset, static_cast<int64_t>(values[{kernel_offset, output}]), output);
      }
    }
  }

  int64_t num_inputs;
  Array values;
};

TEST(sparse_conv_equals_a_loop_over_pairs) {
  for_each_seed(40, [](Random& random) {
    const Table table(random);
    const DType dtype = random.floating_type();
    const bool has_many_inputs = random.one_in(2);
    const int64_t num_channels = has_many_inputs ? random.channels() : random.size(9);
    const int64_t num_columns = has_many_inputs ? random.size(20) : random.channels();
    const Array features = random.array(dtype, {table.num_inputs, num_channels});
    const Array weight = random.array(dtype, {num_columns, table.values.sizes[0], num_channels});
    const Array bias = random.array(dtype, {num_columns});
    const Tensor grad_output = random.gradient(dtype, {table.values.sizes[1], num_columns});
    const Array upstream(grad_output);

    Array output(dtype, upstream.sizes);
    Array gradients[] = {{dtype, features.sizes}, {dtype, weight.sizes}, {dtype, bias.sizes}};
    for (size_t index = 0; index < output.values.size(); ++index) {
      output.values[index] = bias.values[index % num_columns];
      gradients[2].values[index % num_columns] += upstream.values[index];
    }
    table.for_each_pair([&](int64_t kernel_offset, int64_t input, int64_t row) {
      for (int64_t column = 0; column < num_columns; ++column) {
        const int64_t offsets = weight.position({column, kernel_offset, 0});
        const int64_t result = (row * num_columns) + column;
        for (int64_t channel = 0; channel < num_channels; ++channel) {
          const int64_t source = (input * num_channels) + channel;
          output.values[result] += weight.values[offsets + channel] * features.values[source];
          gradients[0].values[source] += weight.values[offsets + channel] * upstream.values[result];
          gradients[1].values[offsets + channel] += features.values[source] * upstream.values[result];
        }
      }
    });

    const Tensor tensors[] = {random.with_any_strides(features), random.with_any_strides(weight),
                              random.with_any_strides(table.values), random.with_any_strides(bias)};
    const SparseConvInputs inputs{tensors[0], tensors[2], tensors[1], tensors[3]};
    const std::vector<Array> results = results_for_any_threads([&](Context& context) -> std::vector<TensorView> {
      const SparseConvGradients found = sparse_conv_backward(context, grad_output, inputs, false, {true, true, true});
      return {found.features, found.weight, found.bias, sparse_conv(context, inputs)};
    });
    expect_close("output", results[3], output, dtype);
    for (int index = 0; index < 3; ++index) expect_close("gradient", results[index], gradients[index], dtype);
  });
}

TEST(sparse_max_pool_and_inverse_rules_equal_loops_over_pairs) {
  for_each_seed(30, [](Random& random) {
    const Table table(random);
    const DType dtype = random.floating_type();
    const Array features = random.array(dtype, {table.num_inputs, random.channels()});
    const int64_t num_channels = features.sizes[1];
    const Tensor grad_output = random.gradient(dtype, {table.values.sizes[1], num_channels});
    const Array upstream(grad_output);

    Array maxima(dtype, upstream.sizes);
    Array gradient(dtype, features.sizes);
    Array inverse(DType::kInt32, {table.values.sizes[0], table.num_inputs});
    std::ranges::fill(inverse.values, -1);
    std::vector<int64_t> argmax(maxima.values.size(), -1);
    table.for_each_pair([&](int64_t kernel_offset, int64_t input, int64_t row) {
      inverse[{kernel_offset, input}] = static_cast<double>(row);
      for (int64_t channel = 0; channel < num_channels; ++channel) {
        int64_t& best = argmax[(row * num_channels) + channel];
        const int64_t own = (input * num_channels) + channel;
        if (best < 0 || features.values[own] > features.values[best]) best = own;
      }
    });
    for (size_t index = 0; index < argmax.size(); ++index) {
      if (argmax[index] < 0) continue;
      maxima.values[index] = features.values[argmax[index]];
      gradient.values[argmax[index]] += upstream.values[index];
    }

    const Tensor rows = random.with_any_strides(features);
    const Tensor rules = random.with_any_strides(table.values);
    const std::vector<Array> results = results_for_any_threads([&](Context& context) -> std::vector<TensorView> {
      const PooledSites pooled = sparse_max_pool(context, rows, rules);
      return {pooled.features, sparse_max_pool_backward(context, grad_output, rules, pooled.winners, table.num_inputs),
              inverse_rules(context, rules, table.num_inputs)};
    });
    expect_equal("maxima", results[0], maxima);
    expect_close("gradient", results[1], gradient, dtype);
    expect_equal("inverse", results[2], inverse);
  });
}

TEST(sparse_avg_pool_equals_a_loop_over_pairs) {
  for_each_seed(30, [](Random& random) {
    const Table table(random);
    const DType dtype = random.floating_type();
    const Array features = random.array(dtype, {table.num_inputs, random.channels()});
    const int64_t num_channels = features.sizes[1];
    const Tensor grad_output = random.gradient(dtype, {table.values.sizes[1], num_channels});
    const Array upstream(grad_output);

    std::vector<double> counts(table.values.sizes[1]);
    table.for_each_pair([&](int64_t, int64_t, int64_t row) { ++counts[row]; });
    Array means(dtype, upstream.sizes);
    Array gradient(dtype, features.sizes);
    table.for_each_pair([&](int64_t, int64_t input, int64_t row) {
      for (int64_t channel = 0; channel < num_channels; ++channel) {
        const int64_t source = (input * num_channels) + channel;
        const int64_t result = (row * num_channels) + channel;
        means.values[result] += features.values[source] / counts[row];
        gradient.values[source] += upstream.values[result] / counts[row];
      }
    });

    const Tensor rows = random.with_any_strides(features);
    const Tensor rules = random.with_any_strides(table.values);
    const std::vector<Array> results = results_for_any_threads([&](Context& context) -> std::vector<TensorView> {
      return {sparse_avg_pool(context, rows, rules),
              sparse_avg_pool_backward(context, grad_output, rules, table.num_inputs)};
    });
    expect_close("means", results[0], means, dtype);
    expect_close("gradient", results[1], gradient, dtype);
  });
}

}  // namespace
}  // namespace driveops::testing
