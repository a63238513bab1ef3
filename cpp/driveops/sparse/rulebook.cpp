#include "driveops/sparse/rulebook.h"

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
    for (int64_t kernel_offset = 0; kernel_offset < rules.sizes[0]; ++kernel_offset) {
      for (int64_t output = outputs.begin; output < outputs.end; ++output)
        narrowed[(kernel_offset * num_outputs) + output] = narrowed_row(entries.integer_at(kernel_offset, output));
    }
  });
}

// Valid entries are compacted first, since a branch on them would be unpredictable.
void invert_offset(const Rulebook& rules, int64_t kernel_offset, int32_t* inverse) {
  const int32_t* entries = rules.at_offset(kernel_offset);
  const auto num_inputs = static_cast<int32_t>(rules.num_inputs);
  std::fill_n(inverse, num_inputs, kNoRow);
  constexpr int64_t kBlockOutputs = 1024;
  const Partition blocks{rules.num_outputs, kBlockOutputs};
  int32_t num_valid = 0;
  for (int64_t block = 0; block < blocks.count(); ++block) {
    int32_t valid_outputs[kBlockOutputs];
    int count = 0;
#pragma GCC unroll 4
    for (auto output = static_cast<int32_t>(blocks[block].begin); output < blocks[block].end; ++output) {
      valid_outputs[count] = output;
      count += entries[output] >= 0 ? 1 : 0;
    }
    for (const int32_t output : std::span(valid_outputs, count)) {
      if (entries[output] >= num_inputs) rules.fail_entry(entries[output]);
      inverse[entries[output]] = output;
    }
    num_valid += count;
  }
  if (std::count(inverse, inverse + num_inputs, kNoRow) != num_inputs - num_valid) {
    Checker(rules.operator_name)
        .fail("rules", "such that no tap names a row twice", "a repeat in tap " + std::to_string(kernel_offset));
  }
}

}  // namespace

void Rulebook::fail_entry(int32_t entry) const {
  Checker(operator_name)
      .fail("rules", "below the number of input rows, " + std::to_string(num_inputs),
            std::to_string(entry) + (entry == kBadRow ? " or more" : ""));
}

Rulebook Rulebook::grouped_in(const int32_t* grouped) const {
  return {grouped,
          num_outputs,
          kernel_volume,
          num_outputs,
          num_inputs,
          operator_name,
          grouped + (kernel_volume * num_outputs)};
}

Rulebook Rulebook::mirrored() const {
  return {at_offset(std::max<int64_t>(kernel_volume - 1, 0)),
          -offset_stride,
          kernel_volume,
          num_outputs,
          num_inputs,
          operator_name,
          order};
}

void check_rules(const Checker& check, const TensorView& rules, Axis kernel_volume, const char* inputs,
                 int64_t num_inputs) {
  check.indices("rules", rules, {kernel_volume, "M"});
  if (rules.sizes[0] > kMaxKernelVolume || rules.sizes[1] > kMaxSites)
    check.fail("rules", "of at most 2^15 taps and under 2^31 - 1 rows", rules.sizes.to_string());
  if (num_inputs > kMaxSites) check.fail(inputs, "of under 2^31 - 1 rows", std::to_string(num_inputs));
}

ContiguousRulebook::ContiguousRulebook(Context& context, const char* operator_name, const TensorView& rules,
                                       int64_t num_inputs)
    : copy_(context, is_readable(rules) ? 0 : rules.numel()),
      rules_{rules.as<int32_t>(), rules.strides[0], rules.sizes[0], rules.sizes[1], num_inputs, operator_name} {
  if (rules.numel() == 0) rules_.offset_stride = 0;
  if (copy_.data() == nullptr) return;
  if (context.cuda() != nullptr) {
    DRIVEOPS_CUDA_KERNEL(context, narrow_rules_cuda)(context, rules, copy_.data());
  } else {
    narrow_rules(context, rules, copy_.data());
  }
  rules_.entries = copy_.data();
  rules_.offset_stride = rules_.num_outputs;
}

void invert_rules(Context& context, const Rulebook& rules, int32_t* inverse) {
  if (context.cuda() != nullptr) return DRIVEOPS_CUDA_KERNEL(context, invert_rules_cuda)(context, rules, inverse);
  const Workers workers(context, 4 * static_cast<double>(rules.kernel_volume * (rules.num_inputs + rules.num_outputs)));
  workers.run(rules.kernel_volume, [&](int64_t kernel_offset, int) {
    invert_offset(rules, kernel_offset, inverse + (kernel_offset * rules.num_inputs));
  });
}

InverseRulebook::InverseRulebook(Context& context, const Rulebook& rules, bool mirrored)
    : entries_(context, mirrored ? 0 : rules.kernel_volume * rules.num_inputs),
      rules_{entries_.data(),  rules.num_inputs,  rules.kernel_volume,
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
