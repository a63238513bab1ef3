include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/driveops-targets.cmake")

foreach(driveops_component IN LISTS driveops_FIND_COMPONENTS)
  if(TARGET driveops::${driveops_component})
    set(driveops_${driveops_component}_FOUND TRUE)
  elseif(driveops_FIND_REQUIRED_${driveops_component})
    set(driveops_FOUND FALSE)
    string(CONCAT driveops_NOT_FOUND_MESSAGE "This installation lacks the component \"${driveops_component}\". "
                  "For \"cuda\", driveops must be built with -DDRIVEOPS_CUDA=ON.")
  endif()
endforeach()
