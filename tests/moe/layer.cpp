#include "tests/moe/layer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/gemm/reference.h"
#include "tests/gemm/repacked.h"

namespace tilecast::test::experts {
namespace {

Matrix random_matrix(tilecast_dtype dtype, int64_t rows, int64_t width, float peak, uint64_t seed) {
  Random random(seed);
  Matrix values = Matrix::zeros(dtype, rows, width);
  for (int64_t row = 0; row < rows; ++row) {
    // Rows differ in size, so that a scale from the wrong one shows.
    const float unit = peak * random.pick({0.3F, 0.55F, 1.0F}) / 4096;
    for (int64_t j = 0; j < width; ++j) {
      values.set(row, j, unit * static_cast<float>(random.between(-4096, 4096)));
    }
  }
  return values;
}

/// In FP32, after a trip through the scheme's format.
Matrix rounded(const Matrix& values, const Scheme& scheme) {
  if (reference::is_wide(scheme.dtype)) return values.rounded_to(scheme.dtype).rounded_to(fp32);
  return reference::dequantize(reference::quantize(values, scheme), scheme, fp32);
}

/// The most by which multiplying its scale into a weight may change it.
double weight_rounding(const Formats& formats) {
  const Scheme& weights = formats.weights;
  if (formats.has_fp8_operands()) {
    return weights.is_nvfp4() || (weights.is_int4() && weights.group_size < 128) ? 0x1p-4 : 0;
  }
  return weights.is_int4() || weights.recipe == TILECAST_RECIPE_BLOCK_128X128 ? 0x1p-8 : 0;
}

/// The FP64 product, with zeros in the padding rows.
Matrix values_of(const products::Product& product, const products::Operands& operands) {
  const products::Expected expected = products::multiply(product, operands);
  Matrix result = Matrix::zeros(fp32, std::ssize(expected.rows), product.width());
  for (int64_t row = 0; row < result.rows; ++row) {
    for (int64_t j = 0; j < std::ssize(expected.rows[row]); ++j) {
      result.set(row, j, static_cast<float>(expected.rows[row][j].value));
    }
  }
  return result;
}

}  // namespace

Layer::Layer(const LayerCase& description)
    : c(description),
      id_values(uniform_ids(c.tokens, c.top_k, c.first_expert * 2 + c.experts, 1)),
      ids(id_values, int32, {c.tokens, c.top_k}),
      input(DeviceMatrix::input(random_matrix(c.dtype, c.tokens, c.hidden, 4, 2))),
      routing_weights(DeviceMatrix::input(random_matrix(fp32, c.tokens, c.top_k, 1, 3))),
      output(DeviceMatrix::output(c.dtype, c.tokens, c.hidden)),
      fc1_weights(make_tensor(c.formats.weights)),
      fc2_weights(make_tensor(c.second().weights)) {
  if (c.formats.has_fp8_operands() || c.second().has_fp8_operands()) end_without_fp8_mma();
  fc1_values_ = load_weights(fc1_weights, c.formats, c.fc1_rows(), c.hidden);
  fc2_values_ = load_weights(fc2_weights, c.second(), c.hidden, c.intermediate);
  config.set_int(TILECAST_CONFIG_GATE_LAYOUT, c.gate_layout)
      .set_int(TILECAST_CONFIG_MOE_FORMAT, c.formats.option)
      .set_int(TILECAST_CONFIG_FIRST_EXPERT, c.first_expert);
  if (c.activation != TILECAST_ACTIVATION_NONE) {
    config.set_int(TILECAST_CONFIG_ACTIVATION, c.activation)
        .set_int(TILECAST_CONFIG_GATED, c.gated ? 1 : 0);
  }
  const Scheme& activations = c.formats.activations;
  if (const auto number = activations.scale ? activations.scale : activations.global_amax) {
    add_option(TILECAST_CONFIG_FC1_CALIBRATION, Matrix::scalar(*number));
    add_option(TILECAST_CONFIG_FC2_CALIBRATION, Matrix::scalar(*number));
  }
  if (!c.gpt_oss) return;
  fc1_bias_ = add_option(TILECAST_CONFIG_BIAS, random_matrix(bf16, c.experts, c.fc1_rows(), 6, 4));
  fc2_bias_ = add_option(TILECAST_CONFIG_FC2_BIAS, random_matrix(bf16, c.experts, c.hidden, 9, 5));
  alpha_ = add_option(TILECAST_CONFIG_SWIGLU_ALPHA, Matrix::scalar(1.702F));
  beta_ = add_option(TILECAST_CONFIG_SWIGLU_BETA, Matrix::scalar(1));
  limit_ = add_option(TILECAST_CONFIG_SWIGLU_LIMIT, Matrix::scalar(7));
}

Matrix Layer::load_weights(Tensor& tensor, const Formats& formats, int64_t n, int64_t k) {
  const Scheme& scheme = formats.weights;
  const auto load = [&](tilecast_slot slot, const Matrix& values,
                        const std::vector<int64_t>& shape) {
    tensor.set_slot(slot, held_.emplace_back(DeviceMatrix::input(values)).memory.buffer(shape));
  };
  // Sums come to a few units, where SwiGLU bends and clamps.
  Matrix values = random_matrix(c.dtype, c.experts * n, k, 4 / std::sqrt(static_cast<float>(k)), n);
  if (reference::is_wide(scheme.dtype)) {
    load(TILECAST_SLOT_DATA, values, {c.experts, n, k});
    return values;
  }
  const Quantized weights = reference::quantize(values, scheme);
  load(TILECAST_SLOT_DATA, weights.data, {c.experts, n, k});
  load(TILECAST_SLOT_SCALE_INV, weights.scale_inv,
       {weights.scale_inv.rows, weights.scale_inv.width});
  if (scheme.global_amax) load(TILECAST_SLOT_AMAX, Matrix::scalar(*scheme.global_amax), {1});
  if (scheme.has_zero_points()) {
    load(TILECAST_SLOT_ZERO_POINT, weights.zero_point,
         {weights.zero_point.rows, weights.zero_point.width});
  }
  if (formats.repacked) {
    const auto order =
        formats.has_fp8_operands() ? TILECAST_ORDER_FOR_FP8 : TILECAST_ORDER_FOR_16_BITS;
    const Tensor standard = std::exchange(tensor, products::repacked_like(tensor, order));
    for (DeviceMatrix& memory : products::fill_repacked(tensor, standard)) {
      held_.emplace_back(std::move(memory));
    }
  }
  return reference::dequantize(weights, scheme, fp32);
}

Matrix Layer::add_option(tilecast_config_option option, const Matrix& values) {
  config.set_tensor(option, held_.emplace_back(DeviceMatrix::input(values)).tensor);
  return values;
}

void Layer::set_ids(std::vector<int64_t> values) {
  id_values = std::move(values);
  ids.write(id_values);
}

const Held& Layer::supply_workspace(int64_t missing_bytes) {
  const auto bytes =
      static_cast<int64_t>(moe_workspace_size(input.tensor, ids.tensor, routing_weights.tensor,
                                              fc1_weights, fc2_weights, output.tensor, config));
  const Held& workspace = held_.emplace_back(
      DeviceMatrix::output(TILECAST_DTYPE_UINT8, 1, bytes - missing_bytes, {.offset = 1}));
  config.set_tensor(TILECAST_CONFIG_WORKSPACE, workspace.tensor);
  return workspace;
}

tilecast_status Layer::run(tilecast_stream stream) const {
  return tilecast_moe(input.tensor.handle(), ids.tensor.handle(), routing_weights.tensor.handle(),
                      fc1_weights.handle(), fc2_weights.handle(), output.tensor.handle(),
                      config.handle(), stream);
}

bool Layer::quantizes_apart() const {
  const tilecast_recipe recipe = c.second().activations.recipe;
  if (recipe != TILECAST_RECIPE_PER_GROUP) return recipe == TILECAST_RECIPE_PER_ROW;
  int64_t tile_size = 0;
  check(tilecast_moe_tile_size(c.tokens, c.top_k, c.experts, &tile_size));
  const Scheme& weights = c.formats.weights;
  return tile_size >= 64 && (weights.is_mx() || weights.is_nvfp4() || weights.is_int4());
}

std::vector<std::vector<double>> Layer::expected() const {
  const Room room{8, static_cast<int32_t>(c.tokens * c.top_k / 8 + c.experts)};
  const Routes routes = route_on_host(id_values, c.top_k, c.experts, room, c.first_expert);
  const Scheme& first = c.formats.activations;
  const Scheme& scheme = c.second().activations;
  products::Product product{.n = c.fc1_rows(),
                            .k = c.hidden,
                            .batches = products::Batches::device,
                            .rows = std::vector<int32_t>(c.experts),
                            .spare_tiles = room.tiles,
                            .routed_tokens = c.tokens,
                            .epilogue = {.activation = {c.activation}}};
  if (c.gated) product.epilogue.swiglu = c.gate_layout;
  products::Operands operands({.n = 16, .k = 16});
  operands.tables = routes.tables;
  operands.activations = {
      rounded(input.memory.read(),
              reference::is_wide(first.dtype) ? Scheme{.dtype = c.dtype} : first),
      {}};
  operands.weights = {fc1_values_, {}};
  operands.bias = fc1_bias_;
  operands.alpha = alpha_;
  operands.beta = beta_;
  operands.limit = limit_;
  Matrix gated = values_of(product, operands);
  const tilecast_dtype between =
      c.dtype == fp16 && c.second().weights.dtype != fp16 ? bf16 : c.dtype;
  if (quantizes_apart()) gated = gated.rounded_to(between);

  product.n = c.hidden;
  product.k = c.intermediate;
  product.routed_tokens = std::nullopt;
  product.epilogue = {};
  operands.activations = {rounded(gated, scheme), {}};
  operands.weights = {fc2_values_, {}};
  operands.bias = fc2_bias_;
  const Matrix rows = values_of(product, operands).rounded_to(between);

  const Matrix weights = routing_weights.memory.read();
  std::vector sums(c.tokens, std::vector<double>(c.hidden));
  for (int64_t slot = 0; slot < c.tokens * c.top_k; ++slot) {
    const int64_t token = slot / c.top_k;
    const int32_t row = routes.inverse_map[slot];
    for (int64_t j = 0; j < c.hidden && row >= 0; ++j) {
      sums[token][j] += double{weights.value(token, slot % c.top_k)} * rows.value(row, j);
    }
  }
  return sums;
}

testing::AssertionResult Layer::matches_reference() const {
  // A sum that is off in its last bits may round to the next code of a narrow intermediate. That is
  // rare, so it hurts single tokens. Leaving out one FP8 quantization would cost all of them 0.025.
  const bool narrow = !reference::is_wide(c.formats.activations.dtype) ||
                      !reference::is_wide(c.second().activations.dtype);
  const double rounding = std::max(weight_rounding(c.formats), weight_rounding(c.second()));
  const double token_tolerance = (narrow ? 0.1 : 0.006) + rounding;
  const double tolerance = (narrow ? 0.015 : 0.004) + rounding;
  const Matrix actual = output.memory.read();
  const auto sums = expected();
  double all_errors = 0;
  double all_norms = 0;
  for (int64_t token = 0; token < c.tokens; ++token) {
    double errors = 0;
    double norms = 0;
    for (int64_t j = 0; j < c.hidden; ++j) {
      errors += std::pow(actual.value(token, j) - sums[token][j], 2);
      norms += std::pow(sums[token][j], 2);
    }
    const bool near = std::sqrt(errors) <= token_tolerance * std::sqrt(norms);  // False for NaN.
    if (!near) {
      return testing::AssertionFailure() << "token " << token << " has an error of "
                                         << std::sqrt(errors) << " in " << std::sqrt(norms);
    }
    all_errors += errors;
    all_norms += norms;
  }
  if (std::sqrt(all_errors) > tolerance * std::sqrt(all_norms)) {
    return testing::AssertionFailure()
           << "the relative error is " << std::sqrt(all_errors / all_norms);
  }
  return output.memory.holds(actual);
}

}  // namespace tilecast::test::experts
