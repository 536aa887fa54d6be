#include "tools/cli/operands.h"

#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

Tensor make_tensor(tilecast_recipe recipe, const Memory& memory, const MatrixShape& shape) {
  Tensor tensor(recipe);
  tensor.set_attribute(TILECAST_TENSOR_DEVICE, memory.device());
  tensor.set_data(memory.data(), shape.dtype, {shape.rows, shape.width});
  return tensor;
}

}  // namespace

Operands::Operands(Device device, const Format& format, const MatrixShape& shape)
    : device_(device),
      format_(format),
      shape_(shape),
      values_(shape.bytes(), device.id),
      codes_(Buffer(nullptr, format.output.dtype, {shape.rows, shape.width}).bytes(), device.id),
      input_(make_tensor(TILECAST_RECIPE_PER_TENSOR, values_, shape)),
      output_(make_tensor(format.recipe, codes_, {format.output.dtype, shape.rows, shape.width})) {
  if (format.has_groups()) {
    output_.set_attribute(TILECAST_TENSOR_GROUP_SIZE,
                          format.block_width == Format::whole ? shape.width : format.block_width);
  }
  scales_ = attach(TILECAST_SLOT_SCALE_INV, format.scales_for(shape.dtype));
  if (format.has_zero_points())
    zero_points_ = attach(TILECAST_SLOT_ZERO_POINT, TILECAST_DTYPE_UINT8);
  if (format.needs_tensor_amax()) {
    amax_ = attach(TILECAST_SLOT_AMAX);
    config_.set_int(TILECAST_CONFIG_CURRENT_SCALING, 1);
  }
  for (size_t i = 0; i < variants.size(); ++i) {
    if (format.chosen_variants.at(i)) config_.set_int(variants.at(i).option, 1);
  }
  codes_.fill(0xFF);
  scales_.fill(0xFF);
  zero_points_.fill(0xFF);
}

Memory Operands::attach(tilecast_slot slot, tilecast_dtype dtype) {
  Memory memory(Buffer(nullptr, dtype, output_.plan_slot(slot).extents()).bytes(), device_.id);
  output_.set_planned_slot(slot, memory.data(), dtype);
  return memory;
}

void Operands::wait() const { check(tilecast_stream_synchronize(device_.id, nullptr)); }

void Operands::load(const HostMatrix& matrix) {
  values_.copy_from(matrix.bytes.data(), matrix.bytes.size());
}

void Operands::load(const Operands& other) {
  values_.copy_from(other.values_.data(), other.values_.size());
}

float Operands::compute_amax() {
  tilecast::compute_amax(input_, output_);
  float amax = 0;
  amax_.copy_to(&amax, sizeof amax);
  return amax;
}

void Operands::use_tensor_amax(float amax) {
  amax_.copy_from(&amax, sizeof amax);
  if (format_.has_one_scale()) {
    scale_ = attach(TILECAST_SLOT_SCALE);
    compute_scale(output_);
  }
  config_.set_int(TILECAST_CONFIG_CURRENT_SCALING, 0);
  wait();
}

void Operands::measure_error(const HostMatrix& original, RoundTripError& error) const {
  const MatrixShape shape{TILECAST_DTYPE_FP32, shape_.rows, shape_.width};
  const Memory memory(shape.bytes(), device_.id);
  dequantize(output_, make_tensor(TILECAST_RECIPE_PER_TENSOR, memory, shape));
  std::vector<float> restored(shape.elements());
  memory.copy_to(restored.data(), memory.size());
  error.add(original, restored);
}

double Operands::verify(const HostMatrix& original) const {
  RoundTripError error(format_.least_magnitude());
  measure_error(original, error);
  if (error.worst() > format_.rounding_error()) {
    fail("{} of {} x {} is wrong: a value is off by {:.3g} of its size, where rounding explains {}",
         format_.name, shape_.rows, shape_.width, error.worst(), format_.rounding_error());
  }
  return error.relative();
}

}  // namespace tilecast::cli
