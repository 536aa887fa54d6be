#include "codegen/skeletons/repack.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "codegen/primitives.h"
#include "codegen/spec/rules.h"

namespace tilecast::codegen {

Gemm repacked_weights(const KernelSpec& spec) {
  const Gemm& from = spec.gemm;
  require(can_repack(from.expanded, spec.input) && has_codes(from.expanded, from.weights),
          "repacked weights are MX, nvfp4 or int4 with in=bf16, fp16 or e4m3, or row or 128x128 "
          "with in=bf16 or fp16, and by must be the codes of their recipe");
  Gemm to;
  to.weights = from.weights;
  to.expanded = from.expanded;
  if (from.expanded != Recipe::int4) return to;
  to.integer_group = from.integer_group;
  to.decoder_scales = from.decoder_scales;
  require(to.integer_group == 32 || to.integer_group == 64 || to.integer_group == 128,
          "int4 weights need weight-group=32, 64 or 128, which also serves whole rows");
  require(is_plain(to.weight_scales()), "int4 weights need weight-scales=bf16, fp16 or fp32");
  return to;
}

KernelSpec resolve_repack(const KernelSpec& spec) {
  KernelSpec resolved;
  resolved.operation = Operation::repack;
  resolved.target = spec.target;
  resolved.gemm = repacked_weights(spec);
  resolved.gemm.restores = spec.gemm.restores;
  resolved.input = spec.input == Format::e4m3 ? Format::e4m3 : Format::bf16;
  return resolved;
}

GeneratedKernel repack_kernel(const KernelSpec& spec) {
  const Gemm& gemm = spec.gemm;
  LaunchDescription launch;
  launch.entry = gemm.restores ? "tilecast_restore" : "tilecast_repack";
  launch.threads = repack_block_rows * 32;
  launch.tile_rows = repack_block_rows;
  std::vector<std::string> declarations;
  std::vector<std::string> names;
  const auto add = [&](const char* type, const std::string& name, std::size_t argument) {
    launch.parameters.push_back(argument);
    declarations.push_back(fmt::format("{} {}", type, names.emplace_back(name)));
  };
  using namespace operands;
  for (const Operand view :
       {input, output, standard_scales, standard_zero_points, records, scale_blocks}) {
    if (view != scale_blocks) add("uint64_t", view.name, value_argument(view));
    add("uint64_t", std::string(view.name) + "_pitch", pitch_argument(view));
  }
  for (const Operand number :
       {weight_rows, weight_width, scale_batch_rows, scale_rows, scale_tile_rows}) {
    add("uint32_t", number.name, value_argument(number));
  }
  constexpr std::string_view layout = R"(constexpr uint32_t threads = {threads};
constexpr bool restores = {restores};
constexpr bool for_fp8 = {for_fp8};
constexpr bool nibble_codes = {nibble_codes};
constexpr bool integer_codes = {integer_codes};
constexpr bool e4m3_codes = {e4m3_codes};
constexpr bool e4m3_scales = {e4m3_scales};
constexpr bool zero_points = {zero_points};
constexpr uint32_t weight_block = {block};
constexpr uint32_t scale_bytes = {scale_bytes};
constexpr uint32_t record_bytes = {record_bytes};
constexpr uint32_t record_scales = {record_scales};
constexpr uint32_t folded_binades = {binades};
/// Leaves room to multiply its reciprocal by a power of two.
constexpr float least_top = 0x1p-100f;
#define WIDEN_SCALE {scales}_widen

struct RepackArguments {{
  {fields};
}};
{body}
extern "C" __global__ __launch_bounds__({threads}) void {entry}({parameters}) {{
  run_block({{{names}}});
}}
)";
  using fmt::literals::operator""_a;
  return {
      fmt::format(layout, "threads"_a = launch.threads, "restores"_a = gemm.restores,
                  "for_fp8"_a = is_fp8(spec.input), "nibble_codes"_a = is_paired(gemm.weights),
                  "integer_codes"_a = gemm.expanded == Recipe::int4,
                  "zero_points"_a = gemm.has_zero_points(), "block"_a = gemm.weight_block(),
                  "scale_bytes"_a = info(gemm.weight_scales()).bits / 8,
                  "record_bytes"_a = record_bytes(gemm),
                  "record_scales"_a = record_k / gemm.weight_block(),
                  "binades"_a = folded_binades(spec), "e4m3_codes"_a = gemm.weights == Format::e4m3,
                  "e4m3_scales"_a = gemm.expanded == Recipe::nvfp4,
                  "scales"_a = info(gemm.weight_scales()).name,
                  "fields"_a = fmt::join(declarations, ";\n  "), "body"_a = repack_body(),
                  "entry"_a = launch.entry, "parameters"_a = fmt::join(declarations, ", "),
                  "names"_a = fmt::join(names, ", ")),
      launch, true};
}

}  // namespace tilecast::codegen
