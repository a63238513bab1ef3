cmake_minimum_required(VERSION 3.22)
project(find_cars LANGUAGES CXX)

find_package(driveops 0.1 REQUIRED)
add_executable(find_cars find_cars.cpp)
target_link_libraries(find_cars PRIVATE driveops::driveops)

include(detect_boxes.cmake)
