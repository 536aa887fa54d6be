#include "runtime/plan/gemm_choice.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "codegen/skeletons/gemm/geometry.h"
#include "runtime/jit/hooks.h"
#include "runtime/plan/hooks.h"

namespace tilecast::runtime {
namespace {

using codegen::GemmSchedule;

/// All that a ranking depends on.
struct Question {
  Question(const Step& gemm, const DeviceInfo& device)
      : spec(gemm.spec), problem(problem_of(gemm)) {
    // The emulator keeps the default count, and so runs the kernels that an H100 would.
    if (!device.target.is_emulator()) problem.sm_count = device.sm_count;
    spec.target = device.target;
  }

  codegen::KernelSpec spec;
  codegen::GemmProblem problem;
};
static_assert(std::has_unique_object_representations_v<Question>);

bool has_hopper_loop(const codegen::Target& target) {
  return target.is_emulator() || target == codegen::Target{90, 'a'};
}

struct Answer {
  XXH128_hash_t question{};
  GemmSchedule schedule;
  bool is_available = true;
};

Answer automatic_answer(const Step& gemm, const DeviceInfo& device) {
  Question question(gemm, device);
  if (any_choices() && take_tuned_schedule(gemm, device, question.spec)) {
    return {.schedule = question.spec.gemm.schedule};
  }
  // Each thread has its own, so that a warm call takes no lock. The newest of a set comes first.
  static constinit thread_local std::array<std::array<Answer, 4>, 64> answers{};
  const XXH128_hash_t hash = XXH3_128bits_withSeed(&question, sizeof question, choice_generation);
  auto& set = answers[hash.low64 % answers.size()];
  for (const Answer& answer : set) {
    if (XXH128_isEqual(answer.question, hash) != 0) return answer;
  }
  Device& own = get_device(device.id);
  GemmSchedule& best = question.spec.gemm.schedule;
  if (!has_schedule(question.spec)) {
    best = first_usable_schedule(own, question.spec, untuned_schedules(gemm, device));
  }
  std::shift_right(set.begin(), set.end(), 1);
  return set.front() = {hash, best, !gemm.spec.gemm.is_fed() || is_available(own, question.spec)};
}

void check_has_mma(const Step& gemm, const DeviceInfo& device) {
  const codegen::Target target = device.target;
  if (target.has_fp8() || !is_fp8(gemm.spec.input)) return;
  fail(TILECAST_ERROR_UNSUPPORTED,
       "a GEMM of FP8 activations needs compute capability 8.9, but {} has {}.{}; keep the "
       "activations in BF16 or FP16, which FP8 weights also take (in a layer, set moe_format to "
       "unquantized)",
       device_text(device.id), target.sm / 10, target.sm % 10);
}

}  // namespace

codegen::GemmProblem problem_of(const Step& gemm) {
  // What matters there is the batches' shares of k, which only the device knows.
  if (gemm.spec.gemm.batches == codegen::Batches::along_k) return usual_problem(gemm.spec.gemm);
  const codegen::GemmSizes& sizes = gemm.sizes;
  return {.tiles = std::max<std::int64_t>(sizes.tiles, 1),
          .tile_size = sizes.tile_size,
          .batches = sizes.batches,
          .n = sizes.n,
          .k = sizes.k_bytes * 8 / info(gemm.spec.input).bits};
}

void check_has_loop(codegen::MainLoop loop, const DeviceInfo& device, const char* option) {
  const codegen::Target target = device.target;
  if (loop != codegen::MainLoop::hopper || has_hopper_loop(target)) return;
  fail(TILECAST_ERROR_UNSUPPORTED,
       "config.{} asks for the Hopper main loop, which needs compute capability 9.0, but GPU {} "
       "({}) has {}.{}",
       option, device.id, device.name, target.sm / 10, target.sm % 10);
}

std::vector<GemmSchedule> untuned_schedules(const Step& gemm, const DeviceInfo& device) {
  const auto [spec, problem] = Question(gemm, device);
  check_has_mma(gemm, device);
  check_has_loop(spec.gemm.schedule.loop, device, "main_loop");
  std::vector<GemmSchedule> ranked = ranked_gemm_schedules(spec, problem);
  if (ranked.empty()) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "no schedule runs this GEMM on {} with this config.main_loop and config.orientation; "
         "leave them automatic",
         device_text(device.id));
  }
  return ranked;
}

bool fused_step_fits(const Step& gemm, const codegen::Target& target) {
  // Each block quantizes all rows, which for more takes longer than a launch.
  constexpr std::int64_t most_dense_rows = 4;
  const codegen::Gemm& kernel = gemm.spec.gemm;
  const codegen::GemmSizes& sizes = gemm.sizes;
  const bool is_few = kernel.batches == codegen::Batches::few
                          ? sizes.tokens <= codegen::max_few_tokens && sizes.tiles <= sizes.batches
                          : sizes.rows <= most_dense_rows;
  if (!is_few || !has_hopper_loop(target) || kernel.schedule.loop == codegen::MainLoop::portable ||
      kernel.schedule.orientation == codegen::Orientation::tokens) {
    return false;
  }
  codegen::KernelSpec spec = gemm.spec;
  spec.target = target;
  return !has_schedule(spec) || gemm_schedule_defect(spec, sizes.tile_size) == nullptr;
}

bool runs_fused(const Plan& plan, const DeviceInfo& device) {
  return !plan.fused.empty() && std::ranges::all_of(plan.fused, [&](const Step& gemm) {
    return fused_step_fits(gemm, device.target) && automatic_answer(gemm, device).is_available;
  });
}

GemmSchedule choose_schedule(const Step& gemm, const DeviceInfo& device) {
  check_has_mma(gemm, device);
  codegen::KernelSpec spec = gemm.spec;
  GemmSchedule& schedule = spec.gemm.schedule;
  if (!has_schedule(spec)) schedule = automatic_answer(gemm, device).schedule;
  if (const std::int64_t tiles = count_tiles(spec, gemm.sizes);
      tiles > max_blocks / schedule.splits) {
    fail(TILECAST_ERROR_UNSUPPORTED, "the GEMM has {} tiles of {}x{}, over the limit of {}", tiles,
         schedule.tokens, schedule.channels, max_blocks / schedule.splits);
  }
  return schedule;
}

}  // namespace tilecast::runtime
