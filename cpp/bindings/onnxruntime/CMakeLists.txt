# Only ONNX Runtime's C header is used. The runtime that loads the library hands it a table of functions.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h HINTS ENV ONNXRUNTIME_ROOT
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime onnxruntime/core/session
          CMAKE_FIND_ROOT_PATH_BOTH)
set(api_version 0)
if(ONNXRUNTIME_INCLUDE_DIR)
  file(STRINGS "${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h" api_version REGEX "^#define ORT_API_VERSION")
  string(REGEX MATCH "[0-9]+" api_version "${api_version}")
endif()
if(api_version LESS 17)
  unset(ONNXRUNTIME_INCLUDE_DIR CACHE)
  set(obstacle "there is no onnxruntime_c_api.h of ONNX Runtime 1.17 or later in ONNXRUNTIME_ROOT or a usual prefix")
  if(NOT DRIVEOPS_ONNXRUNTIME STREQUAL "AUTO")
    message(FATAL_ERROR "DRIVEOPS_ONNXRUNTIME is ${DRIVEOPS_ONNXRUNTIME}, but ${obstacle}")
  endif()
  message(STATUS "driveops: no library for ONNX Runtime, because ${obstacle}")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(driveops_onnxruntime MODULE ${sources})
target_include_directories(driveops_onnxruntime SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
target_link_libraries(driveops_onnxruntime PRIVATE driveops_core)
# Never unloaded: all sessions share one table of its nodes.
target_link_options(driveops_onnxruntime PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
                    LINKER:--no-undefined LINKER:-z,nodelete)
install(TARGETS driveops_onnxruntime LIBRARY DESTINATION "${module_folder}")
