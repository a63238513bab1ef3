// Holds an operator's plan to its run in the caller's buffers.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>

#include "driveops/core/context.h"
#include "support/random.h"

namespace driveops::testing {

struct Bytes {
  explicit Bytes(int64_t count) : memory(poisoned_memory(count)), span(static_cast<std::byte*>(memory.get()), count) {}

  Memory memory;
  std::span<std::byte> span;
};

// Calls of `new` in this process so far.
int64_t count_allocations();

// A call states its results, under the names that its header gives them.
using NamedResults = std::initializer_list<std::pair<std::string_view, TensorView>>;
using StateResults = const std::function<void(NamedResults)>&;

// Plans `call`, and runs it in buffers of the planned sizes on 1 and 3 threads. Expects no allocation, each result in
// the buffer of its name, and the values that a CpuContext gives. The inputs must be made outside of `call`.
void expect_runs_as_planned(FunctionRef<void(Context&, StateResults)> call);

// The same for an operator with one result.
void expect_output_as_planned(const std::function<TensorView(Context&)>& call);

// Contiguous inputs: uniform from `low` to `high`, which for an index type are both included.
Tensor uniform(Random& random, DType dtype, const Dims& sizes, double low = -1, double high = 1);

}  // namespace driveops::testing
