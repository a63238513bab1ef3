file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)

add_executable(driveops_tests ${test_sources})
target_include_directories(driveops_tests PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(driveops_tests PRIVATE driveops_core)

# The time limit is what fails a kernel whose work follows a huge coordinate.
add_test(NAME core COMMAND driveops_tests)
set_tests_properties(core PROPERTIES TIMEOUT 900)
