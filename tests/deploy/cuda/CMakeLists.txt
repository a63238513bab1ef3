# The programs of test_cpp_cuda.py, on an installed driveops. With EMULATOR, that library stands in for all of CUDA.
cmake_minimum_required(VERSION 3.22)
project(cuda_programs LANGUAGES CXX)
set(root "${PROJECT_SOURCE_DIR}/../../..")

if(EMULATOR)
  find_package(driveops REQUIRED)
  add_executable(unlinked EXCLUDE_FROM_ALL bare.cpp)
  target_link_libraries(unlinked PRIVATE driveops::driveops)

  add_link_options(-fsanitize=address,undefined)
  add_library(counts OBJECT counts.cpp)
  target_include_directories(counts PUBLIC "${root}/tests/emulator/include")
  target_compile_definitions(counts INTERFACE WITH_CUDA)
  target_link_libraries(counts PUBLIC driveops::driveops "${EMULATOR}")
  link_libraries(counts)

  # The example, and a copy that does allocate in each frame.
  add_executable(encode_frames "${root}/examples/cpp/encode_frames.cpp")
  file(READ "${root}/examples/cpp/encode_frames.cpp" example)
  string(REPLACE "encode(context," "encode(device," example "${example}")
  file(WRITE "${PROJECT_BINARY_DIR}/unplanned.cpp" "${example}")
  add_executable(unplanned "${PROJECT_BINARY_DIR}/unplanned.cpp")
  target_include_directories(unplanned PRIVATE "${root}/examples/cpp")
else()
  find_package(driveops REQUIRED COMPONENTS cuda)
  add_executable(bare bare.cpp)
  target_link_libraries(bare PRIVATE driveops::cuda)
  target_link_options(bare PRIVATE LINKER:--as-needed) # as Ubuntu links

  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  add_subdirectory("${root}/examples/cpp" examples)
  find_package(CUDAToolkit REQUIRED)
  link_libraries(driveops::cuda CUDA::cudart_static)
endif()

set(support compare.cpp harness.cpp random.cpp tensor.cpp)
list(TRANSFORM support PREPEND "${root}/tests/cpp/support/")
add_executable(cuda_context_test cuda_context_test.cpp ${support})
target_include_directories(cuda_context_test PRIVATE "${root}/cpp" "${root}/tests/cpp")
