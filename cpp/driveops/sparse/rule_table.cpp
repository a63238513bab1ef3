#include "driveops/sparse/rule_table.h"

#include <algorithm>
#include <span>
#include <string>

#include "driveops/core/any_array.h"
#include "driveops/core/workers.h"

namespace driveops {
namespace {

bool is_readable(const TensorView& rules) { return rules.dtype == DType::kInt32 && rules.strides[1] == 1; }

void narrow_rules(Context& context, const TensorView& rules, int32_t* narrowed) {
  const AnyTensor<2> entries(rules);
  const int64_t num_outputs = rules.sizes[1];
  Workers(context, 4 * static_cast<double>(rules.numel())).run_ranges(num_outputs, [&](Range outputs, int) {
    for (int64_t tap = 0; tap < rules.sizes[0]; ++tap) {
      for (int64_t output = outputs.begin; output < outputs.end; ++output)
        narrowed[(tap * num_outputs) + output] = narrowed_row(entries.integer_at(tap, output));
    }
  });
}

// Without a branch on whether an entry names a row, which no processor could predict.
void invert_tap(const Rules& rules, int64_t tap, int32_t* inverse) {
  const int32_t* entries = rules.of_tap(tap);
  const auto num_inputs = static_cast<int32_t>(rules.num_inputs);
  std::fill_n(inverse, num_inputs, kNoRow);
  constexpr int64_t kBlockOutputs = 1024;
  const Partition blocks{rules.num_outputs, kBlockOutputs};
  int32_t num_named = 0;
  for (int64_t block = 0; block < blocks.count(); ++block) {
    int32_t naming[kBlockOutputs];
    int count = 0;
#pragma GCC unroll 4
    for (auto output = static_cast<int32_t>(blocks[block].begin); output < blocks[block].end; ++output) {
      naming[count] = output;
      count += entries[output] >= 0 ? 1 : 0;
    }
    for (const int32_t output : std::span(naming, count)) {
      if (entries[output] >= num_inputs) rules.refuse(entries[output]);
      inverse[entries[output]] = output;
    }
    num_named += count;
  }
  if (std::count(inverse, inverse + num_inputs, kNoRow) != num_inputs - num_named) {
    Checker(rules.operator_name)
        .fail("rules", "such that no tap names a row twice", "a repeat in tap " + std::to_string(tap));
  }
}

}  // namespace

void Rules::refuse(int32_t entry) const {
  Checker(operator_name)
      .fail("rules", "below the number of input rows, " + std::to_string(num_inputs),
            std::to_string(entry) + (entry == kBadRow ? " or more" : ""));
}

Rules Rules::grouped_in(const int32_t* grouped) const {
  return {grouped, num_outputs, num_taps, num_outputs, num_inputs, operator_name, grouped + (num_taps * num_outputs)};
}

Rules Rules::mirrored() const {
  return {
      of_tap(std::max<int64_t>(num_taps - 1, 0)), -tap_stride, num_taps, num_outputs, num_inputs, operator_name, order};
}

void check_rules(const Checker& check, const TensorView& rules, Axis num_taps, const char* inputs, int64_t num_inputs) {
  check.indices("rules", rules, {num_taps, "M"});
  if (rules.sizes[0] > kMostTaps || rules.sizes[1] > kMostSites)
    check.fail("rules", "of at most 2^15 taps and under 2^31 - 1 rows", rules.sizes.to_string());
  if (num_inputs > kMostSites) check.fail(inputs, "of under 2^31 - 1 rows", std::to_string(num_inputs));
}

RuleTable::RuleTable(Context& context, const char* operator_name, const TensorView& rules, int64_t num_inputs)
    : copy_(context, is_readable(rules) ? 0 : rules.numel()),
      rules_{rules.as<int32_t>(), rules.strides[0], rules.sizes[0], rules.sizes[1], num_inputs, operator_name} {
  if (rules.numel() == 0) rules_.tap_stride = 0;
  if (copy_.data() == nullptr) return;
  if (context.cuda() != nullptr) {
    DRIVEOPS_CUDA_KERNEL(context, narrow_rules_cuda)(context, rules, copy_.data());
  } else {
    narrow_rules(context, rules, copy_.data());
  }
  rules_.entries = copy_.data();
  rules_.tap_stride = rules_.num_outputs;
}

void invert_rules(Context& context, const Rules& rules, int32_t* inverse) {
  if (context.cuda() != nullptr) return DRIVEOPS_CUDA_KERNEL(context, invert_rules_cuda)(context, rules, inverse);
  const Workers workers(context, 4 * static_cast<double>(rules.num_taps * (rules.num_inputs + rules.num_outputs)));
  workers.run(rules.num_taps, [&](int64_t tap, int) { invert_tap(rules, tap, inverse + (tap * rules.num_inputs)); });
}

InverseTable::InverseTable(Context& context, const Rules& rules, bool mirrored)
    : entries_(context, mirrored ? 0 : rules.num_taps * rules.num_inputs),
      rules_{entries_.data(),  rules.num_inputs,  rules.num_taps,
             rules.num_inputs, rules.num_outputs, rules.operator_name} {
  if (!mirrored) {
    invert_rules(context, rules, entries_.data());
  } else if (rules.num_inputs == rules.num_outputs) {
    rules_ = rules.mirrored();
  } else {
    Checker(rules.operator_name)
        .fail("mirrored rules", "of one output for each input", std::to_string(rules.num_outputs));
  }
}

}  // namespace driveops
