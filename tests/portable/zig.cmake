# Cross-compiles for PLATFORM, which is windows or macos, with the clang, libc++ and system headers of the zig in ZIG.
# For Windows that is MinGW's ABI, so its libraries show that the code links, and are not for use with torch.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES PLATFORM ZIG)
set(CMAKE_CXX_COMPILER "${ZIG}" c++)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY) # zig's first link compiles libc++
set(CMAKE_USER_MAKE_RULES_OVERRIDE "${CMAKE_CURRENT_LIST_DIR}/zig_rules.cmake")
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
# A thread's whole stack is 512 KiB on macOS, and 1 MiB on Windows.
set(CMAKE_CXX_FLAGS_INIT "-g0 -Werror -Wframe-larger-than=131072")

if(PLATFORM STREQUAL "windows")
  set(CMAKE_SYSTEM_NAME Windows)
  set(CMAKE_SYSTEM_PROCESSOR AMD64)
  set(CMAKE_CXX_COMPILER_TARGET x86_64-windows-gnu)
  set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--stack,1048576)
  set(CMAKE_CROSSCOMPILING_EMULATOR wine)
else()
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_SYSTEM_PROCESSOR arm64)
  set(CMAKE_CXX_COMPILER_TARGET aarch64-macos.14.0)
endif()
