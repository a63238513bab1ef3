#include "driveops/core/platform.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <thread>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <ctime>
#endif

namespace driveops::platform {

#ifdef _WIN32

namespace {

// The pages from `address` on that share its state and its reservation.
MEMORY_BASIC_INFORMATION region_at(const char* address) {
  MEMORY_BASIC_INFORMATION region{};
  VirtualQuery(address, &region, sizeof(region));
  return region;
}

bool is_all_decommitted(const char* reservation) {
  const auto head = region_at(reservation);
  const auto next = region_at(reservation + head.RegionSize);
  return head.State == MEM_RESERVE && (next.State == MEM_FREE || next.AllocationBase != reservation);
}

}  // namespace

int64_t thread_nanoseconds() {
  FILETIME created{};
  FILETIME ended{};
  FILETIME in_kernel{};
  FILETIME in_user{};
  GetThreadTimes(GetCurrentThread(), &created, &ended, &in_kernel, &in_user);
  const auto nanoseconds = [](FILETIME time) {
    return ((int64_t{time.dwHighDateTime} << 32) + time.dwLowDateTime) * 100;
  };
  return nanoseconds(in_kernel) + nanoseconds(in_user);
}

void on_fork(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) {}

int64_t page_bytes() { return 4096; }

char* map_pages(int64_t bytes) {
  return static_cast<char*>(VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

// Windows takes memory back by the page, but addresses only by the whole reservation, and no call may span two.
void unmap_pages(char* first, int64_t bytes) {
  for (const char* end = first + bytes; first < end;) {
    const auto region = region_at(first);
    const size_t part = std::min<size_t>(region.RegionSize, end - first);
    VirtualFree(first, part, MEM_DECOMMIT);
    auto* reservation = static_cast<char*>(region.AllocationBase);
    if (is_all_decommitted(reservation)) VirtualFree(reservation, 0, MEM_RELEASE);
    first += part;
  }
}

void offer_pages(char* first, int64_t bytes) { VirtualAlloc(first, bytes, MEM_RESET, PAGE_READWRITE); }

void pin_own_library() {
  HMODULE own = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&pin_own_library), &own);
}

#else  // Linux and macOS

namespace {

std::string own_path() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&own_path), &own);
  return own.dli_fname;
}

}  // namespace

int64_t thread_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (now.tv_sec * int64_t{1'000'000'000}) + now.tv_nsec;
}

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) { pthread_atfork(before, in_parent, in_child); }

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

char* map_pages(int64_t bytes) {
  void* first = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return first == MAP_FAILED ? nullptr : static_cast<char*>(first);
}

void unmap_pages(char* first, int64_t bytes) { munmap(first, bytes); }

void offer_pages(char* first, int64_t bytes) { madvise(first, bytes, MADV_FREE); }

void pin_own_library() { dlopen(own_path().c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE); }

#endif

#ifdef __linux__

int count_processors() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  return std::max(CPU_COUNT(&allowed), 1);
}

void advise_huge_pages(void* data, int64_t bytes) {
  const auto page = static_cast<size_t>(page_bytes());
  auto space = static_cast<size_t>(bytes);
  void* first_page = std::align(page, page, data, space);
  madvise(first_page, space - (space % page), MADV_HUGEPAGE);
}

std::string own_folder() {
  const std::string path = own_path();
  return path.substr(0, path.rfind('/') + 1);
}

void* load_library(const std::string& path, std::string& problem) {
  // One that is loaded already is found by its name, even if that is relative to an earlier working directory.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the state of dlerror is per thread
  if (library == nullptr && access(path.c_str(), F_OK) == 0) problem = dlerror();
  return library;
}

void* find_loaded_library(const char* name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD); }

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

#else  // macOS and Windows

namespace {

[[noreturn]] void refuse_cuda() {
  throw std::runtime_error(
      "driveops: the CUDA kernels run only on Linux. On Windows, use WSL 2, or tensors on the CPU");
}

}  // namespace

int count_processors() { return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1); }

void advise_huge_pages(void* /*data*/, int64_t /*bytes*/) {}

std::string own_folder() { refuse_cuda(); }
void* load_library(const std::string& /*path*/, std::string& /*problem*/) { refuse_cuda(); }
void* find_loaded_library(const char* /*name*/) { refuse_cuda(); }
void* find_symbol(void* /*library*/, const char* /*name*/) { refuse_cuda(); }

#endif

}  // namespace driveops::platform
