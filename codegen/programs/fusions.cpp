#include "codegen/programs/fusions.h"

namespace tilecast::codegen {
namespace {

Tile sigmoid(Tile x) { return rough_reciprocal(1.0F + exp(-x)); }

/// The sigmoid's argument, in the activations that have one.
Tile sigmoid_input(Tile x, Activation activation) {
  return activation == Activation::silu ? x : x.program->scalar(Operand::alpha) * x;
}

Tile relu(Tile x, const KernelSpec& spec) {
  return spec.hides_nan ? max(x, 0.0F) : max_or_nan(x, 0.0F);
}

Tile activate(Tile x, const KernelSpec& spec) {
  const Activation activation = spec.prologue.activation;
  switch (activation) {
    case Activation::none:
      return x;
    case Activation::gelu:
      return x * (0.5F + 0.5F * tanh(x * (0.79788456F + 0.03567741F * x * x)));
    case Activation::relu:
      return relu(x, spec);
    case Activation::srelu: {
      const Tile rectified = relu(x, spec);
      return rectified * rectified;
    }
    default:
      return x * sigmoid(sigmoid_input(x, activation));
  }
}

Tile slope(Tile x, const KernelSpec& spec) {
  const Activation activation = spec.prologue.activation;
  switch (activation) {
    case Activation::gelu: {
      const Tile t = tanh(0.79788456F * x * (1.0F + 0.044715F * x * x));
      return 0.5F * x * ((1.0F - t * t) * (0.79788456F + 0.1070322243F * x * x)) +
             0.5F * (1.0F + t);
    }
    case Activation::relu: {
      const Tile step = select(0.0F < x, 1.0F, 0.0F);
      return spec.hides_nan ? step : max_or_nan(step, -abs(x));
    }
    case Activation::srelu:
      return 2.0F * relu(x, spec);
    default: {
      const Tile z = sigmoid_input(x, activation);
      const Tile s = sigmoid(z);
      return z * (s * (1.0F - s)) + s;
    }
  }
}

class Fuser {
 public:
  Fuser(Program& program, const KernelSpec& spec)
      : p_(program), spec_(spec), steps_(spec.prologue) {}

  Tile run() {
    Tile x = read(Operand::input);
    if (steps_.gated) {
      x = gate(x);
    } else if (steps_.backward) {
      const Tile gradient = read(Operand::gradient);
      x = gradient * slope(x, spec_);
    } else {
      x = activate(add_and_normalize(x), spec_);
    }
    if (steps_.bias_gradient) {
      const Extents block{bias_partial_rows, 1};
      p_.store(sum(x, block), p_.view(Operand::bias_partials, Format::fp32, {.per = block}));
    }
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
    return p_.load_f32(matrix(operand));
  }

  Tile weights(Operand operand) {
    return p_.load_f32(p_.view(operand, steps_.weights, {.per = {0, 1}, .align = spec_.align}));
  }

  void keep_statistic(Tile value, Operand operand) {
    p_.store(value, p_.view(operand, Format::fp32, {.per = {1, 0}}));
  }

  Tile add_and_normalize(Tile x) {
    // Read ahead of the reductions, whose latency then hides them.
    const Tile residual = steps_.residual ? read(Operand::residual) : Tile();
    const Tile gamma = steps_.norm != Norm::none ? weights(Operand::gamma) : Tile();
    const Tile beta = steps_.beta ? weights(Operand::beta) : Tile();
    if (steps_.residual) {
      const Tile total = convert(x + residual, spec_.input);
      if (steps_.residual_output) p_.store(total, matrix(Operand::residual_output));
      x = convert(total, Format::fp32);
    }
    if (steps_.norm == Norm::none) return x;

    const auto mean_of = [&](Tile values) {
      return sum(values, {1, 0}) / static_cast<float>(spec_.width);
    };
    if (steps_.norm == Norm::layer) {
      const Tile mean = mean_of(x);
      if (steps_.mean) keep_statistic(mean, Operand::mean);
      x = x - mean;
    }
    const Tile rsigma = rsqrt(mean_of(x * x) + p_.scalar(Operand::norm_epsilon));
    if (steps_.rsigma) keep_statistic(rsigma, Operand::rsigma);
    const Tile normalized = rsigma * x;
    const Tile y = (steps_.zero_centered ? gamma + 1.0F : gamma) * normalized;
    return steps_.beta ? y + beta : y;
  }

  Tile gate(Tile u) {
    Tile g = read(Operand::gate);
    const Tile gradient = steps_.backward ? read(Operand::gradient) : Tile();
    const bool clamped = steps_.activation == Activation::clamped_swiglu;
    Tile u_clamped;
    Tile g_clamped;
    if (clamped) {
      const Tile limit = p_.scalar(Operand::limit);
      u_clamped = limit < u;
      g_clamped = limit < abs(g);
      u = select(u_clamped, limit, u);
      // Below a limit of 0 the bounds cross, and the upper one wins.
      g = select(g_clamped, select(g < 0.0F, min(-limit, limit), limit), g) + 1.0F;
    }
    const Tile activated = activate(u, spec_);
    if (!steps_.backward) return activated * g;

    Tile by_u = slope(u, spec_) * gradient * g;
    Tile by_g = gradient * activated;
    if (clamped) {
      by_u = select(u_clamped, 0.0F, by_u);
      by_g = select(g_clamped, 0.0F, by_g);
    }
    return select(p_.column_index() < static_cast<std::uint32_t>(spec_.width / 2), by_u, by_g);
  }

  Program& p_;
  const KernelSpec& spec_;
  const Prologue& steps_;
};

}  // namespace

Tile fused_input(Program& p, const KernelSpec& spec) { return Fuser(p, spec).run(); }

}  // namespace tilecast::codegen
