#include "tests/members/grouped_job.h"

#include <algorithm>

#include "tests/support/drawn_case.h"

namespace tilecast::test {
namespace {

using reference::divide_up;
using reference::round_up;

int64_t elements(const Partition& partition) {
  return partition.capacity[0] * partition.capacity[1];
}

/// All bits are set.
Matrix blank(tilecast_dtype dtype, int64_t count) {
  const std::vector<uint8_t> bytes(reference::bytes_of(dtype, count), 0xFF);
  return Matrix::from_bytes(dtype, 1, count, bytes);
}

void place(const Matrix& part, Matrix& whole, int64_t offset) {
  if (part.codes.empty()) return;
  ASSERT_LE(offset + std::ssize(part.codes), whole.width) << "the slot is too short";
  std::ranges::copy(part.codes, whole.codes.begin() + offset);
}

/// Differs between neighbours, so that reading another member's scale or amax shows.
std::optional<float> for_member(std::optional<float> value, int64_t member) {
  return value ? std::optional(*value * static_cast<float>(1 + member % 3)) : std::nullopt;
}

Matrix for_members(float value, int64_t members) {
  Matrix values = Matrix::zeros(fp32, 1, members);
  for (int64_t member = 0; member < members; ++member) {
    values.set(0, member, for_member(value, member).value_or(0));
  }
  return values;
}

void overwrite(const DeviceMatrix& memory, const Matrix& values) {
  const std::vector<uint8_t> bytes = values.bytes();
  if (bytes.empty()) return;
  check(tilecast_memory_copy(device(), memory.buffer().data, bytes.data(), bytes.size(), nullptr));
}

}  // namespace

Partition draw_partition(const Case& c, const Grouping& grouping, Random& random) {
  const reference::Block steps = shape_steps(c.scheme);
  const bool uniform = !grouping.first_dims && !grouping.last_dims;
  const auto draw = [&](bool varies, int64_t most, int64_t step) {
    if (varies || uniform) step = std::max(step, grouping.alignment);
    if (!varies) return round_up(most, step);
    return random.one_in(6) ? 0 : round_up(random.between(1, most), step);
  };
  Partition partition;
  for (int64_t member = 0; member < grouping.members; ++member) {
    partition.rows.push_back(draw(grouping.first_dims, c.rows(), steps.rows));
    partition.widths.push_back(draw(grouping.last_dims, c.width(), steps.width));
  }
  partition.offsets.resize(grouping.members);
  const int64_t gap_step =
      std::max<int64_t>(grouping.alignment, reference::is_paired(c.scheme.dtype) ? 2 : 1);
  int64_t end = 0;
  for (int64_t turn = 0; turn < grouping.members; ++turn) {
    const int64_t member = grouping.offsets ? grouping.members - 1 - turn : turn;
    if (grouping.offsets && !uniform) end += gap_step * random.between(0, 9);
    partition.offsets[member] = end;
    end += partition.rows[member] * partition.widths[member];
  }
  const int64_t rows = partition.rows[0];
  const int64_t width = partition.widths[0];
  const int64_t spare = random.pick({0, 16});
  const auto enough = [&](int64_t count, int64_t step) {
    return std::max(round_up(count, step) + spare, step);
  };
  if (uniform) {
    partition.capacity = {rows * grouping.members, width};
  } else if (!grouping.last_dims) {
    partition.capacity = {enough(divide_up(end, width), steps.rows), width};
  } else if (!grouping.first_dims) {
    partition.capacity = {rows, enough(divide_up(end, rows), steps.width)};
  } else {
    partition.capacity = {1, enough(end, gap_step)};
  }
  return partition;
}

GroupedJob::GroupedJob(const Case& c, const Grouping& grouping, const Partition& partition)
    : first_dims(partition.rows),
      last_dims(partition.widths),
      offsets(partition.offsets),
      output(make_tensor(c.scheme)),
      plain({.scheme = c.scheme, .shape = {0, 0}, .noop = c.noop}),
      case_(c.settled()),
      wide_{blank(c.wide_dtype, elements(partition)),
            DeviceMatrix::input(blank(c.wide_dtype, elements(partition)))},
      restored_(make_slot(wide_.initial)) {
  const Scheme& scheme = case_.scheme;
  for (Tensor* tensor : {&input, &output, &restored}) {
    tensor->set_attribute(TILECAST_TENSOR_MEMBERS, grouping.members)
        .set_attribute(TILECAST_TENSOR_MEMBER_ALIGNMENT, grouping.alignment);
    // The other two rely on the output's.
    if (tensor != &output && c.seed % 2 == 0) continue;
    if (grouping.first_dims) tensor->set_slot(TILECAST_SLOT_FIRST_DIMS, first_dims.buffer());
    if (grouping.last_dims) tensor->set_slot(TILECAST_SLOT_LAST_DIMS, last_dims.buffer());
    if (grouping.offsets) tensor->set_slot(TILECAST_SLOT_OFFSETS, offsets.buffer());
  }
  input.set_slot(TILECAST_SLOT_DATA, wide_.memory.buffer(partition.capacity));
  restored.set_slot(TILECAST_SLOT_DATA, restored_.memory.buffer(partition.capacity));

  const auto add_planned = [&](tilecast_slot slot) {
    Buffer planned = output.plan_slot(slot);
    if (scheme.is_int4() && slot == TILECAST_SLOT_SCALE_INV) planned.dtype = scheme.integer_scales;
    add_slot(slot, blank(planned.dtype, planned.rows() * planned.width()), planned.extents());
  };
  const auto add_direction = [&](tilecast_slot data, tilecast_slot scales) {
    add_slot(data, blank(scheme.dtype, elements(partition)), partition.capacity);
    if (reference::is_wide(scheme.dtype)) return;
    add_planned(scales);
  };
  if (scheme.rowwise) add_direction(TILECAST_SLOT_DATA, TILECAST_SLOT_SCALE_INV);
  if (scheme.has_zero_points()) add_planned(TILECAST_SLOT_ZERO_POINT);
  if (scheme.has_columnwise()) {
    add_direction(TILECAST_SLOT_COLUMNWISE_DATA, TILECAST_SLOT_COLUMNWISE_SCALE_INV);
  }
  const auto add_scalars = [&](tilecast_slot slot, std::optional<float> value, bool needed) {
    if (!value && !needed) return;
    add_slot(slot, for_members(value.value_or(1e30F), grouping.members), {grouping.members});
  };
  add_scalars(TILECAST_SLOT_SCALE, scheme.scale, c.keeps_scale);
  add_scalars(TILECAST_SLOT_AMAX, case_.amax, scheme.scales_currently());
  add_scalars(TILECAST_SLOT_COLUMNWISE_AMAX, case_.columnwise_amax,
              scheme.scales_currently() && scheme.hadamard);
  repartition(partition);
}

GroupedJob::Slot GroupedJob::make_slot(const Matrix& initial) {
  return {initial, DeviceMatrix::output(initial)};
}

void GroupedJob::add_slot(tilecast_slot slot, const Matrix& initial,
                          const std::vector<int64_t>& shape) {
  output.set_slot(slot,
                  slots_.emplace(slot, make_slot(initial)).first->second.memory.buffer(shape));
}

void GroupedJob::repartition(const Partition& partition) {
  first_dims.write(partition.rows);
  last_dims.write(partition.widths);
  offsets.write(partition.offsets);
  // Between the members: NaNs, and values that would raise any amax.
  for (int64_t index = 0; index < wide_.initial.width; index += 2) {
    wide_.initial.set(0, index, reference::largest(case_.wide_dtype));
  }
  members_.clear();
  for (int64_t index = 0; index < std::ssize(partition.rows); ++index) {
    Case c = case_;
    c.shape = {partition.rows[index], partition.widths[index]};
    c.seed += index;
    c.scheme.scale = for_member(c.scheme.scale, index);
    c.amax = for_member(c.amax, index);
    c.columnwise_amax = for_member(c.columnwise_amax, index);
    c = c.settled();
    Member& member = members_.emplace_back(Member{c, partition.offsets[index], {}});
    if (c.rows() * c.width() == 0) continue;
    const Matrix values = c.make_input();
    place(values, wide_.initial, member.offset);
    member.result = reference::quantize_fully(values, c.wide_dtype, c.scheme, index);
  }
  overwrite(wide_.memory, wide_.initial);
  overwrite(restored_.memory, restored_.initial);
  for (const auto& [name, slot] : slots_) overwrite(slot.memory, slot.initial);
}

tilecast_status GroupedJob::quantize(tilecast_stream stream) const {
  return tilecast_quantize(input.handle(), output.handle(), plain.config.handle(), stream);
}

tilecast_status GroupedJob::dequantize() const {
  return tilecast_dequantize(output.handle(), restored.handle(), nullptr);
}

tilecast_status GroupedJob::compute_amax() const {
  return tilecast_compute_amax(input.handle(), output.handle(), plain.config.handle(), nullptr);
}

GroupedJob::Contents GroupedJob::contents(bool initial) const {
  Contents result;
  for (const auto& [name, slot] : slots_)
    result[name] = initial ? slot.initial : slot.memory.read();
  return result;
}

testing::AssertionResult GroupedJob::holds(const Contents& expected) const {
  for (const auto& [name, slot] : slots_) {
    if (auto result = slot.memory.holds(expected.at(name)); !result) {
      return result << " in slot " << name << " of " << case_;
    }
  }
  return wide_.memory.holds(wide_.initial) << " in the input";
}

testing::AssertionResult GroupedJob::quantized(std::optional<int64_t> trusted) const {
  const Scheme& scheme = case_.scheme;
  const bool current = scheme.scales_currently();
  Contents expected = contents(!trusted);
  std::map<tilecast_slot, int64_t> scales_end;
  for (int64_t index = 0; index < trusted.value_or(std::ssize(members_)); ++index) {
    const auto& [c, offset, result] = members_[index];
    const auto put = [&](tilecast_slot slot, const Matrix& values, int64_t start) {
      if (expected.contains(slot)) place(values, expected[slot], start);
    };
    const auto put_scales = [&](tilecast_slot slot, const Matrix& scales) {
      put(slot, scales, scheme.is_per_tensor() ? index : scales_end[slot]);
      scales_end[slot] += std::ssize(scales.codes);
    };
    const auto put_amax = [&](tilecast_slot slot, std::optional<float> before, float found) {
      if (scheme.is_nvfp4() && !current) return;
      put(slot, Matrix::scalar(std::max(found, current ? 0 : before.value_or(0))), index);
    };
    put(TILECAST_SLOT_DATA, result.rowwise.data, offset);
    put(TILECAST_SLOT_COLUMNWISE_DATA, result.columnwise.data, offset);
    put_scales(TILECAST_SLOT_SCALE_INV, result.rowwise.scale_inv);
    put_scales(TILECAST_SLOT_ZERO_POINT, result.rowwise.zero_point);
    put_scales(TILECAST_SLOT_COLUMNWISE_SCALE_INV, result.columnwise.scale_inv);
    put_amax(TILECAST_SLOT_AMAX, c.amax, result.amax);
    put_amax(TILECAST_SLOT_COLUMNWISE_AMAX, c.columnwise_amax, result.columnwise_amax);
    if (current && c.rows() * c.width() != 0) {
      put(TILECAST_SLOT_SCALE, Matrix::scalar(reference::current_scale(result.amax, scheme)),
          index);
    }
  }
  return holds(expected);
}

testing::AssertionResult GroupedJob::dequantized(std::optional<int64_t> trusted) const {
  Matrix expected = trusted ? restored_.memory.read() : restored_.initial;
  for (int64_t index = 0; index < trusted.value_or(std::ssize(members_)); ++index) {
    const auto& [c, offset, result] = members_[index];
    if (c.rows() * c.width() == 0) continue;
    place(reference::dequantize(c.scheme.rowwise ? result.rowwise : result.columnwise,
                                dequantizing_scheme(c, result), c.wide_dtype),
          expected, offset);
  }
  return restored_.memory.holds(expected) << " in what is dequantized of " << case_;
}

testing::AssertionResult GroupedJob::has_amax(std::optional<int64_t> trusted) const {
  Contents expected = contents(true);
  for (const auto& [slot, field] :
       {std::pair{TILECAST_SLOT_AMAX, &Result::amax},
        std::pair{TILECAST_SLOT_COLUMNWISE_AMAX, &Result::columnwise_amax}}) {
    if (!expected.contains(slot)) continue;
    expected[slot] = slots_.at(slot).memory.read();
    for (int64_t index = 0; index < trusted.value_or(std::ssize(members_)); ++index) {
      expected[slot].set(0, index, members_[index].result.*field);
    }
  }
  return holds(expected);
}

testing::AssertionResult GroupedJob::untouched() const {
  if (auto result = restored_.memory.untouched(); !result) return result;
  return holds(contents(true));
}

}  // namespace tilecast::test
