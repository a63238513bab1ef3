# The CUDA library's own sources, compiled as C++. The headers in include/ stand in for CUDA's, for CUB's,
# and for those of shared memory, asynchronous copies and tensor cores.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cpp/driveops/*.cu")
set_source_files_properties(${kernels} planted_faults.cu PROPERTIES LANGUAGE CXX)
set_property(SOURCE "${PROJECT_SOURCE_DIR}/cpp/driveops/core/cuda/tuning.cu" PROPERTY COMPILE_DEFINITIONS DRIVEOPS_TUNING)

add_library(driveops_emulator OBJECT block_runner.cpp fiber.cpp runtime.cpp streams.cpp)
target_include_directories(driveops_emulator BEFORE PUBLIC include)
target_compile_definitions(driveops_emulator PUBLIC DRIVEOPS_CUDA_ARCHITECTURES="emulated")
target_compile_options(driveops_emulator PUBLIC -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas)
# The scheduler is most of the run time, and is not what is under test.
target_compile_options(driveops_emulator PRIVATE -O2 -fno-sanitize=all)

add_library(driveops_cuda_emulated MODULE ${kernels})
add_executable(planted_faults planted_faults.cu "${PROJECT_SOURCE_DIR}/cpp/driveops/core/cuda/launch.cu")
foreach(target driveops_cuda_emulated planted_faults)
  target_link_libraries(${target} PRIVATE driveops_emulator driveops_base)
endforeach()

add_library(hollow_runtime SHARED hollow_runtime.cpp)
set_target_properties(hollow_runtime PROPERTIES OUTPUT_NAME cuda SOVERSION 1) # the name that torch opens
