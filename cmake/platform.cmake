# The compiler's and the linker's options that differ between Linux, macOS and Windows.
# cpp/driveops/core/platform.h has the code that differs.

# cl.exe has no vector types. MinGW has, but the exceptions that it throws would end a torch that was built with cl.exe.
if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC" OR (MINGW AND SKBUILD))
  message(FATAL_ERROR "On Windows, driveops needs clang-cl. Install Visual Studio's \"C++ Clang tools for Windows\", and "
                      "build in its x64 Native Tools prompt after `set CMAKE_GENERATOR=Ninja` and `set CXX=clang-cl`.")
endif()

if(MSVC)
  add_compile_options(/W4) # clang-cl's -Wall is every warning that there is
  # Without the first, a std::mutex crashes where Python has loaded an older msvcp140.dll than the compiler's.
  add_compile_definitions(_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR _CRT_SECURE_NO_WARNINGS)
else()
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
endif()
if(WIN32)
  add_compile_definitions(NOMINMAX)
endif()

# Gives a target options in GCC's spelling. clang-cl would ignore some of them, and then fuse products with sums.
function(driveops_gcc_options target)
  set(options ${ARGN})
  if(MSVC)
    list(TRANSFORM options REPLACE "^-([a-z])" "/clang:-\\1")
  endif()
  target_compile_options(${target} PRIVATE ${options})
endfunction()

# Of an inline function that was compiled for several instruction sets, the linker keeps the first copy that it meets.
# tools/check_isa_symbols.sh shows that GCC leaves no such copies, but Microsoft's standard library may. So on Windows
# the core's objects are linked by name, ahead of its archive, in the order of these calls: the slowest set first.
function(driveops_link_in_order objects)
  if(WIN32)
    target_link_libraries(driveops_core INTERFACE "$<BUILD_INTERFACE:$<TARGET_OBJECTS:${objects}>>")
  endif()
endfunction()

# Makes a library libNAME.so, or libNAME.dll, with no undefined symbol, which exports only what matches `pattern`.
function(driveops_make_loadable target pattern)
  set_target_properties(${target} PROPERTIES PREFIX lib)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/exports.txt")
  if(APPLE)
    file(CONFIGURE OUTPUT "${script}" CONTENT "_${pattern}\n")
    target_link_options(${target} PRIVATE "LINKER:-exported_symbols_list,${script}")
  elseif(NOT WIN32) # which exports only what has DRIVEOPS_EXPORT
    file(CONFIGURE OUTPUT "${script}" CONTENT "{ global: ${pattern}; local: *; };\n")
    target_link_options(${target} PRIVATE "LINKER:--version-script=${script}" LINKER:--no-undefined)
  endif()
endfunction()
