// A node of the domain `driveops`. Its inputs follow from the parameters of the function that runs it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "bindings/onnxruntime/ort_context.h"
#include "driveops/core/checker.h"

namespace driveops::ort_binding {

using Tensor = TensorView;
using OptionalTensor = std::optional<TensorView>;
using OptionalFlag = std::optional<bool>;
using OptionalInteger = std::optional<int64_t>;
using Reals = std::vector<double>;

// For an input, any type, which the core then checks. For an output, that of the first input.
inline constexpr DType kUnstated = DType::kOther;

struct Input {
  DType dtype = kUnstated;
  bool is_optional = false;
};

struct Node {
  const char* name;
  std::vector<Output> outputs;
  std::vector<Input> inputs;
  std::function<void(OrtContext&)> run;
};

template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;

// Settings are inputs, because sizes may be dynamic and a float attribute has only 32 bits. Text is a list of bytes.
template <class T>
constexpr Input input_for() {
  if constexpr (kIsOptional<T>) {
    return {input_for<typename T::value_type>().dtype, true};
  } else {
    if (std::is_same_v<T, Tensor>) return {kUnstated};
    if (std::is_same_v<T, double> || std::is_same_v<T, Reals>) return {DType::kFloat64};
    if (std::is_same_v<T, std::string_view>) return {DType::kUInt8};
    return {std::is_same_v<T, bool> ? DType::kBool : DType::kInt64};
  }
}

template <class T>
T argument(const char* name, size_t index, const OptionalTensor& given) {
  const Tensor tensor = given.value_or(Tensor{});
  if constexpr (kIsOptional<T>) {
    return given ? T(argument<typename T::value_type>(name, index, given)) : std::nullopt;
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return tensor;
  } else {
    if (!given || tensor.sizes.rank() != (std::is_scalar_v<T> ? 0 : 1)) {
      Checker(name).fail("input " + std::to_string(index), std::is_scalar_v<T> ? "a scalar" : "a list",
                         tensor.sizes.to_string());
    }
    if constexpr (std::is_enum_v<T>) {
      static_assert(sizeof(T) == sizeof(int64_t), "the core must see a value that is out of range");
      return static_cast<T>(*tensor.as<int64_t>());
    } else if constexpr (std::is_scalar_v<T>) {
      return *tensor.as<T>();
    } else if constexpr (std::is_same_v<T, Dims>) {
      return Dims(std::span(tensor.as<const int64_t>(), tensor.numel()));
    } else {
      const auto* first = tensor.as<const typename T::value_type>();
      return T(first, first + tensor.numel());
    }
  }
}

// What `run` returns is not used: the operator writes its results into the node's outputs.
template <class Returned, class... Parameters>
Node node(const char* name, std::vector<Output> outputs, Returned (*run)(Context&, Parameters...)) {
  return {
      name, std::move(outputs), {input_for<std::remove_cvref_t<Parameters>>()...}, [name, run](OrtContext& context) {
        [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
          run(context, argument<std::remove_cvref_t<Parameters>>(name, kIndex, context.input(kIndex))...);
        }(std::index_sequence_for<Parameters...>());
      }};
}

// With a single output.
template <class Run>
Node node(const char* name, DType dtype, Run run) {
  return node(name, {{kOnlyResult, dtype}}, run);
}

// Version 1 of the domain. Exported graphs hold these, so a later version only adds others, or optional last inputs.
std::vector<Node> camera_nodes();
std::vector<Node> box_nodes();
std::vector<Node> point_nodes();
std::vector<Node> sparse_nodes();

}  // namespace driveops::ort_binding
