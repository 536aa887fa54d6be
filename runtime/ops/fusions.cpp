#include "runtime/ops/fusions.h"

#include <algorithm>

#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Operand;

void check_needs(bool set, const char* option, bool has, const char* needed) {
  if (set && !has) refuse("config.{} is set, but needs {}", option, needed);
}

codegen::Prologue read_prologue(const Config& config) {
  codegen::Prologue prologue;
  prologue.residual = config.residual != nullptr;
  prologue.norm = static_cast<codegen::Norm>(config.norm);
  prologue.beta = config.beta != nullptr;
  prologue.activation = static_cast<codegen::Activation>(config.activation);
  prologue.gated = config.gated || info(prologue.activation).always_gated != 0;
  prologue.backward = config.gradient != nullptr;

  const bool norm = prologue.norm != codegen::Norm::none;
  const bool activation = prologue.activation != codegen::Activation::none;
  prologue.zero_centered = norm && config.zero_centered_gamma;
  check_needs(config.gated, "gated", activation, "config.activation");
  check_needs(prologue.backward, "gradient", activation || norm,
              "config.activation or config.norm");
  if (activation && (prologue.gated || prologue.backward) && (prologue.residual || norm)) {
    refuse("config.{} cannot go with {}", prologue.residual ? "residual" : "norm",
           prologue.backward ? (prologue.gated ? "a gated backward activation (config.gradient)"
                                               : "a backward activation (config.gradient)")
                             : "a gated activation");
  }
  if (prologue.backward && (prologue.residual || prologue.beta)) {
    refuse("config.{} cannot go with a backward norm (config.gradient)",
           prologue.residual ? "residual" : "beta");
  }
  for (const auto& [sums, name] : {std::pair{config.gamma_gradient, "gamma_gradient"},
                                   {config.beta_gradient, "beta_gradient"}}) {
    check_needs(sums != nullptr, name, norm && prologue.backward,
                "config.norm and config.gradient");
  }
  check_needs(config.residual_output != nullptr, "residual_output", prologue.residual,
              "config.residual");
  check_needs(norm, "norm", config.gamma != nullptr, "config.gamma");
  check_needs(config.gamma != nullptr, "gamma", norm, "config.norm");
  check_needs(prologue.beta, "beta", norm, "config.norm");
  check_needs(config.rsigma != nullptr, "rsigma", norm, "config.norm");
  check_needs(config.mean != nullptr, "mean", prologue.norm == codegen::Norm::layer,
              "LayerNorm as config.norm");
  return prologue;
}

/// A matrix in the dtype and rows of the input.
void bind_companion(Job& job, Operand operand, NamedSlot slot, Access access, NamedSlot source,
                    std::int64_t width) {
  check_present(slot);
  check_same_dtype(slot, source);
  job.bind_matrix(operand, slot, access, source, {source->rows, width});
}

void bind_weights(Job& job, const Config& config, std::int64_t width) {
  const NamedSlot gamma = data_of(config.gamma, "config.gamma");
  if (width != 0) job.spec.prologue.weights = plain_format(gamma);
  const auto bind = [&](Operand operand, NamedSlot slot) {
    check_vector(slot, gamma->dtype, width);
    const Matrix row(slot, 1, width, width);
    job.call.bind(operand, row, Access::read);
    job.spec.align = std::min(job.spec.align, alignment_of(row));
  };
  bind(operands::gamma, gamma);
  if (config.beta != nullptr) bind(operands::beta, data_of(config.beta, "config.beta"));
  job.call.bind(operands::norm_epsilon, config.norm_epsilon);
}

/// Returns the width of the activation's result.
std::int64_t bind_gate(Job& job, NamedSlot source) {
  if (source->width % 2 != 0) {
    refuse("{} has width {}, but a gated activation needs an even one", source.name(),
           source->width);
  }
  const std::int64_t half = source->width / 2;
  Place gate = job.call.place(operands::input);
  gate.address += bytes_of(source->dtype, half);
  job.call.bind(operands::gate, gate);
  job.spec.align = std::min(job.spec.align, alignment_of(half));
  return half;
}

/// The domain then has a row for each entry.
void bind_gather(Job& job, NamedSlot source, const Config& config) {
  if (const std::string_view other = first_fusion(config); other != "gather_rows") {
    fail(TILECAST_ERROR_UNSUPPORTED, "config.gather_rows cannot go with config.{}", other);
  }
  const NamedSlot rows = data_of(config.gather_rows, "config.gather_rows");
  const std::int64_t count = rows->elements();
  check_vector(rows, TILECAST_DTYPE_INT32, count);
  if (std::max(count, source->rows) > INT32_MAX ||
      (source->width != 0 && count > codegen::max_elements / source->width)) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} takes {} rows from {} of shape {}, over the limit of 2^31 - 1 rows or {} elements",
         rows.name(), count, source.name(), source.shape_text(), codegen::max_elements);
  }
  job.call.bind_dense(operands::gather_rows, rows, Access::read);
  job.call.bind(operands::count, static_cast<std::uint32_t>(source->rows));
  job.spec.prologue.gathered = true;
  job.domain.whole.rows = count;
  job.describe_domain();
}

bool bind_statistic(Job& job, Operand operand, tilecast_tensor tensor, const char* name,
                    NamedSlot source) {
  if (tensor == nullptr) return false;
  const NamedSlot slot = data_of(tensor, name);
  check_per_row(slot, TILECAST_DTYPE_FP32, source);
  job.call.bind(operand, slot, Access::write, sizeof(float));
  return true;
}

}  // namespace

const char* first_fusion(const Config& config, bool beside_activation) {
  if (config.residual != nullptr) return "residual";
  if (config.norm != TILECAST_NORM_NONE) return "norm";
  if (config.activation != TILECAST_ACTIVATION_NONE && !beside_activation) return "activation";
  if (config.bias_gradient != nullptr) return "bias_gradient";
  if (config.residual_output != nullptr) return "residual_output";
  if (config.gamma != nullptr) return "gamma";
  if (config.beta != nullptr) return "beta";
  if (config.mean != nullptr) return "mean";
  if (config.rsigma != nullptr) return "rsigma";
  if (config.gated && !beside_activation) return "gated";
  if (config.gradient != nullptr) return "gradient";
  if (config.gamma_gradient != nullptr) return "gamma_gradient";
  if (config.beta_gradient != nullptr) return "beta_gradient";
  if (config.gather_rows != nullptr) return "gather_rows";
  return nullptr;
}

void check_no_prologue(const Config& config, const char* what) {
  if (const char* option = first_fusion(config)) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "config.{} is set, but the only fusion for {} is the Hadamard transform", option, what);
  }
}

void bind_prologue_inputs(Job& job, NamedSlot source, const Config& config) {
  job.bind_matrix(operands::input, source, Access::read, source, job.domain.whole);
  job.describe_domain();
  if (first_fusion(config) == nullptr) return;
  if (job.domain.grouped()) check_no_prologue(config, "grouped tensors");
  if (config.gather_rows != nullptr) return bind_gather(job, source, config);

  const codegen::Prologue& prologue = job.spec.prologue = read_prologue(config);
  if (prologue.residual) {
    bind_companion(job, operands::residual, data_of(config.residual, "config.residual"),
                   Access::read, source, source->width);
  }
  if (prologue.norm != codegen::Norm::none) bind_weights(job, config, source->width);
  const std::int64_t width = prologue.gated ? bind_gate(job, source) : source->width;
  if (prologue.backward) {
    bind_companion(job, operands::gradient, data_of(config.gradient, "config.gradient"),
                   Access::read, source, width);
  } else {
    job.spec.width = job.domain.whole.columns = width;
  }
  job.call.bind(operands::alpha, config.activation_alpha());
  job.call.bind(operands::limit, config.activation_limit());
}

void bind_prologue_outputs(Job& job, NamedSlot source, const Config& config) {
  codegen::Prologue& prologue = job.spec.prologue;
  if (config.residual_output != nullptr) {
    prologue.residual_output = true;
    bind_companion(job, operands::residual_output,
                   data_of(config.residual_output, "config.residual_output"), Access::write, source,
                   source->width);
    job.call.allow_identical(operands::residual_output, operands::residual);
    job.call.allow_identical(operands::residual_output, operands::input);
  }
  // Each element is then written by the thread that has read it; but see overwrites_halves().
  if (job.spec.output == job.spec.input && (!prologue.gated || prologue.backward) &&
      !prologue.residual && !prologue.gathered && !job.domain.grouped()) {
    job.call.allow_identical(operands::output, operands::input);
    if (!prologue.gated) job.call.allow_identical(operands::output, operands::gradient);
  }
  prologue.mean = bind_statistic(job, operands::mean, config.mean, "config.mean", source);
  prologue.rsigma = bind_statistic(job, operands::rsigma, config.rsigma, "config.rsigma", source);
  for (const ColumnSums& each : column_sums(config)) {
    if (each.tensor == nullptr || job.domain.whole.columns == 0) continue;
    prologue.*each.flag = true;
    const NamedSlot sums = data_of(each.tensor, each.name);
    check_vector(sums, dtype_of(plain_format(sums)), job.domain.whole.columns);
    job.call.include(Matrix(sums), Access::write, bytes_of(sums->dtype, 1));
  }
}

std::array<ColumnSums, 3> column_sums(const Config& config) {
  using codegen::Prologue;
  return {{{config.bias_gradient, "config.bias_gradient", &Prologue::bias_gradient,
            operands::bias_partials},
           {config.gamma_gradient, "config.gamma_gradient", &Prologue::gamma_gradient,
            operands::gamma_partials},
           {config.beta_gradient, "config.beta_gradient", &Prologue::beta_gradient,
            operands::beta_partials}}};
}

void bind_hadamard(Job& job, NamedSlot source, const Config& config) {
  const std::int64_t rows = job.domain.member().rows;
  if (!job.domain.rows_vary && rows % 16 != 0) {
    refuse("{} has {} rows{}, but the Hadamard transform (config.hadamard) needs a multiple of 16",
           source.name(), rows, job.domain.grouped() ? " in each member" : "");
  }
  if (config.hadamard_matrix == nullptr) {
    return job.call.bind(operands::signs, static_cast<std::uint32_t>(config.hadamard_signs));
  }
  const NamedSlot matrix = data_of(config.hadamard_matrix, "config.hadamard_matrix");
  check_matrix(matrix, TILECAST_DTYPE_BF16, {16, 16});
  job.call.bind(operands::signs, matrix, Access::read);
  job.spec.sign_matrix = true;
}

}  // namespace tilecast::runtime
