#include "support/harness.h"

#include <cstdio>
#include <stdexcept>
#include <vector>

#include "driveops/core/isa.h"

namespace driveops::testing {
namespace {

struct Test {
  std::string name;
  void (*body)();
};

std::vector<Test>& all_tests() {
  static std::vector<Test> tests;
  return tests;
}

bool passes(const Test& test) {
  try {
    test.body();
    return true;
  } catch (const std::exception& error) {
    std::printf("FAILED %s: %s\n", test.name.c_str(), error.what());
    return false;
  }
}

}  // namespace

Registration::Registration(const char* name, void (*body)()) noexcept { all_tests().push_back({name, body}); }

void fail(const std::string& message) { throw std::runtime_error(message); }

void expect(bool holds, const char* condition, const char* file, int line) {
  if (!holds) fail(std::string(file) + ":" + std::to_string(line) + ": expected " + condition);
}

void expect_refusal(std::string_view part, FunctionRef<void()> body) {
  try {
    body();
  } catch (const std::invalid_argument& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos) return;
    fail("expected an error about " + std::string(part) + ", got: " + error.what());
  }
  fail("expected an error about " + std::string(part) + ", got none");
}

}  // namespace driveops::testing

// Runs each test on each instruction set. An argument selects the tests whose names contain it.
int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IONBF, 0);  // a sanitizer ends the process without flushing
  int passed = 0;
  int failed = 0;
  for (const driveops::Isa isa : driveops::supported_isas()) {
    std::printf("instruction set: %s\n", driveops::isa_name(isa));
    driveops::set_active_isa(driveops::isa_name(isa));
    for (const auto& test : driveops::testing::all_tests()) {
      if (argc > 1 && test.name.find(argv[1]) == std::string::npos) continue;
      ++(driveops::testing::passes(test) ? passed : failed);
    }
  }
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed == 0 && passed > 0 ? 0 : 1;
}
