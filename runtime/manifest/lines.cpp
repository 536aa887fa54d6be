#include "runtime/manifest/lines.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/schedule/presets.h"
#include "codegen/spec/request.h"
#include "codegen/spec/spec_text.h"
#include "runtime/manifest/entry.h"
#include "runtime/manifest/presets.h"
#include "runtime/plan/gemm_choice.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;
using codegen::Operation;

/// The line of `spec` without `unwanted`, which are fields' names or whole fields.
std::string text_without(const KernelSpec& spec, const std::vector<std::string_view>& unwanted) {
  std::vector<std::string> words = codegen::words_of(codegen::to_text(spec));
  std::erase_if(words, [&](std::string_view word) {
    const std::string_view name = word.substr(0, word.find('='));
    // The programs' texts follow the line, and say all of that.
    return name.starts_with("epilogue") || name.starts_with("decoder") ||
           std::ranges::count(unwanted, word) + std::ranges::count(unwanted, name) != 0;
  });
  return fmt::format("{}", fmt::join(words, " "));
}

std::string program_text(const KernelSpec& spec) {
  std::string text;
  for (const codegen::ProgramHash& hash : programs_of(spec)) {
    if (!text.empty()) text += fmt::format("\n| {}", program_ruler);
    const auto program = codegen::find_program(hash);
    const std::vector<std::string_view> lines = codegen::split(program->text, "\n");
    for (const std::string_view line : std::span(lines).first(lines.size() - 1)) {
      text += fmt::format("\n|{}{}", line.empty() ? "" : " ", line);
    }
  }
  return text;
}

/// `tile_sizes` takes the place of the GEMM's own.
std::string gemm_line(const Step& step, std::string_view tile_sizes) {
  const KernelSpec& spec = step.spec;
  const codegen::GemmProblem problem = problem_of(step);
  std::vector<std::string_view> unwanted{"target", "align=16", "loop=any", "m-side=any"};
  if (spec.gemm.schedule.tokens == 0) {
    unwanted.insert(unwanted.end(), {"tokens", "channels", "slices", "stages", "cluster"});
  }
  if (spec.gemm.batches == codegen::Batches::along_k) {
    return text_without(used_part_of_gemm(spec), unwanted);
  }
  unwanted.emplace_back("width-unit");
  std::string line = fmt::format("{} n={} k={}", text_without(used_part_of_gemm(spec), unwanted),
                                 problem.n, problem.k);
  if (spec.gemm.batches != codegen::Batches::one) {
    line += fmt::format(" batch-count={} tile-size={}", problem.batches,
                        tile_sizes.empty() ? std::to_string(problem.tile_size) : tile_sizes);
  }
  return line + " rows=all" + program_text(spec);
}

std::string line_of(const KernelSpec& spec) {
  if (spec.operation == Operation::route || spec.operation == Operation::repack) {
    return text_without(codegen::resolve(spec), {"step", "target"}) + " rows=all";
  }
  const KernelSpec request = codegen::unscheduled(spec);
  std::vector<std::string_view> unwanted{"walk-rows", "walk-columns", "threads", "wide",
                                         "align=16",  "hash",         "target"};
  // The transform's rows are whole sixteens, so there only a stride lowers it.
  if (!request.hadamard) unwanted.emplace_back("row-align");
  std::string line = text_without(request, unwanted);
  if (!codegen::is_scalar(request)) line += " rows=all";
  return line + program_text(spec);
}

}  // namespace

std::string step_line(const Step& step, const Plan& plan) {
  if (!step.is_gemm()) return line_of(step.spec);
  const bool any_tile = plan.layer && plan.layer->tile_size == 0 && !step.spec.gemm.is_fed();
  return gemm_line(step, any_tile ? "8,16,32,64,128" : "");
}

std::string layer_line(const Plan& plan) try {
  if (!plan.layer) return "";
  const std::string line = to_text(*plan.layer);
  const std::vector<std::string> words = codegen::words_of(line);
  const Plan listed = preset_plan(codegen::read_layer_spec(std::span(words).subspan(1)),
                                  plan.steps.back().domain.whole.rows);
  const auto line_in_plan = [&](const Step& step) { return step_line(step, plan); };
  const bool same = std::ranges::equal(listed.steps, plan.steps, {}, line_in_plan, line_in_plan);
  return same ? line + " tokens=all" : "";
} catch (const std::runtime_error&) {
  return "";
}

std::string kernel_line(const KernelSpec& spec) {
  if (spec.operation != Operation::gemm && !has_schedule(spec)) return line_of(spec);
  return text_without(codegen::resolve(spec), {"hash", "target=emulator"}) + program_text(spec);
}

}  // namespace tilecast::runtime
