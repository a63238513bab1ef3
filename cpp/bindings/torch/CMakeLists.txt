# Only torch's headers and libtorch_cpu are used, without find_package(Torch) or an rpath: the library is loaded
# after torch, and binds to whichever version from 2.10 on is there.
set(torch_dir "${DRIVEOPS_TORCH_DIR}")
if(NOT torch_dir)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util; print(importlib.util.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE torch_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  cmake_path(SET torch_dir "${torch_dir}")
endif()
# conda keeps the headers under its prefix.
find_path(torch_include torch/csrc/stable/library.h HINTS "${torch_dir}/include" "${torch_dir}/../../../../include"
          NO_CACHE REQUIRED)
find_library(torch_cpu torch_cpu HINTS "${torch_dir}/lib" NO_CACHE REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(driveops_torch MODULE ${sources})
target_include_directories(driveops_torch SYSTEM PRIVATE "${torch_include}")
target_compile_definitions(driveops_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_precompile_headers(driveops_torch PRIVATE torch_context.h)
target_link_libraries(driveops_torch PRIVATE driveops_core "${torch_cpu}")
driveops_make_loadable(driveops_torch "driveops_*")
set_target_properties(driveops_torch PROPERTIES SKIP_BUILD_RPATH ON)
install(TARGETS driveops_torch LIBRARY DESTINATION "${module_folder}")
