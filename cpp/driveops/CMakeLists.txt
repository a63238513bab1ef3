# The framework-free core. Files named *_cpu.cpp are compiled once per instruction set, all others once.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS *_cpu.cpp)
list(REMOVE_ITEM sources ${kernel_sources})

# No contraction, so that geometry rounds alike wherever it is inlined; kernels fuse explicitly.
# The other two let branch-free loops vectorize, and change no value.
set(arithmetic -ffp-contract=off -fno-trapping-math -fno-math-errno)

# All but the CPU kernels. The CUDA library takes the few files of it that it calls.
add_library(driveops_base STATIC ${sources})
target_include_directories(driveops_base PUBLIC "${PROJECT_SOURCE_DIR}/cpp")
driveops_gcc_options(driveops_base ${arithmetic})
target_link_libraries(driveops_base PUBLIC ${CMAKE_DL_LIBS})

add_library(driveops_core STATIC $<TARGET_OBJECTS:driveops_base>)
add_library(driveops::driveops ALIAS driveops_core)
find_package(Threads REQUIRED)
target_include_directories(driveops_core PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp>"
                                                "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>")
target_compile_features(driveops_core PUBLIC cxx_std_20)
target_link_libraries(driveops_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
driveops_link_in_order(driveops_base)

function(add_instruction_set isa)
  if(local_isa AND NOT isa MATCHES "^(baseline|${local_isa})$")
    return()
  endif()
  add_library(driveops_${isa} OBJECT ${kernel_sources})
  target_include_directories(driveops_${isa} PRIVATE "${PROJECT_SOURCE_DIR}/cpp")
  target_compile_definitions(driveops_${isa} PRIVATE DRIVEOPS_ISA=${isa})
  driveops_gcc_options(driveops_${isa} ${arithmetic} ${ARGN})
  target_sources(driveops_core PRIVATE $<TARGET_OBJECTS:driveops_${isa}>)
  driveops_link_in_order(driveops_${isa})
endfunction()

# core/isa.cpp tests the processor for the same features.
add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT DRIVEOPS_ONE_ISA)
  set(avx2 -mavx2 -mfma -mf16c)
  # GCC would copy a struct of vectors in halves or with `rep movs`, and a load of a whole vector then waits for those.
  include(CheckCXXCompilerFlag)
  set(whole_moves -mmove-max=256 -mstore-max=256 -mmemcpy-strategy=libcall:-1:noalign)
  check_cxx_compiler_flag(-mmove-max=256 DRIVEOPS_HAS_WHOLE_MOVES)
  add_instruction_set(avx2 ${avx2} "$<$<BOOL:${DRIVEOPS_HAS_WHOLE_MOVES}>:${whole_moves}>")
  add_instruction_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
endif()

# A local build is quick to compile. Its baseline only keeps it correct, should it be moved to an older processor.
if(local_isa)
  target_compile_options(driveops_baseline PRIVATE $<IF:$<BOOL:${MSVC}>,/clang:-Og,-Og>)
  foreach(target driveops_base driveops_baseline driveops_${local_isa})
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <memory> <optional> <span> <string> <vector>)
  endforeach()
endif()
