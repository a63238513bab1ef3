// Runs the ONNX file of examples/deploy_detector.py or deploy_mmdet3d.py on a LiDAR sweep, and prints the boxes.
// It links only ONNX Runtime, which loads driveops's nodes from their library.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "sweep.h"

namespace {

// ONNX Runtime does not check the type that a tensor is read as. mmdetection3d's CenterPoint has labels of int32.
template <class T>
std::vector<double> values_as(const Ort::Value& tensor) {
  const T* first = tensor.GetTensorData<T>();
  return {first, first + tensor.GetTensorTypeAndShapeInfo().GetElementCount()};
}

std::vector<double> values_of(const Ort::Value& tensor) {
  const auto type = tensor.GetTensorTypeAndShapeInfo().GetElementType();
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) return values_as<float>(tensor);
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32) return values_as<int32_t>(tensor);
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) return values_as<int64_t>(tensor);
  throw std::runtime_error("the graph's results must be float32, int32 or int64");
}

void detect_boxes(Ort::Session& session, const std::vector<float>& sweep, int64_t num_columns) {
  const int64_t num_taken = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape().at(1);
  if (num_taken > num_columns) throw std::runtime_error("the graph takes " + std::to_string(num_taken) + " columns");
  std::vector<float> taken;
  for (auto point = sweep.begin(); point != sweep.end(); point += num_columns)
    taken.insert(taken.end(), point, point + num_taken);
  const std::array<int64_t, 2> shape{std::ssize(sweep) / num_columns, num_taken};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto points = Ort::Value::CreateTensor(memory, taken.data(), taken.size(), shape.data(), shape.size());

  const std::array inputs{"points"};
  const std::array outputs{"boxes", "scores", "labels"};
  const auto results = session.Run({}, inputs.data(), &points, inputs.size(), outputs.data(), outputs.size());
  const auto sizes = results[0].GetTensorTypeAndShapeInfo().GetShape();  // [boxes, 7 or more]
  const auto boxes = values_of(results[0]);
  const auto scores = values_of(results[1]);
  const auto labels = values_of(results[2]);

  std::cout << "label score x y z length width height yaw\n";
  for (int64_t row = 0; row < sizes.at(0); ++row) {
    std::cout << labels[row] << " " << scores[row];
    for (int64_t column = 0; column < sizes.at(1); ++column) std::cout << " " << boxes[(row * sizes[1]) + column];
    std::cout << "\n";
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) {
    throw std::runtime_error("usage: detect_boxes libdriveops_onnxruntime.so DETECTOR.onnx SWEEP.bin COLUMNS");
  }
  const int64_t num_columns = std::stoi(argv[4]);
  const std::vector<float> sweep = read_sweep(argv[3], num_columns);

  const Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(argv[1]);
  Ort::Session session(environment, argv[2], options);  // make it once, and run it on every sweep
  detect_boxes(session, sweep, num_columns);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
