// Parallel LSD radix sort, over only those bits in which the keys differ.
#include "driveops/core/radix_sort.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "driveops/core/workers.h"

namespace driveops {
namespace {

constexpr int kMaxDigitBits = 11;

struct Pairs {
  uint64_t* keys;
  int32_t* values;
};

struct Digit {
  int64_t shift;
  int64_t num_buckets;

  [[nodiscard]] uint64_t of(uint64_t key) const { return key >> shift & (num_buckets - 1); }
};

// `cursors` has the buckets of each part.
void sort_by_digit(const Workers& workers, const Partition& parts, const Digit& digit, const Pairs& from,
                   const Pairs& to, int32_t* cursors) {
  const int64_t num_parts = parts.count();
  workers.run(num_parts, [=](int64_t part, int) {
    int32_t* sizes = cursors + (part * digit.num_buckets);
    std::fill_n(sizes, digit.num_buckets, 0);
    for (const uint64_t key : std::span(from.keys + parts[part].begin, parts[part].size())) ++sizes[digit.of(key)];
  });
  int32_t start = 0;
  for (int64_t bucket = 0; bucket < digit.num_buckets; ++bucket) {
    for (int64_t part = 0; part < num_parts; ++part)
      start += std::exchange(cursors[(part * digit.num_buckets) + bucket], start);
  }
  workers.run(num_parts, [&](int64_t part, int) {
    const Digit own = digit;  // which no store can then change
    int32_t* next = cursors + (part * own.num_buckets);
    for (auto [position, end] = parts[part]; position < end; ++position) {
      const int32_t target = next[own.of(from.keys[position])]++;
      to.keys[target] = from.keys[position];
      to.values[target] = from.values[position];
    }
  });
}

}  // namespace

void sort_by_key(Context& context, uint64_t* keys, int32_t* values, int64_t count) {
  if (context.is_planning() ? count < 2 : std::is_sorted(keys, keys + count)) return;
  const Workers workers(context, 8 * static_cast<double>(count));
  const Partition parts{count, ceil_div(count, workers.count())};
  // Few keys get few buckets.
  const int max_digit_bits = count < 1 << kMaxDigitBits ? 8 : kMaxDigitBits;
  const Scratch<int32_t> cursors(context, int64_t{workers.count()} << max_digit_bits);
  const Scratch<uint64_t> other_keys(context, count);
  const Scratch<int32_t> other_values(context, count);
  if (context.is_planning()) return;

  uint64_t varying = 0;
  for (const uint64_t key : std::span(keys, count)) varying |= key ^ keys[0];
  const int lowest = std::countr_zero(varying);
  const auto num_bits = static_cast<int64_t>(std::bit_width(varying >> lowest));
  const int64_t digit_bits = ceil_div(num_bits, ceil_div(num_bits, max_digit_bits));
  Pairs from{keys, values};
  Pairs to{other_keys.data(), other_values.data()};
  for (int64_t done = 0; done < num_bits; done += digit_bits, std::swap(from, to))
    sort_by_digit(workers, parts, {lowest + done, int64_t{1} << digit_bits}, from, to, cursors.data());
  if (from.keys == keys) return;
  workers.run(parts.count(), [&](int64_t part, int) {
    const auto [begin, end] = parts[part];
    std::copy(from.keys + begin, from.keys + end, keys + begin);
    std::copy(from.values + begin, from.values + end, values + begin);
  });
}

}  // namespace driveops
