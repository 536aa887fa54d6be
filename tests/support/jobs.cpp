// The jobs that cases.h declares.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "tests/support/cases.h"

namespace tilecast::test {
namespace {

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

DeviceMatrix state_slot(const Scheme& scheme) {
  const auto [seed, offset] = scheme.random_state.value_or(reference::RandomState{});
  const auto word = [](uint64_t bits) { return static_cast<uint32_t>(bits); };
  return DeviceMatrix::input({TILECAST_DTYPE_INT32,
                              1,
                              4,
                              {word(seed), word(seed >> 32), word(offset), word(offset >> 32)}});
}

/// Per-tensor scaling has its one inverse scale even where there are no elements.
Matrix stored_scales(const Case& c, const Quantized& quantized) {
  const bool missing = c.scheme.is_per_tensor() && quantized.scale_inv.codes.empty();
  return missing ? Matrix::scalar(1) : quantized.scale_inv;
}

DeviceMatrix blank_like(const Matrix& matrix, Placement placement) {
  return DeviceMatrix::output(matrix.dtype, matrix.rows, matrix.width, placement);
}

Buffer columnwise_buffer(const Case& c, const DeviceMatrix& data) {
  return c.scheme.columnwise == Columnwise::transposed ? data.buffer() : data.buffer(c.shape);
}

bool has_amax(const Case& c) { return c.amax || c.scheme.scales_currently(); }

bool has_columnwise_amax(const Case& c) {
  return c.columnwise_amax || (c.scheme.scales_currently() && c.scheme.hadamard);
}

bool has_scales(const Case& c) { return !reference::is_wide(c.scheme.dtype); }

testing::AssertionResult holds_if(bool written, const DeviceMatrix& slot, const Matrix& expected,
                                  const Matrix* source = nullptr) {
  return written ? slot.holds(expected, source) : slot.untouched();
}

}  // namespace

QuantizeOutput::QuantizeOutput(const Case& c)
    : QuantizeOutput(c.settled(), reference::blank_result(c.rows(), c.width(), c.scheme)) {}

QuantizeOutput::QuantizeOutput(const Case& c, const Result& blank)
    : description(c),
      data(blank_like(blank.rowwise.data, c.data_placement)),
      scale_inv(blank_like(stored_scales(c, blank.rowwise), c.scale_placement)),
      zero_point(blank_like(blank.rowwise.zero_point, c.scale_placement)),
      columnwise_data(blank_like(blank.columnwise.data, c.columnwise_placement)),
      columnwise_scale_inv(blank_like(stored_scales(c, blank.columnwise), c.scale_placement)),
      scale(scalar_slot(c.scheme.scale)),
      amax(scalar_slot(c.amax)),
      columnwise_amax(scalar_slot(c.columnwise_amax)),
      noop(scalar_slot(c.noop)),
      random_state(state_slot(c.scheme)),
      output(make_tensor(c.scheme)),
      config(make_config(c.scheme)) {
  if (c.scheme.rowwise) {
    output.set_slot(TILECAST_SLOT_DATA, data.buffer(c.shape));
    if (has_scales(c)) output.set_slot(TILECAST_SLOT_SCALE_INV, scale_inv.buffer());
    if (c.scheme.has_zero_points()) output.set_slot(TILECAST_SLOT_ZERO_POINT, zero_point.buffer());
  }
  if (c.scheme.has_columnwise()) {
    output.set_slot(TILECAST_SLOT_COLUMNWISE_DATA, columnwise_buffer(c, columnwise_data));
    if (has_scales(c)) {
      output.set_slot(TILECAST_SLOT_COLUMNWISE_SCALE_INV, columnwise_scale_inv.buffer());
    }
  }
  if (c.scheme.scale || c.keeps_scale) output.set_slot(TILECAST_SLOT_SCALE, scale.buffer({1}));
  if (has_amax(c)) output.set_slot(TILECAST_SLOT_AMAX, amax.buffer({1}));
  if (has_columnwise_amax(c)) {
    output.set_slot(TILECAST_SLOT_COLUMNWISE_AMAX, columnwise_amax.buffer({1}));
  }
  if (c.noop) {
    noop_flag.set_slot(TILECAST_SLOT_DATA, noop.buffer({1}));
    config.set_tensor(TILECAST_CONFIG_NOOP, noop_flag);
  }
  if (c.scheme.random_state) {
    random_state_tensor.set_data(random_state.buffer().data, TILECAST_DTYPE_INT64, {2});
    config.set_tensor(TILECAST_CONFIG_RANDOM_STATE, random_state_tensor);
  }
}

Result QuantizeOutput::expected_for(const Matrix& values, int64_t member) const {
  return reference::quantize_fully(values, description.wide_dtype, description.scheme, member);
}

testing::AssertionResult QuantizeOutput::holds(const Result& result, const Matrix* source) const {
  const Case& c = description;
  const Scheme& s = c.scheme;
  const bool current = s.scales_currently();
  // Without elements, all that is written is the amax that current scaling finds.
  const bool filled = c.rows() * c.width() != 0;
  if (c.noop == 1.0F || !(filled || current)) return untouched();

  const bool rows = filled && s.rowwise;
  const bool columns = filled && s.has_columnwise();
  const auto amax_holds = [&](bool is_set, const DeviceMatrix& slot, std::optional<float> before,
                              float found) {
    return holds_if(is_set && (current || !s.is_nvfp4()), slot,
                    Matrix::scalar(std::max(found, current ? 0 : before.value_or(0))));
  };
  const bool writes_scale = filled && current && s.is_per_tensor() && (c.keeps_scale || s.scale);
  return Findings()
      .add("amax", amax_holds(has_amax(c), amax, c.amax, result.amax))
      .add("columnwise_amax", amax_holds(has_columnwise_amax(c), columnwise_amax, c.columnwise_amax,
                                         result.columnwise_amax))
      .add("scale",
           holds_if(writes_scale, scale, Matrix::scalar(reference::current_scale(result.amax, s))))
      .add("scale_inv", holds_if(rows && has_scales(c), scale_inv, result.rowwise.scale_inv))
      .add("zero_point", holds_if(rows, zero_point, result.rowwise.zero_point))
      .add("data", holds_if(rows, data, result.rowwise.data, source))
      .add("columnwise_scale_inv",
           holds_if(columns && has_scales(c), columnwise_scale_inv, result.columnwise.scale_inv))
      .add("columnwise_data", holds_if(columns, columnwise_data, result.columnwise.data))
      .add("noop", noop.untouched())
      .add("random_state", random_state.untouched())
      .verdict(c);
}

testing::AssertionResult QuantizeOutput::untouched() const {
  return Findings()
      .add("amax", amax.untouched())
      .add("columnwise_amax", columnwise_amax.untouched())
      .add("scale", scale.untouched())
      .add("scale_inv", scale_inv.untouched())
      .add("zero_point", zero_point.untouched())
      .add("data", data.untouched())
      .add("columnwise_scale_inv", columnwise_scale_inv.untouched())
      .add("columnwise_data", columnwise_data.untouched())
      .add("noop", noop.untouched())
      .add("random_state", random_state.untouched())
      .verdict(description);
}

QuantizeJob::QuantizeJob(const Case& c, Matrix input_values)
    : QuantizeOutput(c),
      values(std::move(input_values)),
      expected(expected_for(values)),
      wide(DeviceMatrix::input(values, c.wide_placement)) {
  input.set_slot(TILECAST_SLOT_DATA, wide.buffer(c.shape));
}

tilecast_status QuantizeJob::run(tilecast_stream stream) const {
  return tilecast_quantize(input.handle(), output.handle(), config.handle(), stream);
}

testing::AssertionResult QuantizeJob::matches_reference() const {
  if (auto result = holds(expected, &values); !result) return result;
  return Findings().add("input", wide.untouched()).verdict(description);
}

testing::AssertionResult QuantizeJob::untouched() const {
  if (auto result = QuantizeOutput::untouched(); !result) return result;
  return Findings().add("input", wide.untouched()).verdict(description);
}

DequantizeJob::DequantizeJob(const Case& c)
    : DequantizeJob(c, make_quantized(c.rows(), c.width(), c.scheme, c.seed)) {}

DequantizeJob::DequantizeJob(const Case& c, Quantized input_values)
    : description(c.settled()),
      values(std::move(input_values)),
      data(DeviceMatrix::input(values.data,
                               c.scheme.rowwise ? c.data_placement : c.columnwise_placement)),
      scale_inv(DeviceMatrix::input(stored_scales(c, values), c.scale_placement)),
      zero_point(DeviceMatrix::input(values.zero_point, c.scale_placement)),
      amax(scalar_slot(description.amax)),
      columnwise_amax(scalar_slot(description.columnwise_amax)),
      wide(DeviceMatrix::output(c.wide_dtype, c.rows(), c.width(), c.wide_placement)),
      input(make_tensor(c.scheme)) {
  if (c.scheme.rowwise) {
    input.set_slot(TILECAST_SLOT_DATA, data.buffer(c.shape));
    input.set_slot(TILECAST_SLOT_SCALE_INV, scale_inv.buffer());
    if (c.scheme.has_zero_points()) input.set_slot(TILECAST_SLOT_ZERO_POINT, zero_point.buffer());
  } else {
    input.set_slot(TILECAST_SLOT_COLUMNWISE_DATA, columnwise_buffer(c, data));
    input.set_slot(TILECAST_SLOT_COLUMNWISE_SCALE_INV, scale_inv.buffer());
  }
  if (description.amax) input.set_slot(TILECAST_SLOT_AMAX, amax.buffer({1}));
  if (description.columnwise_amax) {
    input.set_slot(TILECAST_SLOT_COLUMNWISE_AMAX, columnwise_amax.buffer({1}));
  }
  output.set_slot(TILECAST_SLOT_DATA, wide.buffer(c.shape));
}

tilecast_status DequantizeJob::run(tilecast_stream stream) const {
  return tilecast_dequantize(input.handle(), output.handle(), stream);
}

testing::AssertionResult DequantizeJob::matches_reference() const {
  const Matrix expected = reference::dequantize(values, description.scheme, description.wide_dtype);
  return Findings()
      .add("dequantized", wide.holds(expected, description.scheme.rowwise ? &values.data : nullptr))
      .add("data", data.untouched())
      .add("scale_inv", scale_inv.untouched())
      .add("amax", amax.untouched())
      .add("columnwise_amax", columnwise_amax.untouched())
      .verdict(description);
}

testing::AssertionResult DequantizeJob::untouched() const {
  return Findings()
      .add("dequantized", wide.untouched())
      .add("data", data.untouched())
      .add("scale_inv", scale_inv.untouched())
      .add("amax", amax.untouched())
      .add("columnwise_amax", columnwise_amax.untouched())
      .verdict(description);
}

}  // namespace tilecast::test
