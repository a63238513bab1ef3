// A caching allocator for large blocks of the host's memory. malloc gives those back to the system, which then clears
// each page again on its first use. That takes longer than most kernels, and does not scale with threads.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>

namespace driveops {

// Best fit over ranges of whole pages, which are split and coalesced, so that sizes may vary from call to call. It maps
// at most about twice the peak of what was in use at once. Any thread may call it.
class BlockCache {
 public:
  // malloc reuses smaller blocks well enough.
  static constexpr int64_t kMinBytes = int64_t{1} << 20;

  BlockCache() = default;
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache() { empty(); }

  // Uninitialised. Null if `bytes` is below kMinBytes, the limit is 0, or the system refuses.
  void* allocate(int64_t bytes);
  void release(void* block) noexcept;

  // Whether `block` is one that it has given out.
  [[nodiscard]] bool owns(void* block) const noexcept;

  // The bytes that are kept for reuse.
  [[nodiscard]] int64_t free_bytes() const;

  // The most that may be kept, which starts at 0. Returns the previous limit.
  int64_t set_limit(int64_t bytes);

  // Gives the system all that is kept.
  void empty() noexcept;

  // Gives the system as much as was never needed since the last such call.
  void trim_idle() noexcept;

  // To be called before a fork, and after it in both processes. The child then has an empty cache that nobody holds.
  void before_fork() noexcept;
  void after_fork() noexcept;

 private:
  using Ranges = std::map<char*, int64_t>;  // the bytes at each address

  Ranges::iterator map_range(int64_t bytes);
  void coalesce(Ranges::iterator range) noexcept;
  void shrink_to(int64_t bytes) noexcept;

  mutable std::mutex mutex_;
  Ranges live_;
  Ranges free_;
  int64_t limit_ = 0;
  int64_t live_bytes_ = 0;
  int64_t peak_live_bytes_ = 0;
  int64_t free_bytes_ = 0;
  int64_t idle_bytes_ = 0;  // the minimum of free_bytes_ since trim_idle
};

}  // namespace driveops
