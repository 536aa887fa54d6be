#include "tests/fusions/fused_input.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tilecast::test {
namespace {

Placement times(int64_t factor, Placement placement) {
  return {factor * placement.offset, factor * placement.gap};
}

/// Visits each element of a matrix with `parts` parts in a row, and its place in one whose parts
/// are `length` wide.
template <typename Visit>
void for_each_moved(const Matrix& matrix, int64_t parts, int64_t length, Visit visit) {
  const int64_t part_width = matrix.width / parts;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.width; ++column) {
      const int64_t index = row * part_width + column % part_width;
      visit(row, column, index / length, column / part_width * length + index % length);
    }
  }
}

}  // namespace

Matrix draw_matrix(tilecast_dtype dtype, int64_t rows, int64_t width, Random& random,
                   double reach) {
  Matrix matrix = Matrix::zeros(dtype, rows, width);
  for (uint32_t& code : matrix.codes) {
    const double value =
        reach * 0x1p-40 * static_cast<double>(random.between(-(1L << 40), 1L << 40));
    code = reference::encode(dtype, static_cast<float>(random.one_in(4) ? value / 64 : value));
  }
  return matrix;
}

Operands draw_operands(const Fusion& fusion, tilecast_dtype dtype, int64_t rows, int64_t width,
                       uint64_t seed) {
  Random random(seed);
  // Past the default limit of clamped SwiGLU.
  Operands operands{.input = draw_matrix(dtype, rows, fusion.input_width(width), random, 9)};
  if (fusion.residual != Residual::none)
    operands.residual = draw_matrix(dtype, rows, width, random);
  if (fusion.backward) {
    operands.gradient = draw_matrix(dtype, rows, fusion.gradient_width(width), random);
  }
  operands.gamma = draw_matrix(fusion.weights, 1, width, random, 2);
  operands.beta = draw_matrix(fusion.weights, 1, width, random, 1);
  return operands;
}

void make_sums_exact(const Fusion& fusion, Operands& operands, uint64_t seed) {
  Random random(seed);
  const int64_t width = operands.input.width;
  for (int64_t row = 0; row < operands.input.rows; ++row) {
    // Small integers in pairs that cancel, so that the mean is 0.
    std::vector<int64_t> sums(width);
    for (int64_t column = 0; column < width / 2; ++column) {
      sums[column] = random.between(-31, 31);
      sums[width - 1 - column] = -sums[column];
    }
    const auto exponent = static_cast<int>(random.between(-6, 2));
    for (int64_t column = 0; column < width; ++column) {
      const int64_t part = fusion.residual == Residual::none ? 0 : random.between(-31, 31);
      operands.input.set(row, column,
                         std::ldexp(static_cast<float>(sums[column] - part), exponent));
      if (fusion.residual == Residual::none) continue;
      operands.residual.set(row, column, std::ldexp(static_cast<float>(part), exponent));
    }
  }
}

Matrix library_activation(const Fusion& fusion, const Operands& operands) {
  constexpr int64_t length = 200;
  const int64_t input_parts = fusion.is_gated() ? 2 : 1;
  const int64_t part_width = operands.input.width / input_parts;
  const int64_t rows = reference::divide_up(operands.input.rows * part_width, length);
  const auto moved = [&](const Matrix& matrix, int64_t parts) {
    Matrix result = Matrix::zeros(fp32, rows, parts * length);
    for_each_moved(matrix, parts, length, [&](int64_t row, int64_t column, auto... place) {
      result.set(place..., matrix.value(row, column));
    });
    return result;
  };
  const Fusion alone{.activation = fusion.activation,
                     .gated = fusion.gated,
                     .backward = fusion.backward,
                     .alpha = fusion.alpha,
                     .limit = fusion.limit};
  const Matrix output = FusedInput(alone, {.input = moved(operands.input, input_parts),
                                           .gradient = moved(operands.gradient, 1)})
                            .run();
  const int64_t parts = output.width / length;
  Matrix result = Matrix::zeros(fp32, operands.input.rows, parts * part_width);
  for_each_moved(result, parts, length, [&](int64_t row, int64_t column, auto... place) {
    result.code(row, column) = output.code(place...);
  });
  return result;
}

FusedInput::FusedInput(const Fusion& fusion, Operands operands, Placement placement)
    : fusion_(fusion),
      operands_(std::move(operands)),
      input_(DeviceMatrix::input(operands_.input, placement)) {
  input.set_slot(TILECAST_SLOT_DATA, input_.buffer());
  if (fusion.residual != Residual::none) {
    add_matrix(TILECAST_CONFIG_RESIDUAL,
               DeviceMatrix::input(operands_.residual, times(2, placement)));
  }
  if (fusion.residual == Residual::stored) {
    add_matrix(TILECAST_CONFIG_RESIDUAL_OUTPUT,
               DeviceMatrix::output(operands_.input.dtype, rows(), width(), times(3, placement)));
  }
  if (fusion.norm != TILECAST_NORM_NONE) {
    const Placement shifted{.offset = placement.offset};
    add_vector(TILECAST_CONFIG_GAMMA, DeviceMatrix::input(operands_.gamma, shifted));
    if (fusion.beta) add_vector(TILECAST_CONFIG_BETA, DeviceMatrix::input(operands_.beta, shifted));
    if (fusion.statistics)
      add_vector(TILECAST_CONFIG_RSIGMA, DeviceMatrix::output(fp32, 1, rows()));
    if (fusion.statistics && fusion.norm == TILECAST_NORM_LAYER) {
      add_vector(TILECAST_CONFIG_MEAN, DeviceMatrix::output(fp32, 1, rows()));
    }
  }
  if (fusion.backward) {
    add_matrix(TILECAST_CONFIG_GRADIENT,
               DeviceMatrix::input(operands_.gradient, times(2, placement)));
  }
  if (fusion.bias_gradient) {
    add_vector(TILECAST_CONFIG_BIAS_GRADIENT,
               DeviceMatrix::output(*fusion.bias_gradient, 1, width(), {placement.offset, 0}));
  }
}

void FusedInput::add_matrix(tilecast_config_option option, DeviceMatrix matrix) {
  Part& part = parts_.emplace(option, Part{std::move(matrix)}).first->second;
  part.tensor.set_slot(TILECAST_SLOT_DATA, part.matrix.buffer());
}

void FusedInput::add_vector(tilecast_config_option option, DeviceMatrix matrix) {
  const Buffer buffer = matrix.buffer({matrix.buffer().width()});
  add_matrix(option, std::move(matrix));
  tensor(option).set_slot(TILECAST_SLOT_DATA, buffer);
}

void FusedInput::configure(Config& config) const {
  for (const auto& [option, part] : parts_) config.set_tensor(option, part.tensor);
  if (fusion_.residual == Residual::over_input) {
    config.set_tensor(TILECAST_CONFIG_RESIDUAL_OUTPUT, input);
  } else if (fusion_.residual == Residual::over_residual) {
    config.set_tensor(TILECAST_CONFIG_RESIDUAL_OUTPUT, parts_.at(TILECAST_CONFIG_RESIDUAL).tensor);
  }
  config.set_int(TILECAST_CONFIG_NORM, fusion_.norm)
      .set_int(TILECAST_CONFIG_ZERO_CENTERED_GAMMA, fusion_.zero_centered ? 1 : 0)
      .set_int(TILECAST_CONFIG_ACTIVATION, fusion_.activation)
      .set_int(TILECAST_CONFIG_GATED, fusion_.gated ? 1 : 0);
  // Defaults stay unset, so that they are tested too.
  for (const auto& [option, field] : {std::pair{TILECAST_CONFIG_NORM_EPSILON, &Fusion::epsilon},
                                      std::pair{TILECAST_CONFIG_ALPHA, &Fusion::alpha},
                                      std::pair{TILECAST_CONFIG_LIMIT, &Fusion::limit}}) {
    if (fusion_.*field != Fusion{}.*field) config.set_float(option, fusion_.*field);
  }
}

Matrix FusedInput::run(tilecast_dtype dtype) const {
  const DeviceMatrix data = DeviceMatrix::output(dtype, rows(), width());
  Tensor output = make_tensor();
  output.set_slot(TILECAST_SLOT_DATA, data.buffer());
  Config config;
  configure(config);
  quantize(input, output, config);
  Matrix values = data.read();
  EXPECT_TRUE(data.holds(values));
  return values;
}

Matrix FusedInput::result() const {
  Matrix values = add_residual(fusion_, operands_);
  if (fusion_.norm != TILECAST_NORM_NONE) {
    const bool centers = fusion_.norm == TILECAST_NORM_LAYER;
    values = normalize(fusion_, operands_, centers ? matrix(TILECAST_CONFIG_MEAN).read() : Matrix{},
                       matrix(TILECAST_CONFIG_RSIGMA).read());
  }
  if (fusion_.activation == TILECAST_ACTIVATION_NONE) return values.rounded_to(fp32);
  return library_activation(fusion_, {.input = values, .gradient = operands_.gradient});
}

const DeviceMatrix* FusedInput::sum_destination() const {
  switch (fusion_.residual) {
    case Residual::stored:
      return &matrix(TILECAST_CONFIG_RESIDUAL_OUTPUT);
    case Residual::over_residual:
      return &matrix(TILECAST_CONFIG_RESIDUAL);
    case Residual::over_input:
      return &input_;
    default:
      return nullptr;
  }
}

testing::AssertionResult FusedInput::wrote_side_outputs(const Matrix& result) const {
  std::map<tilecast_config_option, Estimates> estimates;
  if (fusion_.norm != TILECAST_NORM_NONE) {
    NormEstimates norm = estimate_norm(fusion_, operands_);
    estimates[TILECAST_CONFIG_MEAN] = std::move(norm.mean);
    estimates[TILECAST_CONFIG_RSIGMA] = std::move(norm.rsigma);
  }
  if (fusion_.bias_gradient)
    estimates[TILECAST_CONFIG_BIAS_GRADIENT] = estimate_column_sums(result);

  const auto holds_sum_or_input = [&](const DeviceMatrix& matrix) {
    return &matrix == sum_destination() ? matrix.holds(add_residual(fusion_, operands_))
                                        : matrix.untouched();
  };
  for (const auto& [option, part] : parts_) {
    const bool estimated = estimates.contains(option);
    auto verdict = estimated ? within_bounds(part.matrix.read(), estimates[option])
                             : holds_sum_or_input(part.matrix);
    if (verdict && estimated) verdict = part.matrix.holds(part.matrix.read());
    if (!verdict) return verdict << " in the tensor of option " << option;
  }
  return holds_sum_or_input(input_) << " in the input";
}

testing::AssertionResult FusedInput::untouched() const {
  for (const auto& [option, part] : parts_) {
    if (auto verdict = part.matrix.untouched(); !verdict) {
      return verdict << " in the tensor of option " << option;
    }
  }
  return input_.untouched() << " in the input";
}

}  // namespace tilecast::test
