#include "codegen/programs/fusions.h"

#include "codegen/dialect/marks.h"

namespace tilecast::codegen {
namespace {

Tile unless_flat(const Curve<Tile>& curve, Tile gradient) {
  return curve.flat ? select(*curve.flat, 0.0F, gradient) : gradient;
}

Curve<Tile> evaluate(Activation activation, auto curve_of) {
  Curve<Tile> curve;
  const auto visit = [&](const auto& definition) {
    if (definition.info.activation == info(activation).activation) curve = curve_of(definition);
  };
  std::apply([&](const auto&... all) { (visit(all), ...); }, activation_definitions);
  return curve;
}

class Fuser {
 public:
  Fuser(Program& program, const KernelSpec& spec)
      : p_(program), spec_(spec), steps_(spec.prologue), site_{program, spec.hides_nan} {}

  Tile run() {
    Tile x = read(operands::input);
    if (steps_.gated) {
      x = gate(x);
    } else if (steps_.backward && steps_.norm != Norm::none) {
      x = norm_backward(x);
    } else if (steps_.backward) {
      const Tile gradient = read(operands::gradient);
      x = site_.gradient(steps_.activation, x, gradient);
    } else {
      x = site_.f(steps_.activation, add_and_normalize(x)).value;
    }
    if (steps_.bias_gradient) keep_partial_sums(x, operands::bias_partials);
    const bool rounds = spec_.recipe != Recipe::tensor &&
                        (steps_.norm != Norm::none || steps_.activation != Activation::none);
    return rounds ? round_to(x, spec_.input) : x;
  }

 private:
  mlir::Value matrix(Operand operand) {
    // Both halves of a gated gradient are computed from the same columns.
    const std::int64_t wrap = steps_.gated && steps_.backward ? spec_.width / 2 : 0;
    return p_.view(operand, spec_.input, {.align = spec_.align, .wrap = wrap});
  }

  Tile read(Operand operand) {
    // These run after clear_amax.
    if (spec_.operation == Operation::amax || is_current(spec_.scale))
      p_.mark(matrix(operand), tile::settled_name);
    if (!steps_.gathered) return p_.load_f32(matrix(operand));
    p_.mark_kernel(tile::in_bands_name);
    const ViewShape adjacent{.per = {1, 0}, .transposed = true};
    const Tile rows = p_.load(p_.view(operands::gather_rows, Format::int32, adjacent));
    return convert(p_.gather(matrix(operand), rows, p_.integer(operands::count)), Format::fp32);
  }

  Tile weights(Operand operand) {
    return p_.load_f32(p_.view(operand, steps_.weights, {.per = {0, 1}, .align = spec_.align}));
  }

  void keep_statistic(Tile value, Operand operand) {
    p_.store(value, p_.view(operand, Format::fp32, {.per = {1, 0}}));
  }

  Tile add_and_normalize(Tile x) {
    // Read ahead of the reductions, whose latency then hides them.
    const Tile residual = steps_.residual ? read(operands::residual) : Tile();
    const Tile gamma = steps_.norm != Norm::none ? weights(operands::gamma) : Tile();
    const Tile beta = steps_.beta ? weights(operands::beta) : Tile();
    if (steps_.residual) {
      const Tile total = convert(x + residual, spec_.input);
      if (steps_.residual_output) p_.store(total, matrix(operands::residual_output));
      x = convert(total, Format::fp32);
    }
    if (steps_.norm == Norm::none) return x;

    const Tile normalized = normalize(x).values;
    const Tile y = factor_of(gamma) * normalized;
    return steps_.beta ? y + beta : y;
  }

  Tile norm_backward(Tile x) {
    const Tile gradient = read(operands::gradient);
    const Tile scaled = factor_of(weights(operands::gamma)) * gradient;
    const auto [normalized, rsigma] = normalize(x);
    if (steps_.gamma_gradient) keep_partial_sums(gradient * normalized, operands::gamma_partials);
    if (steps_.beta_gradient) keep_partial_sums(gradient, operands::beta_partials);
    const Tile across = scaled - normalized * mean_of(scaled * normalized);
    return rsigma * (steps_.norm == Norm::layer ? across - mean_of(scaled) : across);
  }

  struct Normalized {
    Tile values;
    Tile rsigma;
  };

  Normalized normalize(Tile x) {
    if (steps_.norm == Norm::layer) {
      const Tile mean = mean_of(x);
      if (steps_.mean) keep_statistic(mean, operands::mean);
      x = x - mean;
    }
    const Tile rsigma = rsqrt(mean_of(x * x) + p_.scalar(operands::norm_epsilon));
    if (steps_.rsigma) keep_statistic(rsigma, operands::rsigma);
    return {rsigma * x, rsigma};
  }

  [[nodiscard]] Tile mean_of(Tile values) const {
    return sum(values, {1, 0}) / static_cast<float>(spec_.width);
  }

  [[nodiscard]] Tile factor_of(Tile gamma) const {
    return steps_.zero_centered ? gamma + 1.0F : gamma;
  }

  void keep_partial_sums(Tile values, Operand operand) {
    const Extents block{bias_partial_rows, 1};
    p_.store(sum(values, block), p_.view(operand, Format::fp32, {.per = block}));
  }

  Tile gate(Tile first_half) {
    const Tile second_half = read(operands::gate);
    if (!steps_.backward) return site_.gated(steps_.activation, first_half, second_half);
    const auto [by_gate, by_up] =
        site_.gated_gradients(steps_.activation, first_half, second_half, read(operands::gradient));
    return select(p_.column_index() < static_cast<std::uint32_t>(spec_.width / 2), by_gate, by_up);
  }

  Program& p_;
  const KernelSpec& spec_;
  const Prologue& steps_;
  ActivationSite site_;
};

}  // namespace

Tile ActivationSite::sigmoid(Tile x, Tile rate) const {
  return rough_reciprocal(
      1.0F + (rough ? rough_exp2(x * (-std::numbers::log2e_v<float> * rate)) : exp(-(rate * x))));
}

Curve<Tile> ActivationSite::f(Activation activation, Tile x) const {
  return evaluate(activation, [&](const auto& definition) { return definition.f(x, *this); });
}

Curve<Tile> ActivationSite::h(Activation activation, Tile x) const {
  return evaluate(activation, [&](const auto& definition) { return definition.h(x, *this); });
}

Tile ActivationSite::gated(Activation activation, Tile gate, Tile up) const {
  const Tile factor = h(activation, up).value;
  return f(activation, gate).value * factor;
}

Tile ActivationSite::gradient(Activation activation, Tile x, Tile of_result) const {
  const Curve<Tile> curve = f(activation, x);
  return unless_flat(curve, of_result * curve.slope);
}

std::pair<Tile, Tile> ActivationSite::gated_gradients(Activation activation, Tile gate, Tile up,
                                                      Tile of_result) const {
  const Curve<Tile> second = h(activation, up);
  const Curve<Tile> first = f(activation, gate);
  return {unless_flat(first, first.slope * of_result * second.value),
          unless_flat(second, of_result * first.value * second.slope)};
}

Tile fused_input(Program& p, const KernelSpec& spec) { return Fuser(p, spec).run(); }

}  // namespace tilecast::codegen
