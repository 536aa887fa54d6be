#include "runtime/manifest/presets.h"

#include "runtime/gemm/gemm_call.h"
#include "runtime/gemm/repack.h"
#include "runtime/moe/few_tokens.h"
#include "runtime/moe/formats.h"
#include "runtime/moe/routing.h"
#include "runtime/moe/top_k.h"
#include "runtime/ops/jobs.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Format;
using codegen::KernelSpec;
using codegen::LayerSpec;
using codegen::Operation;
using codegen::Recipe;

void add_gemm(Plan& plan, KernelSpec spec, const codegen::GemmProblem& problem) {
  const auto narrow = [](std::int64_t size) { return static_cast<std::uint32_t>(size); };
  const bool gated = spec.gemm.gated || info(spec.gemm.activation).always_gated != 0;
  const std::int64_t width = gated ? problem.n / 2 : problem.n;
  describe_output_width(spec, width);
  codegen::GemmSizes& sizes = plan.add(spec, {}, Call()).sizes;
  sizes.source_rows = sizes.rows = narrow(problem.tiles * problem.tile_size);
  sizes.width = narrow(width);
  sizes.n = narrow(problem.n);
  sizes.k_bytes = narrow(bytes_of(dtype_of(spec.input), problem.k));
  sizes.batches = narrow(problem.batches);
  sizes.tiles = narrow(problem.tiles);
  sizes.tile_size = narrow(problem.tile_size);
  if (gated) sizes.gate_row = spec.gemm.interleaved ? 1 : sizes.width;
}

class LayerPreset {
 public:
  LayerPreset(Plan& plan, const LayerSpec& layer, std::int64_t tokens)
      : plan_(plan),
        layer_(layer),
        format_(activation_format(layer.weights, layer.format, "weights")),
        result_{result_format(layer.output, layer.weights.codes)} {
    const bool decodes = !is_plain(layer.weights.codes);
    if (!format_.quantized() && layer.input != format_.codes &&
        !(decodes && layer.input == Format::fp16)) {
      refuse("in is {}, but must be {}, as these weights take it unquantized",
             info(layer.input).name, decodes ? "bf16 or fp16" : info(format_.codes).name);
    }
    const RoutingShape routing{tokens, layer.top_k, layer.experts};
    problem_.tile_size = layer_tile_size(routing, layer.all_experts, layer.tile_size);
    problem_.tiles = most_tiles(routing, problem_.tile_size);
    problem_.batches = layer.experts;
    const std::int64_t rows = problem_.tiles * problem_.tile_size;

    if (layer.logits != codegen::Vector::none) {
      const std::int64_t experts = std::max(layer.all_experts, layer.experts);
      plan.add(top_k_spec(format_of(layer.logits), experts, false), {{tokens, 1}}, Call());
    }
    add_routing(plan, route_spec(codegen::RouteSource::ids, layer.experts, layer.int64_ids),
                tokens * layer.top_k, Call());
    if (format_.quantized())
      add_quantizer(layer.input, {tokens, layer.hidden}).moe.independent = true;
    add_fc1(tokens);
    if (has_second_quantizer()) add_quantizer(result_.codes, {rows, layer.intermediate});
    KernelSpec fc2 = gemm_writing(result_, format_.codes, layer.intermediate);
    fc2.gemm.bias = layer.fc2_bias;
    add_experts(fc2, rows, layer.hidden, layer.intermediate);
    KernelSpec& combine =
        add_map(Operation::combine, writing({layer.output}), {tokens, layer.hidden});
    combine.input = result_.codes;
    combine.moe = {.top_k = static_cast<std::uint8_t>(layer.top_k),
                   .weights = layer.routing_weights};
    fuse_layer(plan, {}, layer.tile_size);
  }

 private:
  [[nodiscard]] KernelSpec writing(const ActivationFormat& format) const {
    KernelSpec spec;
    spec.output = format.codes;
    spec.recipe = format.recipe;
    spec.scales = format.layout;
    spec.group = scale_block_size;
    spec.power_of_two = layer_.power_of_two;
    spec.mx_floor = layer_.mx_floor;
    spec.nvfp4_reciprocal = layer_.nvfp4_reciprocal;
    spec.amax = format.recipe == Recipe::nvfp4 && layer_.calibrated;
    spec.gemm.scale_inv = format.quantized() && format.recipe == Recipe::tensor;
    if (spec.gemm.scale_inv) spec.scale = codegen::ScaleSource::given;
    return spec;
  }

  KernelSpec& add_map(Operation operation, const KernelSpec& spec, tile::Extents matrix) {
    Job job{spec, {matrix}, {}};
    job.spec.operation = operation;
    job.describe_domain();
    return add_step(plan_, job).spec;
  }

  KernelSpec& add_quantizer(Format input, tile::Extents matrix) {
    KernelSpec spec = writing(format_);
    spec.input = input;
    return add_map(Operation::quantize, spec, matrix);
  }

  [[nodiscard]] bool has_second_quantizer() const {
    return quantizes_apart(format_.recipe, layer_.weights.recipe, problem_.tile_size);
  }

  [[nodiscard]] KernelSpec gemm_writing(const ActivationFormat& output, Format input,
                                        std::int64_t k) const {
    const auto [weights, codes] = layer_.weights;
    KernelSpec spec = writing(output);
    codegen::Gemm& gemm = spec.gemm;
    spec.operation = Operation::gemm;
    spec.input = has_byte_scales(format_.recipe) ? Format::bf16 : input;
    gemm.weights = layer_.zero_points ? Format::uint4 : codes;
    gemm.batches = codegen::Batches::device;
    gemm.block_scaled = format_.recipe == Recipe::group;
    gemm.fast_accumulation = layer_.fast_accumulation;
    if (format_.recipe == Recipe::row) gemm.token_scales = codegen::Vector::fp32;
    gemm.scalars = weights == Recipe::nvfp4 || layer_.format == codegen::LayerFormat::fp8_tensor;
    if (!layer_.repacked && !is_decoded(layer_.weights, spec.input)) {
      gemm.channel_scales = weights == Recipe::row;
      gemm.scalars = gemm.scalars || (is_fp8(codes) && weights == Recipe::tensor);
      return spec;
    }
    gemm.expanded = weights == Recipe::tensor ? Recipe::row : weights;
    gemm.repacked = layer_.repacked || needs_repacking(layer_.weights, spec.input);
    gemm.integer_group = recorded_group(layer_.weight_group, k);
    gemm.decoder_scales = static_cast<codegen::Element>(layer_.weight_scales);
    gemm.odd_scales = !gemm.repacked && layer_.scales == codegen::ScaleLayout::row_major &&
                      ceil_div(k, info(weights).block_columns) % 4 != 0;
    return spec;
  }

  void add_fc1(std::int64_t tokens) {
    KernelSpec spec =
        gemm_writing(has_second_quantizer() ? result_ : format_,
                     format_.quantized() ? format_.codes : layer_.input, layer_.hidden);
    codegen::Gemm& gemm = spec.gemm;
    gemm.routed = true;
    gemm.activation = layer_.activation;
    gemm.gated = layer_.gated || info(layer_.activation).always_gated != 0;
    gemm.interleaved = gemm.gated && layer_.gate == codegen::GateRows::interleaved;
    gemm.bias = layer_.bias;
    gemm.channel_scales = gemm.channel_scales || layer_.channel_scales;
    gemm.scalars = gemm.scalars || layer_.scalars;
    add_experts(spec, tokens, layer_.intermediate * (gemm.gated ? 2 : 1), layer_.hidden);
  }

  void add_experts(const KernelSpec& gemm, std::int64_t source_rows, std::int64_t n,
                   std::int64_t k) {
    if (has_byte_scales(format_.recipe)) {
      KernelSpec widening;
      widening.recipe = format_.recipe;
      widening.input = format_.codes;
      widening.output = Format::bf16;
      add_map(Operation::dequantize, widening, {source_rows, k});
    }
    if (gemm.gemm.repacked && !layer_.repacked) plan_.add(repack_spec(gemm), {}, Call());
    problem_.n = n;
    problem_.k = k;
    add_gemm(plan_, gemm, problem_);
    plan_.steps.back().sizes.has_claims = 1;
  }

  Plan& plan_;
  const LayerSpec& layer_;
  ActivationFormat format_;
  ActivationFormat result_;
  codegen::GemmProblem problem_;
};

}  // namespace

Plan preset_plan(const KernelSpec& spec, std::int64_t rows) {
  const Job job{spec, {{rows, spec.width}}, {}};
  Plan plan;
  if (spec.operation == Operation::quantize && !has_schedule(spec)) {
    add_quantize_kernels(plan, job, spec);
    plan.workspace_size = workspace_size(job);
  } else if (spec.operation == Operation::amax) {
    add_amax_kernels(plan, job, spec);
  } else {
    add_step(plan, job);
  }
  return plan;
}

Plan preset_plan(const KernelSpec& gemm, const codegen::GemmProblem& problem) {
  Plan plan;
  add_gemm(plan, gemm, problem);
  return plan;
}

Plan preset_plan(const LayerSpec& layer, std::int64_t tokens) {
  Plan plan;
  const LayerPreset preset(plan, layer, tokens);
  return plan;
}

}  // namespace tilecast::runtime
