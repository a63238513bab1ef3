#include "driveops/core/block_cache.h"

#include <algorithm>
#include <future>
#include <random>
#include <vector>

#include "support/harness.h"

namespace driveops::testing {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

struct Block {
  char* data;
  int64_t bytes;
};

// Allocates and releases at random, and calls `check(live_bytes)` after each step. Counts the blocks that lost a mark.
int churn(BlockCache& cache, unsigned seed, const auto& check) {
  std::mt19937 random(seed);
  std::vector<Block> live;
  int64_t live_bytes = 0;
  int damaged = 0;
  for (int step = 0; step < 2000 || !live.empty(); ++step) {
    if (step < 2000 && random() % 8 >= live.size()) {
      const int64_t bytes = kMiB + static_cast<int64_t>(random() % 48 << 16);
      const Block block{static_cast<char*>(cache.allocate(bytes)), bytes};
      for (int64_t at = 0; at < bytes; at += 1 << 16) *reinterpret_cast<char**>(block.data + at) = block.data;
      live.push_back(block);
      live_bytes += bytes;
    } else {
      std::swap(live[random() % live.size()], live.back());
      const Block block = live.back();
      for (int64_t at = 0; at < block.bytes; at += 1 << 16) {
        damaged += static_cast<int>(*reinterpret_cast<char**>(block.data + at) != block.data);
      }
      cache.release(block.data);
      live.pop_back();
      live_bytes -= block.bytes;
    }
    check(live_bytes);
  }
  return damaged;
}

TEST(block_cache_keeps_to_its_limit_and_to_twice_the_peak) {
  for (const int64_t limit : {5 * kMiB, 1000 * kMiB}) {
    BlockCache cache;
    cache.set_limit(limit);
    int64_t peak = 0;
    const auto check = [&](int64_t live_bytes) {
      peak = std::max(peak, live_bytes);
      EXPECT(cache.free_bytes() <= std::min(limit, (2 * peak) - live_bytes));
    };
    EXPECT(churn(cache, 0, check) == 0);
  }
}

TEST(block_cache_gives_threads_blocks_of_their_own) {
  BlockCache cache;
  cache.set_limit(30 * kMiB);
  auto other = std::async(std::launch::async, [&] { return churn(cache, 1, [&](int64_t) { cache.trim_idle(); }); });
  EXPECT(churn(cache, 2, [](int64_t) {}) == 0);
  EXPECT(other.get() == 0);
}

TEST(block_cache_splits_and_coalesces) {
  BlockCache cache;
  cache.set_limit(100 * kMiB);
  auto* whole = static_cast<char*>(cache.allocate(9 * kMiB));
  cache.release(whole);
  for (int64_t third = 0; third < 3; ++third) EXPECT(cache.allocate(3 * kMiB) == whole + (third * 3 * kMiB));
  for (const int64_t third : {0, 2, 1}) cache.release(whole + (third * 3 * kMiB));
  EXPECT(cache.allocate(9 * kMiB) == whole && cache.free_bytes() == 0);
  cache.release(whole);
}

TEST(block_cache_trims_what_no_call_needed) {
  BlockCache cache;
  cache.set_limit(100 * kMiB);
  cache.release(cache.allocate(50 * kMiB));
  cache.trim_idle();
  EXPECT(cache.free_bytes() == 50 * kMiB);
  cache.release(cache.allocate(2 * kMiB));
  cache.trim_idle();
  EXPECT(cache.free_bytes() == 2 * kMiB);
  cache.trim_idle();
  EXPECT(cache.free_bytes() == 0);
}

TEST(block_cache_declines_small_and_impossible_sizes) {
  BlockCache cache;
  EXPECT(cache.allocate(kMiB) == nullptr);
  cache.set_limit(kMiB);
  for (const int64_t bytes : {kMiB - 1, int64_t{1} << 55, INT64_MAX}) EXPECT(cache.allocate(bytes) == nullptr);
}

}  // namespace
}  // namespace driveops::testing
