#include "tests/support/cases.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace tilecast::test {
namespace {

const Scheme defaults;

/// Gathers the failures among a job's buffers.
class Findings {
 public:
  Findings& add(const char* buffer, const testing::AssertionResult& result) {
    if (!result) text_ += fmt::format("\n  {}: {}", buffer, result.message());
    return *this;
  }

  testing::AssertionResult verdict(const Case& c) const {
    if (text_.empty()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << c << text_;
  }

 private:
  std::string text_;
};

DeviceMatrix scalar_slot(std::optional<float> value) {
  return value ? DeviceMatrix::output(Matrix::scalar(*value)) : DeviceMatrix::output(fp32, 1, 1);
}

bool is_per_tensor(const Case& c) { return c.scheme.recipe == TILECAST_RECIPE_PER_TENSOR; }

bool scales_currently(const Case& c) { return is_per_tensor(c) && c.scheme.current_scaling; }

/// Per-tensor scaling has its one inverse scale even where there are no elements.
Matrix stored_scales(const Case& c, const Quantized& quantized) {
  const bool missing = is_per_tensor(c) && quantized.scale_inv.codes.empty();
  return missing ? Matrix::scalar(1) : quantized.scale_inv;
}

DeviceMatrix blank_like(const Matrix& matrix, Placement placement) {
  return DeviceMatrix::output(matrix.dtype, matrix.rows, matrix.width, placement);
}

}  // namespace

Matrix Case::make_input() const {
  return test::make_input(wide_dtype, rows(), width(), scheme, values, seed);
}

std::ostream& operator<<(std::ostream& stream, const Case& c) {
  const Scheme& s = c.scheme;
  stream << fmt::format("{} {} [{}] {}", name_of(s.recipe), name_of(c.wide_dtype),
                        fmt::join(c.shape, ", "), name_of(s.dtype));
  const auto show = [&](bool wanted, const char* name, const auto& value) {
    if (wanted) stream << fmt::format(" {}={}", name, value);
  };
  const auto show_placement = [&](const char* name, Placement placement) {
    show(placement.offset != 0 || placement.gap != 0, name,
         fmt::format("offset:{},gap:{}", placement.offset, placement.gap));
  };
  show(s.recipe == TILECAST_RECIPE_PER_GROUP, "group", s.group_size);
  show(s.layout != defaults.layout, "scales", name_of(s.layout));
  show(s.power_of_two, "pow2", "yes");
  show(s.current_scaling, "scale", c.keeps_scale ? "current-kept" : "current");
  show(s.scale.has_value(), "scale", s.scale.value_or(0));
  show(s.amax_epsilon != defaults.amax_epsilon, "amax_epsilon", s.amax_epsilon);
  show(s.group_eps != defaults.group_eps, "group_eps", s.group_eps);
  show(s.fp8_min != defaults.fp8_min, "fp8_min", s.fp8_min);
  show(s.fp8_max != defaults.fp8_max, "fp8_max", s.fp8_max);
  show(c.amax.has_value(), "amax", c.amax.value_or(0));
  show(c.noop.has_value(), "noop", c.noop.value_or(0));
  show_placement("wide", c.wide_placement);
  show_placement("data", c.data_placement);
  show_placement("scale_inv", c.scale_placement);
  return stream << " values=" << static_cast<int>(c.values) << " seed=" << c.seed;
}

Tensor make_tensor(const Scheme& scheme) {
  Tensor tensor = make_tensor(scheme.recipe);
  if (scheme.group_size != defaults.group_size) {
    tensor.set_attribute(TILECAST_TENSOR_GROUP_SIZE, scheme.group_size);
  }
  if (scheme.layout != defaults.layout) {
    tensor.set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, scheme.layout);
  }
  return tensor;
}

Config make_config(const Scheme& scheme) {
  Config config;
  if (scheme.power_of_two) config.set_int(TILECAST_CONFIG_POWER_OF_TWO_SCALES, 1);
  if (scheme.current_scaling) config.set_int(TILECAST_CONFIG_CURRENT_SCALING, 1);
  for (const auto& [option, field] :
       {std::pair{TILECAST_CONFIG_AMAX_EPSILON, &Scheme::amax_epsilon},
        std::pair{TILECAST_CONFIG_GROUP_EPS, &Scheme::group_eps},
        std::pair{TILECAST_CONFIG_FP8_MIN, &Scheme::fp8_min},
        std::pair{TILECAST_CONFIG_FP8_MAX, &Scheme::fp8_max}}) {
    if (scheme.*field != defaults.*field) config.set_float(option, scheme.*field);
  }
  return config;
}

QuantizeJob::QuantizeJob(const Case& c, Matrix input_values)
    : description(c),
      values(std::move(input_values)),
      expected(reference::quantize(values, c.scheme)),
      wide(DeviceMatrix::input(values, c.wide_placement)),
      data(blank_like(expected.data, c.data_placement)),
      scale_inv(blank_like(stored_scales(c, expected), c.scale_placement)),
      scale(scalar_slot(c.scheme.scale)),
      amax(scalar_slot(c.amax)),
      noop(scalar_slot(c.noop)),
      output(make_tensor(c.scheme)),
      config(make_config(c.scheme)) {
  input.set_slot(TILECAST_SLOT_DATA, wide.buffer(c.shape));
  output.set_slot(TILECAST_SLOT_DATA, data.buffer(c.shape));
  if (reference::is_fp8(c.scheme.dtype)) {
    output.set_slot(TILECAST_SLOT_SCALE_INV, scale_inv.buffer());
  }
  if (c.scheme.scale || c.keeps_scale) output.set_slot(TILECAST_SLOT_SCALE, scale.buffer({1}));
  if (c.amax || scales_currently(c)) output.set_slot(TILECAST_SLOT_AMAX, amax.buffer({1}));
  if (c.noop) {
    noop_flag.set_slot(TILECAST_SLOT_DATA, noop.buffer({1}));
    config.set_tensor(TILECAST_CONFIG_NOOP, noop_flag);
  }
}

tilecast_status QuantizeJob::run(tilecast_stream stream) const {
  return tilecast_quantize(input.handle(), output.handle(), config.handle(), stream);
}

testing::AssertionResult QuantizeJob::matches_reference() const {
  const Case& c = description;
  if (c.noop == 1.0F || values.codes.empty()) return untouched();

  const bool current = scales_currently(c);
  const bool writes_amax = current || c.amax;
  const bool writes_scale = current && (c.keeps_scale || c.scheme.scale);
  const float new_amax =
      writes_amax ? std::max(reference::amax(values), current ? 0 : c.amax.value_or(0)) : 0;
  return Findings()
      .add("amax", writes_amax ? amax.holds(Matrix::scalar(new_amax)) : amax.untouched())
      .add("scale", writes_scale
                        ? scale.holds(Matrix::scalar(reference::current_scale(new_amax, c.scheme)))
                        : scale.untouched())
      .add("scale_inv", reference::is_fp8(c.scheme.dtype) ? scale_inv.holds(expected.scale_inv)
                                                          : scale_inv.untouched())
      .add("data", data.holds(expected.data, &values))
      .add("input", wide.untouched())
      .add("noop", noop.untouched())
      .verdict(c);
}

testing::AssertionResult QuantizeJob::untouched() const {
  return Findings()
      .add("amax", amax.untouched())
      .add("scale", scale.untouched())
      .add("scale_inv", scale_inv.untouched())
      .add("data", data.untouched())
      .add("input", wide.untouched())
      .add("noop", noop.untouched())
      .verdict(description);
}

DequantizeJob::DequantizeJob(const Case& c)
    : DequantizeJob(c, make_quantized(c.rows(), c.width(), c.scheme, c.seed)) {}

DequantizeJob::DequantizeJob(const Case& c, Quantized input_values)
    : description(c),
      values(std::move(input_values)),
      data(DeviceMatrix::input(values.data, c.data_placement)),
      scale_inv(DeviceMatrix::input(stored_scales(c, values), c.scale_placement)),
      wide(DeviceMatrix::output(c.wide_dtype, c.rows(), c.width(), c.wide_placement)),
      input(make_tensor(c.scheme)) {
  input.set_slot(TILECAST_SLOT_DATA, data.buffer(c.shape));
  input.set_slot(TILECAST_SLOT_SCALE_INV, scale_inv.buffer());
  output.set_slot(TILECAST_SLOT_DATA, wide.buffer(c.shape));
}

tilecast_status DequantizeJob::run(tilecast_stream stream) const {
  return tilecast_dequantize(input.handle(), output.handle(), stream);
}

testing::AssertionResult DequantizeJob::matches_reference() const {
  const Matrix expected = reference::dequantize(values, description.scheme, description.wide_dtype);
  return Findings()
      .add("dequantized", wide.holds(expected, &values.data))
      .add("data", data.untouched())
      .add("scale_inv", scale_inv.untouched())
      .verdict(description);
}

testing::AssertionResult DequantizeJob::untouched() const {
  return Findings()
      .add("dequantized", wide.untouched())
      .add("data", data.untouched())
      .add("scale_inv", scale_inv.untouched())
      .verdict(description);
}

}  // namespace tilecast::test
