# Sets `public_headers`, and writes driveops.h, which includes them all. They may include no other header of ours.
set(public_headers
    camera/maps.h core/buffer_context.h core/context.h core/cpu_context.h core/cuda_context.h core/dtype.h core/error.h
    core/function_ref.h core/inline.h core/planner.h core/reduction.h core/scratch_stack.h core/tensor_view.h
    points/clouds.h)

# An operator's contract is <family>/<name>/<name>.h, beside its checks in <name>.cpp.
set(core_folder "${PROJECT_SOURCE_DIR}/cpp/driveops")
file(GLOB checks CONFIGURE_DEPENDS RELATIVE "${core_folder}" "${core_folder}/*/*/*.cpp")
foreach(file ${checks})
  cmake_path(GET file PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  if(file STREQUAL "${folder}/${name}.cpp")
    list(APPEND public_headers "${folder}/${name}.h")
  endif()
endforeach()
list(REMOVE_ITEM public_headers sparse/stale_rules/stale_rules.h) # serves only the Python layers
list(SORT public_headers)

list(TRANSFORM public_headers REPLACE ".+" "#include \"driveops/\\0\"" OUTPUT_VARIABLE includes)
list(JOIN includes "\n" includes)
configure_file("${CMAKE_CURRENT_LIST_DIR}/driveops.h.in" "${PROJECT_BINARY_DIR}/include/driveops/driveops.h" @ONLY)
