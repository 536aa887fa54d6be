#include "runtime/manifest/lines.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/spec/request.h"
#include "codegen/spec/schedules.h"
#include "codegen/spec/spec_text.h"
#include "runtime/manifest/layer_model.h"
#include "runtime/manifest/manifest.h"
#include "runtime/manifest/record.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;
using codegen::Operation;

/// The line of `spec` without `unwanted`, which are fields' names or whole fields.
std::string text_without(const KernelSpec& spec, const std::vector<std::string_view>& unwanted) {
  std::vector<std::string> words = codegen::words_of(codegen::to_text(spec));
  std::erase_if(words, [&](std::string_view word) {
    const std::string_view name = word.substr(0, word.find('='));
    return std::ranges::count(unwanted, word) + std::ranges::count(unwanted, name) != 0;
  });
  return fmt::format("{}", fmt::join(words, " "));
}

std::string program_text(const KernelSpec& spec) {
  std::string text;
  const auto program = codegen::find_program(spec.program);
  const std::vector<std::string_view> lines = codegen::split(program->text, "\n");
  for (const std::string_view line : std::span(lines).first(lines.size() - 1)) {
    text += fmt::format("\n|{}{}", line.empty() ? "" : " ", line);
  }
  return text;
}

/// `tile_sizes` takes the place of the product's own.
std::string product_line(const PlannedKernel& product, std::string_view tile_sizes = {}) {
  const auto& [spec, problem] = product;
  std::vector<std::string_view> unwanted{"target", "width-unit", "align=16", "loop=any",
                                         "m-side=any"};
  if (spec.gemm.schedule.tokens == 0) {
    unwanted.insert(unwanted.end(), {"tokens", "channels", "slices", "stages", "cluster"});
  }
  std::string line =
      fmt::format("{} n={} k={}", text_without(spec, unwanted), problem.n, problem.k);
  if (spec.gemm.batches != codegen::Batches::one) {
    line += fmt::format(" batch-count={} tile-size={}", problem.batches,
                        tile_sizes.empty() ? std::to_string(problem.tile_size) : tile_sizes);
  }
  return line + " rows=all";
}

/// Whether the `moe` line of `shape` gives `kernels`, which are those of `tokens` tokens.
bool describes(const LayerShape& shape, std::int64_t tokens,
               const std::vector<PlannedKernel>& kernels) try {
  const std::vector<std::string> words = codegen::words_of(to_text(shape));
  return LayerModel(read_layer_shape(std::span(words).subspan(1))).kernels(tokens) == kernels;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

std::string line_of(const KernelSpec& spec) {
  if (spec.operation == Operation::route) {
    return text_without(codegen::resolve(spec), {"step", "target"}) + " rows=all";
  }
  const KernelSpec request = codegen::unscheduled(spec);
  std::vector<std::string_view> unwanted{"walk-rows", "walk-columns", "threads", "wide",
                                         "align=16",  "hash",         "target"};
  // The transform's rows are whole sixteens, so there only a stride lowers it.
  if (!request.hadamard) unwanted.emplace_back("row-align");
  std::string line = text_without(request, unwanted);
  if (!codegen::is_scalar(request)) line += " rows=all";
  return spec.operation == Operation::program ? line + program_text(spec) : line;
}

ManifestLines lines_of(const Product& product) { return {product_line(plan_kernel(product))}; }

ManifestLines lines_of(const LayerRequest& layer) {
  const std::vector<PlannedKernel> kernels = plan_kernels(layer);
  const LayerShape shape = shape_of(layer);
  if (describes(shape, layer.expert_ids->rows, kernels)) return {to_text(shape) + " tokens=all"};
  ManifestLines steps;
  for (const PlannedKernel& kernel : kernels) {
    steps.push_back(kernel.spec.operation != Operation::gemm
                        ? line_of(kernel.spec)
                        : product_line(kernel, shape.tile_size == 0 ? "8,16,32,64,128" : ""));
  }
  return steps;
}

std::string manifest_line(const KernelSpec& spec) {
  const ManifestLines call = ListedCall::current_lines(spec);
  if (!call.empty()) return fmt::format("{}", fmt::join(call, "\n"));
  if (spec.operation != Operation::gemm && spec.schedule == codegen::Schedule()) {
    return line_of(spec);
  }
  return text_without(codegen::resolve(spec), {"target=emulator"});
}

}  // namespace tilecast::runtime
