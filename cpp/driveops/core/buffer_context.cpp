#include "driveops/core/buffer_context.h"

#include <algorithm>
#include <string>

#include "driveops/core/arithmetic.h"
#include "driveops/core/checker.h"
#include "driveops/core/memory.h"

namespace driveops {
namespace {

[[noreturn]] void fail(std::string_view argument, std::string_view expectation, std::string_view fact) {
  Checker("BufferContext").fail(argument, expectation, fact);
}

std::span<std::byte> checked(std::string_view name, std::span<std::byte> memory) {
  const auto offset = reinterpret_cast<uintptr_t>(memory.data()) % kCacheLineBytes;
  if (offset != 0) fail(name, "on a 64-byte boundary", "one " + std::to_string(offset) + " bytes past it");
  if (memory.data() == nullptr && !memory.empty()) fail(name, "memory", "null");
  return memory;
}

void check_size(std::string_view name, std::span<std::byte> memory, int64_t bytes) {
  if (bytes <= std::ssize(memory)) return;
  fail(name, "as large as a Planner says, which is at least " + std::to_string(bytes) + " bytes",
       std::to_string(memory.size()));
}

}  // namespace

BufferContext::BufferContext(Context& device, std::span<std::byte> scratch, std::span<std::byte> results)
    : device_(device),
      scratch_(checked("scratch", scratch).data(), std::ssize(scratch)),
      results_(checked("results", results)) {
  if (device.is_planning()) fail("device", "a context that computes, such as a CpuContext", "a Planner");
}

BufferContext::BufferContext(Context& device, std::span<std::byte> scratch, std::initializer_list<ResultBuffer> results)
    : BufferContext(device, scratch, std::span<std::byte>()) {
  Checker("BufferContext").integer("the number of results", std::ssize(results), 1, std::ssize(named_));
  for (const auto& [name, memory] : results) named_[num_named_++].buffer = {name, checked(name, memory)};
}

void BufferContext::release_results() noexcept {
  taken_bytes_ = 0;
  for (Named& named : named_) named.is_taken = false;
}

void* BufferContext::allocate_output(DType dtype, const Dims& sizes, const Dims& strides) {
  return allocate_result({kOnlyResult, dtype, sizes, strides});
}

void* BufferContext::allocate_result(const Result& result) {
  if (num_named_ == 0) {
    if (result.bytes() == 0) return results_.data();
    const int64_t begin = round_up(taken_bytes_, kCacheLineBytes);
    check_size("results", results_, begin + result.bytes());
    taken_bytes_ = begin + result.bytes();
    return &results_[begin];
  }
  const std::span all(named_.data(), num_named_);
  const auto named = std::ranges::find(all, result.name, [](const Named& each) { return each.buffer.name; });
  if (named == all.end()) fail("results", "a buffer for each result", std::string("none for ") + result.name);
  if (named->is_taken) fail(result.name, "the result of one call until release_results()", "a second call");
  check_size(result.name, named->buffer.memory, result.bytes());
  named->is_taken = true;
  return named->buffer.memory.data();
}

}  // namespace driveops
