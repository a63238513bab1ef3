// A node of the domain `driveops`. Its inputs follow from the parameters of the function that runs it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "bindings/onnxruntime/ort_context.h"
#include "driveops/core/checker.h"

namespace driveops::ort_binding {

using Tensor = TensorView;
using OptionalTensor = std::optional<TensorView>;
using OptionalFlag = std::optional<bool>;
using Reals = std::vector<double>;

// For an input, any type, which the core then checks. For an output, that of the first input.
inline constexpr DType kUnstated = DType::kOther;

struct Input {
  DType dtype = kUnstated;
  bool is_optional = false;
};

struct Node {
  const char* name;
  std::vector<DType> outputs;
  std::vector<size_t> positions;  // as OrtContext takes them
  std::vector<Input> inputs;
  std::function<void(OrtContext&)> run;
};

// Settings are inputs, because sizes may be dynamic and a float attribute has only 32 bits.
template <class T>
constexpr Input input_for() {
  if (std::is_same_v<T, Tensor> || std::is_same_v<T, OptionalTensor>) return {kUnstated, !std::is_same_v<T, Tensor>};
  if (std::is_same_v<T, OptionalFlag>) return {DType::kBool, true};
  if (std::is_same_v<T, double> || std::is_same_v<T, Reals>) return {DType::kFloat64};
  return {std::is_same_v<T, bool> ? DType::kBool : DType::kInt64};
}

template <class T>
T argument(const char* name, const OrtContext& context, size_t index) {
  const OptionalTensor given = context.input(index);
  const Tensor tensor = given.value_or(Tensor{});
  if constexpr (std::is_same_v<T, OptionalTensor>) {
    return given;
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return tensor;
  } else if constexpr (std::is_same_v<T, OptionalFlag>) {
    return given ? OptionalFlag(argument<bool>(name, context, index)) : std::nullopt;
  } else {
    if (!given || tensor.sizes.rank() != (std::is_scalar_v<T> ? 0 : 1)) {
      Checker(name).fail("input " + std::to_string(index), std::is_scalar_v<T> ? "a scalar" : "a list",
                         tensor.sizes.to_string());
    }
    if constexpr (std::is_scalar_v<T>) {
      return static_cast<T>(*tensor.as<std::conditional_t<std::is_enum_v<T>, int64_t, T>>());
    } else if constexpr (std::is_same_v<T, Dims>) {
      return Dims(std::span(tensor.as<const int64_t>(), tensor.numel()));
    } else {
      return Reals(tensor.as<double>(), tensor.as<double>() + tensor.numel());
    }
  }
}

// `positions` is needed only where the operator asks for its results in another order than that of `outputs`.
template <class... Parameters>
Node node(const char* name, std::vector<DType> outputs, void (*run)(Context&, Parameters...),
          std::vector<size_t> positions = {}) {
  while (positions.size() < outputs.size()) positions.push_back(positions.size());
  return {name,
          std::move(outputs),
          std::move(positions),
          {input_for<std::remove_cvref_t<Parameters>>()...},
          [name, run](OrtContext& context) {
            [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
              run(context, argument<std::remove_cvref_t<Parameters>>(name, context, kIndex)...);
            }(std::index_sequence_for<Parameters...>());
          }};
}

// Version 1 of the domain. Exported graphs hold these, so a later version only adds others, or optional last inputs.
std::vector<Node> camera_nodes();
std::vector<Node> box_nodes();
std::vector<Node> point_nodes();

}  // namespace driveops::ort_binding
