// All that differs between Linux, macOS and Windows. cmake/platform.cmake has the options that differ.
#pragma once

#include <cstdint>
#include <string>

// Stands before a C function that a binding's library exports.
#ifdef _WIN32
#define DRIVEOPS_EXPORT __declspec(dllexport)
#else
#define DRIVEOPS_EXPORT [[gnu::visibility("default")]]
#endif

// Stands before a member that takes no room if it is empty.
#ifdef _MSC_VER
#define DRIVEOPS_NO_UNIQUE_ADDRESS [[msvc::no_unique_address]]
#else
#define DRIVEOPS_NO_UNIQUE_ADDRESS [[no_unique_address]]
#endif

namespace driveops::platform {

// On Linux, only those that the process may run on. At least 1.
int count_processors();

// The time for which this thread has run. Windows counts it in ticks of about 16 ms.
int64_t thread_nanoseconds();

// As pthread_atfork. Windows has no fork.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

int64_t page_bytes();

// Whole pages to read and write, or null if the system refuses.
char* map_pages(int64_t bytes);

// Takes any range of mapped pages: a part of one mapping, or several that adjoin.
void unmap_pages(char* first, int64_t bytes);

// Lets a system that runs short of memory discard these pages' contents, until they are written again.
void offer_pages(char* first, int64_t bytes);

// For the whole pages within any block of memory. Only Linux takes this advice.
void advise_huge_pages(void* data, int64_t bytes);

// Keeps the library that holds this code until the process ends, even if whoever loaded it unloads it.
void pin_own_library();

// The rest serves CUDA, and so only Linux. Elsewhere each throws std::runtime_error, which says so.

// Where the library that holds this code is, with a closing slash.
std::string own_folder();

// Null if there is no such file. If there is one that does not load, `problem` says why.
void* load_library(const std::string& path, std::string& problem);

// Null unless the process has loaded it already.
void* find_loaded_library(const char* name);

// In that library, or in one that it depends on. Null if there is none.
void* find_symbol(void* library, const char* name);

}  // namespace driveops::platform
