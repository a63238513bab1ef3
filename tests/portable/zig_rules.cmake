# Where zig's commands differ from those that CMake knows for a platform.
set(CMAKE_CXX_CREATE_STATIC_LIBRARY "<CMAKE_COMMAND> -E rm -f <TARGET>" "\"${ZIG}\" ar qcs <TARGET> <OBJECTS>")
set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared) # it makes no bundles for macOS
