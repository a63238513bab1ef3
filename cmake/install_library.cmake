# What `cmake --install` gives a C++ program: the public headers, the core, and a package to find.
include(CMakePackageConfigHelpers)

install(FILES "${PROJECT_BINARY_DIR}/include/driveops/driveops.h" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/driveops")
foreach(header ${public_headers})
  cmake_path(GET header PARENT_PATH folder)
  install(FILES "cpp/driveops/${header}" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/driveops/${folder}")
endforeach()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/driveops")
set_target_properties(driveops_core PROPERTIES OUTPUT_NAME driveops EXPORT_NAME driveops)
install(TARGETS driveops_core EXPORT driveops-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT driveops-targets NAMESPACE driveops:: DESTINATION "${package_folder}")
write_basic_package_version_file(driveops-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/driveops-config.cmake "${PROJECT_BINARY_DIR}/driveops-config-version.cmake"
        DESTINATION "${package_folder}")
