// Declares tests and their expectations. A test fails by throwing.
#pragma once

#include <string>
#include <string_view>

#include "driveops/core/function_ref.h"

namespace driveops::testing {

struct Registration {
  Registration(const char* name, void (*body)()) noexcept;
};

[[noreturn]] void fail(const std::string& message);
void expect(bool holds, const char* condition, const char* file, int line);

// Expects `body` to throw std::invalid_argument with a message that contains `part`.
void expect_refusal(std::string_view part, FunctionRef<void()> body);

}  // namespace driveops::testing

#define TEST(name)                                     \
  void name();                                         \
  const Registration name##_registration(#name, name); \
  void name()

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
