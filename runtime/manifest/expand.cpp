// From a manifest's entries to the kernels that their calls take.
#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

#include "codegen/spec/rules.h"
#include "runtime/gemm/gemm_call.h"
#include "runtime/gemm/repack.h"
#include "runtime/jit/kernel_build.h"
#include "runtime/manifest/manifest.h"
#include "runtime/manifest/presets.h"
#include "runtime/pack/loaded.h"
#include "runtime/plan/gemm_choice.h"
#include "runtime/support/log.h"
#include "runtime/support/parallel.h"
#include "runtime/tuning/choices.h"

namespace tilecast::runtime {
namespace {

using codegen::Format;
using codegen::GemmProblem;
using codegen::KernelSpec;
using codegen::Operation;

// Every count up to these is tried. A dense GEMM's tiles have at least 8 rows, so that sampling
// is as good for it far beyond.
constexpr std::int64_t exact_rows = 256;
constexpr std::int64_t exact_tiles = 1024;
constexpr std::int64_t exact_tokens = 16384;

/// Where the kernels will run.
struct Destination {
  codegen::Target target;
  std::int64_t sm_count;
  std::span<const Choice> choices;
  Device* device = nullptr;  ///< If it is in this process.
};

std::int64_t usual_sm_count(codegen::Target target) {
  if (target.sm == 80) return 108;
  if (target.sm == 86) return 84;
  if (target.sm == 89) return 142;
  if (target.sm / 10 == 10) return 148;
  return target.sm == 120 ? 188 : GemmProblem().sm_count;
}

/// Earlier releases recorded a module's FP16 input as BF16, to which they converted it.
std::optional<codegen::LayerSpec> with_fp16_input(codegen::LayerSpec layer) {
  if (!has_byte_scales(layer.weights.recipe) || layer.format != codegen::LayerFormat::automatic ||
      layer.input != Format::bf16 || layer.output != Format::fp16) {
    return std::nullopt;
  }
  layer.input = Format::fp16;
  return layer;
}

/// Collects the resolved specs of one entry.
class Expansion {
 public:
  Expansion(const ManifestEntry& entry, const Destination& destination)
      : entry_(entry), destination_(destination) {
    KernelSpec spec = entry.spec;
    spec.target = destination.target;
    if (!entry.counts) {
      add(spec);
    } else if (entry.layer) {
      add_layer(*entry.layer, *entry.counts);
      if (const auto layer = with_fp16_input(*entry.layer)) add_layer(*layer, *entry.counts);
    } else if (spec.operation == Operation::gemm) {
      add_gemm(spec, *entry.counts);
    } else {
      // The forms take a spec that makes sense.
      codegen::check_ranges(spec);
      for (const KernelSpec& form : row_forms(spec, *entry.counts, entry.given))
        add_steps(preset_plan(form, 1));
    }
  }

  ManifestKernels found;

 private:
  template <class T>
  static std::string key_of(const T& value) {
    static_assert(std::has_unique_object_representations_v<T>);
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }

  bool is_new(const auto& value) { return seen_.insert(key_of(value)).second; }

  /// They take far longer to list than to rank, and are the same for every row count.
  const std::vector<codegen::GemmSchedule>& candidates(const KernelSpec& spec,
                                                       std::int64_t tile_size) {
    const auto [place, is_first] = candidates_.try_emplace(key_of(spec) + key_of(tile_size));
    if (is_first) place->second = candidate_gemm_schedules(spec, tile_size);
    return place->second;
  }

  void add(const KernelSpec& spec) {
    if (!is_new(spec)) return;
    Device* device = destination_.device;
    found.specs.push_back(device != nullptr ? resolve_or_substitute(*device, spec)
                                            : codegen::resolve(spec));
    if (!has_schedule(spec)) add_winners(spec);
  }

  void add_winners(const KernelSpec& request) {
    if (destination_.choices.empty()) return;
    Device* device = destination_.device;
    for (const KernelSpec& winner : tuned_specs(destination_.choices, request)) {
      // Calls pass over a winner that they cannot get.
      if (device == nullptr || is_packed(winner) || may_compile(*device)) {
        found.winners.push_back(winner);
      }
    }
  }

  /// Gives whether the plan has such steps, and they can run.
  bool add_fused(const Plan& plan) {
    const auto fits = [&](const Step& step) { return fused_step_fits(step, destination_.target); };
    if (plan.fused.empty() || !std::ranges::all_of(plan.fused, fits)) return false;
    for (const Step& step : plan.fused) add_step(step);
    return true;
  }

  void add_steps(const Plan& plan) {
    if (add_fused(plan)) return;
    for (const Step& step : plan.steps) {
      if (!step.spec.gemm.is_fed() || fused_step_fits(step, destination_.target)) add_step(step);
    }
  }

  void add_step(const Step& step) {
    KernelSpec spec = step.spec;
    spec.target = destination_.target;
    // Either the call or its caller has repacked them.
    if (spec.gemm.repacked) add_repacking(spec);
    if (!step.is_gemm() || has_schedule(spec)) return add(spec);
    GemmProblem problem = problem_of(step);
    const bool names_card = entry_.problem.sm_count != 0 && destination_.device == nullptr;
    problem.sm_count = names_card ? entry_.problem.sm_count : destination_.sm_count;
    add_best(spec, problem);
    if (spec.gemm.repacked || !has_byte_scales(spec.gemm.expanded)) return;
    // Modules repack on a GPU, so there they take other kernels than they recorded on the CPU.
    spec.gemm.repacked = true;
    spec.gemm.odd_scales = false;
    if (spec.gemm.schedule != codegen::GemmSchedule() ||
        candidates(spec, problem.tile_size).empty()) {
      return;
    }
    add_repacking(spec);
    add_best(spec, problem);
    // As in with_fp16_input().
    if (entry_.layer || spec.output != Format::fp16) return;
    spec.input = Format::fp16;
    add_best(spec, problem);
  }

  /// Both ways, since state dicts have the standard order.
  void add_repacking(const KernelSpec& gemm) {
    KernelSpec spec = repack_spec(gemm);
    add(spec);
    spec.gemm.restores = true;
    add(spec);
  }

  void add_best(KernelSpec spec, const GemmProblem& problem) {
    if (!seen_.insert(key_of(spec) + key_of(problem)).second) return;
    if (is_new(spec)) {
      codegen::resolve(spec);  // The cost model takes a GEMM that makes sense.
      add_winners(spec);
    }
    const std::vector<codegen::GemmSchedule> ranked =
        rank_gemm_schedules(spec, problem, candidates(spec, problem.tile_size));
    if (ranked.empty()) refuse("no schedule runs this GEMM in tiles of {}", problem.tile_size);
    Device* device = destination_.device;
    spec.gemm.schedule =
        device != nullptr ? first_usable_schedule(*device, spec, ranked) : ranked.front();
    add(spec);
  }

  void add_gemm(const KernelSpec& spec, CountRange rows) {
    GemmProblem problem = entry_.problem;
    const auto tiles_of = [&](std::int64_t count) {
      return ceil_div(std::min(count, max_gemm_rows), problem.tile_size);
    };
    for (const std::int64_t tiles :
         sampled_counts({tiles_of(rows.first), tiles_of(rows.last)},
                        problem.tile_size == 1 ? exact_rows : exact_tiles)) {
      problem.tiles = tiles;
      add_steps(preset_plan(spec, problem));
    }
  }

  void add_layer(const codegen::LayerSpec& layer, CountRange range) {
    const CountRange counts{range.first, std::clamp(max_gemm_rows, range.first, range.last)};
    for (const std::int64_t tokens : sampled_counts(counts, exact_tokens)) {
      try {
        const Plan plan = preset_plan(layer, tokens);
        add_steps(plan);
        if (plan.fused.empty() && tokens <= codegen::max_few_tokens && !layer.repacked &&
            plan.steps[plan.steps.size() - 2].spec.gemm.expands()) {
          // As modules' weights are on a GPU.
          codegen::LayerSpec repacked = layer;
          repacked.repacked = true;
          add_fused(preset_plan(repacked, tokens));
        }
      } catch (const Error& error) {
        // All tokens are as many as a call can have.
        if (tokens == range.first || error.status != TILECAST_ERROR_UNSUPPORTED) throw;
        return;
      }
    }
  }

  const ManifestEntry& entry_;
  const Destination& destination_;
  std::unordered_set<std::string> seen_;
  std::map<std::string, std::vector<codegen::GemmSchedule>> candidates_;
};

/// A line's schedule may be that of another release or card, which must not cost the other lines.
ManifestKernels expand_entry(ManifestEntry entry, std::string_view name,
                             const Destination& destination) {
  try {
    return Expansion(entry, destination).found;
  } catch (const codegen::SpecError& error) {
    if (!entry.drop_schedule()) throw;
    ManifestKernels found = Expansion(entry, destination).found;
    log(LogLevel::warn, "{}:{}: taking the default schedule on {}, as {}", name, entry.line,
        destination.target.name(), error.what());
    return found;
  }
}

auto program_of(std::string_view text) try {
  return obtain_program(text);
} catch (const codegen::SpecError& error) {
  refuse("in the program's text, {}", error.what());
}

void give_program(KernelSpec& spec, const codegen::UserProgram& program) {
  const bool is_kernel = program.slot.kind == codegen::ProgramKind::kernel;
  if (is_kernel != (spec.operation == Operation::program)) {
    refuse("a program with a tile.result goes with a 'gemm' line, and any other with 'program'");
  }
  if (is_kernel) {
    spec.program = program.hash;
  } else {
    fill_slot(spec, program);
  }
}

ManifestKernels expand(std::string_view text, std::string_view name, const Destination& destination,
                       int threads) {
  std::vector<ManifestEntry> entries = parse_manifest(text, name);
  std::erase_if(entries,
                [&](const ManifestEntry& entry) { return !entry.serves(destination.target); });
  ManifestKernels kernels;
  kernels.programs = load_programs(entries, name);
  std::vector<ManifestKernels> found(entries.size());
  parallel_for(entries.size(), threads, [&](std::size_t i) {
    blame_line(name, entries[i].line,
               [&] { found[i] = expand_entry(entries[i], name, destination); });
  });
  std::map<std::string, const KernelSpec*> sorted;
  std::map<std::string, const KernelSpec*> winners;
  for (const ManifestKernels& part : found) {
    for (const KernelSpec& spec : part.specs) sorted.emplace(codegen::to_text(spec), &spec);
    for (const KernelSpec& spec : part.winners) winners.emplace(codegen::to_text(spec), &spec);
  }
  for (const auto& [line, spec] : sorted) kernels.specs.push_back(*spec);
  for (const auto& [line, spec] : winners) {
    if (!sorted.contains(line)) kernels.winners.push_back(*spec);
  }
  return kernels;
}

}  // namespace

std::vector<std::shared_ptr<const codegen::UserProgram>> load_programs(
    std::span<ManifestEntry> entries, std::string_view name) {
  std::vector<std::shared_ptr<const codegen::UserProgram>> programs;
  std::map<const std::string*, std::shared_ptr<const codegen::UserProgram>> by_text;
  for (ManifestEntry& entry : entries) {
    blame_line(name, entry.line, [&] {
      if (entry.program_texts) {
        for (const std::string& text : *entry.program_texts) {
          auto& program = by_text[&text];
          if (!program) program = program_of(text);
          give_program(entry.spec, *program);
        }
      }
      for (const codegen::ProgramHash& hash : programs_of(entry.spec)) {
        give_program(entry.spec, *programs.emplace_back(codegen::find_program(hash)));
      }
    });
  }
  const auto hash_of = [](const auto& program) { return program->hash; };
  std::ranges::sort(programs, {}, hash_of);
  programs.erase(std::ranges::unique(programs, {}, hash_of).begin(), programs.end());
  return programs;
}

ManifestKernels expand_manifest(std::string_view text, std::string_view name,
                                codegen::Target target, std::span<const Choice> choices,
                                int threads) {
  return expand(text, name, {target, usual_sm_count(target), choices}, threads);
}

ManifestKernels expand_manifest(std::string_view text, std::string_view name, Device& device,
                                int threads) {
  const DeviceInfo& info = device.info();
  const std::int64_t sms = info.target.is_emulator() ? usual_sm_count(info.target) : info.sm_count;
  // Packs bring choices.
  loaded_packs();
  const std::vector<Choice> choices = choices_for(info);
  return expand(text, name, {info.target, sms, choices, &device}, threads);
}

}  // namespace tilecast::runtime
