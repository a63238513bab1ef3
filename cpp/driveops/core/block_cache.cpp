#include "driveops/core/block_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "driveops/core/arithmetic.h"
#include "driveops/core/memory.h"
#include "driveops/core/platform.h"

namespace driveops {
namespace {

// More than any machine maps, and far from overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 56;

int64_t whole_pages(int64_t bytes) { return round_up(bytes, platform::page_bytes()); }

// The call's cost would show on small blocks, and a part of a huge page would split it.
void offer_if_large(char* block, int64_t bytes) {
  if (bytes < 32 * kHugePageBytes) return;
  const auto head = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(block) % kHugePageBytes);
  platform::offer_pages(block + head, (bytes - head) / kHugePageBytes * kHugePageBytes);
}

}  // namespace

void* BlockCache::allocate(int64_t bytes) {
  if (bytes < kMinBytes || bytes > kMaxBytes) return nullptr;
  bytes = whole_pages(bytes);
  const std::scoped_lock lock(mutex_);
  if (limit_ == 0) return nullptr;
  const auto fit = [&](const auto& range) { return range.second >= bytes ? range.second : INT64_MAX; };
  auto best = std::ranges::min_element(free_, {}, fit);
  if (best == free_.end() || best->second < bytes) best = map_range(bytes);
  if (best == free_.end()) return nullptr;

  char* block = best->first;
  live_.emplace(block, bytes);
  auto rest = free_.extract(best);
  rest.key() += bytes;
  rest.mapped() -= bytes;
  if (rest.mapped() > 0) free_.insert(std::move(rest));
  free_bytes_ -= bytes;
  live_bytes_ += bytes;
  peak_live_bytes_ = std::max(peak_live_bytes_, live_bytes_);
  idle_bytes_ = std::min(idle_bytes_, free_bytes_);
  return block;
}

void BlockCache::release(void* block) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto range = free_.insert(live_.extract(static_cast<char*>(block))).position;
  offer_if_large(range->first, range->second);
  live_bytes_ -= range->second;
  free_bytes_ += range->second;
  coalesce(range);
  shrink_to(limit_);
}

bool BlockCache::owns(void* block) const noexcept {
  const std::scoped_lock lock(mutex_);
  return live_.contains(static_cast<char*>(block));
}

int64_t BlockCache::free_bytes() const {
  const std::scoped_lock lock(mutex_);
  return free_bytes_;
}

int64_t BlockCache::set_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  shrink_to(bytes);
  return std::exchange(limit_, bytes);
}

void BlockCache::empty() noexcept {
  const std::scoped_lock lock(mutex_);
  shrink_to(0);
  peak_live_bytes_ = live_bytes_;
}

void BlockCache::trim_idle() noexcept {
  const std::scoped_lock lock(mutex_);
  shrink_to(free_bytes_ - idle_bytes_);
  idle_bytes_ = free_bytes_;
}

void BlockCache::before_fork() noexcept {
  mutex_.lock();
  shrink_to(0);  // or each process would copy these pages when it writes them
}

void BlockCache::after_fork() noexcept { mutex_.unlock(); }

// A new free range of `bytes`, or the end.
BlockCache::Ranges::iterator BlockCache::map_range(int64_t bytes) {
  const int64_t live_bytes = live_bytes_ + bytes;
  // A new peak needs no more than without a cache. Below it, there is room for ranges that later calls will fit.
  shrink_to(live_bytes > peak_live_bytes_ ? 0 : (2 * peak_live_bytes_) - live_bytes);
  char* first = platform::map_pages(bytes);
  if (first == nullptr) {
    shrink_to(0);  // for the allocator that the caller tries next
    return free_.end();
  }
  platform::advise_huge_pages(first, bytes);
  const auto range = free_.emplace(first, bytes).first;
  free_bytes_ += bytes;
  return range;
}

void BlockCache::coalesce(Ranges::iterator range) noexcept {
  const auto join_next = [&](Ranges::iterator lower) {
    const auto upper = std::next(lower);
    if (upper == free_.end() || lower->first + lower->second != upper->first) return;
    lower->second += upper->second;
    free_.erase(upper);
  };
  join_next(range);
  if (range != free_.begin()) join_next(std::prev(range));
}

// The smallest ranges go first, since the fewest requests fit them.
void BlockCache::shrink_to(int64_t bytes) noexcept {
  while (free_bytes_ > bytes) {
    const auto range = std::ranges::min_element(free_, {}, &Ranges::value_type::second);
    const int64_t excess = std::min(whole_pages(free_bytes_ - bytes), range->second);
    range->second -= excess;
    free_bytes_ -= excess;
    platform::unmap_pages(range->first + range->second, excess);
    if (range->second == 0) free_.erase(range);
  }
  idle_bytes_ = std::min(idle_bytes_, free_bytes_);
}

}  // namespace driveops
