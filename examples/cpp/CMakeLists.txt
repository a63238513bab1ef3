cmake_minimum_required(VERSION 3.22)
project(driveops_examples LANGUAGES CXX)

find_package(driveops 0.2 REQUIRED OPTIONAL_COMPONENTS cuda)
add_executable(find_cars find_cars.cpp)
target_link_libraries(find_cars PRIVATE driveops::driveops)

add_executable(encode_frames encode_frames.cpp)
target_link_libraries(encode_frames PRIVATE driveops::driveops)
if(driveops_cuda_FOUND)
  find_package(CUDAToolkit REQUIRED) # for the example's own stream and copies
  target_link_libraries(encode_frames PRIVATE driveops::cuda CUDA::cudart_static)
  target_compile_definitions(encode_frames PRIVATE WITH_CUDA)
endif()

include(detect_boxes.cmake)
