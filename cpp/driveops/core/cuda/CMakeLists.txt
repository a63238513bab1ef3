# The CUDA library: every .cu file of the core. It holds its own CUDA runtime, so it needs only a driver, and works
# beside a torch that was built with any other.
set(CMAKE_CUDA_ARCHITECTURES ${cuda_architectures})
enable_language(CUDA)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/cpp/driveops/*.cu")
add_library(driveops_cuda SHARED ${sources})
add_library(driveops::cuda ALIAS driveops_cuda)
set_target_properties(driveops_cuda PROPERTIES CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON CUDA_RUNTIME_LIBRARY Static
                                               CUDA_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON EXPORT_NAME cuda)
string(REGEX REPLACE "([0-9]+)-real" "sm_\\1" described "${cuda_architectures}")
string(REGEX REPLACE "([0-9]+)-virtual" "compute_\\1" described "${described}")
list(JOIN described " " described)
set_property(SOURCE launch.cu PROPERTY COMPILE_DEFINITIONS "DRIVEOPS_CUDA_ARCHITECTURES=\"${described}\"")
if(DRIVEOPS_TUNING)
  set_property(SOURCE tuning.cu PROPERTY COMPILE_DEFINITIONS DRIVEOPS_TUNING)
endif()
# No contraction, as on the CPU: geometry rounds alike in every kernel and on both devices.
target_compile_options(driveops_cuda PRIVATE --fmad=false --expt-relaxed-constexpr -Wno-deprecated-gpu-targets)
# Not --compress-mode: it packs tighter, but in a form that drivers before 550 cannot read.
target_compile_options(driveops_cuda PRIVATE -Xfatbin=-compress-all)
target_link_libraries(driveops_cuda PRIVATE driveops_base INTERFACE driveops_core)
driveops_make_loadable(driveops_cuda "*_cuda")
if(SKBUILD)
  install(TARGETS driveops_cuda LIBRARY DESTINATION "${module_folder}")
endif()

if(DRIVEOPS_STRICT)
  target_compile_options(driveops_cuda PRIVATE -Werror=all-warnings)
  # The sort's kernels are CUB's, and the sine of a double keeps a table on the stack.
  list(FILTER sources EXCLUDE REGEX "/(sort|placed_rois|prepared)\\.cu$")
  set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,-Werror)
endif()
