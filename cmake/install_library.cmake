# What `cmake --install` gives a C++ program: the public headers, the core, any CUDA library, and a package to find.
# pip leaves it out of a wheel, but pip's build folder has it too, for `cmake --install FOLDER --component library`.
include(CMakePackageConfigHelpers)

set(component COMPONENT library)
if(SKBUILD)
  list(APPEND component EXCLUDE_FROM_ALL)
else()
  set_target_properties(driveops_core PROPERTIES OUTPUT_NAME driveops)
endif()

install(FILES "${PROJECT_BINARY_DIR}/include/driveops/driveops.h" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/driveops"
        ${component})
foreach(header ${public_headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES "cpp/driveops/${header}" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/driveops/${folder}" ${component})
endforeach()

set_target_properties(driveops_core PROPERTIES EXPORT_NAME driveops)
set(targets driveops_core)
if(TARGET driveops_cuda)
  list(APPEND targets driveops_cuda)
endif()
install(TARGETS ${targets} EXPORT driveops-targets ${component} INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/driveops")
install(EXPORT driveops-targets NAMESPACE driveops:: DESTINATION "${package_folder}" ${component})
write_basic_package_version_file(driveops-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/driveops-config.cmake "${PROJECT_BINARY_DIR}/driveops-config-version.cmake"
        DESTINATION "${package_folder}" ${component})
