#include "runtime/tuning/candidates.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "codegen/schedule/presets.h"
#include "runtime/jit/kernel_build.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"
#include "runtime/support/parallel.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;
using codegen::Operation;
using codegen::Schedule;

constexpr std::size_t ranked_seeds = 6;
/// With more in a thread, compiles are slow and kernels no faster.
constexpr std::int64_t most_elements = 64;

/// Vectors, lanes, warps and repeats, of the columns and then of the rows.
std::array<std::uint8_t*, 8> factors_of(Schedule& schedule) {
  auto& [rows, columns, threads] = schedule;
  return {&columns.vector, &columns.lanes, &columns.warps, &columns.repeats,
          &rows.vector,    &rows.lanes,    &rows.warps,    &rows.repeats};
}

std::int64_t elements_of(const Schedule& schedule) {
  return schedule.rows.extent() * schedule.columns.extent() / schedule.team();
}

/// With whole teams, in a block of about `threads`.
Schedule with_block(Schedule schedule, std::int64_t threads) {
  const std::int64_t team = std::min<std::int64_t>(schedule.team(), 2048);
  schedule.threads = static_cast<std::uint16_t>(std::max<std::int64_t>(threads / team, 1) * team);
  return schedule;
}

/// The schedules that doubling one factor, halving one, or both, makes of `seed`.
std::vector<Schedule> neighbours_of(const Schedule& seed) {
  constexpr std::size_t none = 8;
  std::vector<Schedule> neighbours;
  for (std::size_t doubled = 0; doubled <= none; ++doubled) {
    for (std::size_t halved = 0; halved <= none; ++halved) {
      Schedule schedule = seed;
      const auto factors = factors_of(schedule);
      if (doubled != none && *factors[doubled] > 16) continue;
      if (halved != none && *factors[halved] % 2 != 0) continue;
      if (doubled != none) *factors[doubled] *= 2;
      if (halved != none) *factors[halved] /= 2;
      neighbours.push_back(with_block(schedule, seed.threads));
    }
  }
  return neighbours;
}

bool is_worth_trying(const KernelSpec& standard, const codegen::Needs& needs,
                     const Schedule& schedule) {
  const Schedule& usual = standard.schedule;
  const bool along_rows = needs.stays_in_rows() && !needs.has_tile();
  return elements_of(schedule) <= std::max(most_elements, elements_of(usual)) &&
         schedule.columns.vector <= std::max(standard.align, usual.columns.vector) &&
         2 * schedule.columns.vector >= usual.columns.vector &&
         schedule.rows.vector <= std::max<int>(16, usual.rows.vector) &&
         (!along_rows || schedule.rows.extent() == schedule.rows.repeats) &&
         tiling_of(needs, schedule);
}

/// Candidates stay out of the table of warm kernels, and so out of a recorded manifest.
KernelBuild& build_for(Device& device, const KernelSpec& spec) {
  static std::mutex mutex;
  static auto* const builds = new std::map<std::pair<Device*, std::string>, KernelBuild>;
  const KernelSpec resolved = codegen::resolve(spec);
  const std::scoped_lock lock(mutex);
  return builds->try_emplace({&device, codegen::to_text(resolved)}, device, resolved).first->second;
}

}  // namespace

bool schedule_builds(const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const codegen::GenerationError& error) {
    log(LogLevel::info, "passing over a schedule: {}", error.what());
  } catch (const codegen::SpecError& error) {
    // As the passes reject a user's program.
    log(LogLevel::info, "passing over a schedule: {}", error.what());
  } catch (const Error& error) {
    if (error.status != TILECAST_ERROR_COMPILATION && error.status != TILECAST_ERROR_UNSUPPORTED) {
      throw;
    }
    log(LogLevel::info, "passing over a schedule: {}", error.what());
  }
  return false;
}

bool is_tunable(const KernelSpec& spec) {
  return spec.operation == Operation::quantize || spec.operation == Operation::dequantize ||
         spec.operation == Operation::amax || spec.operation == Operation::transpose ||
         spec.operation == Operation::program;
}

std::vector<KernelSpec> quantizer_candidates(const KernelSpec& spec) {
  const KernelSpec standard = codegen::resolve(spec);
  const codegen::Needs needs = needs_of(standard);
  std::vector<Schedule> schedules{standard.schedule};
  const auto add = [&](const Schedule& schedule) {
    if (std::ranges::count(schedules, schedule) == 0 &&
        is_worth_trying(standard, needs, schedule)) {
      schedules.push_back(schedule);
    }
  };
  const auto add_blocks = [&](const Schedule& walk) {
    for (const std::int64_t threads : {256, 128, 512}) add(with_block(walk, threads));
  };
  add_blocks(standard.schedule);
  for (const codegen::JobSize size : {codegen::JobSize::large, codegen::JobSize::small}) {
    KernelSpec sized = standard;
    sized.size = size;
    const std::vector<Schedule> ranked = ranked_schedules(needs, aim_of(sized, needs));
    std::ranges::for_each(std::span(ranked).first(std::min(ranked.size(), ranked_seeds)), add);
  }
  std::ranges::for_each(neighbours_of(standard.schedule), add);
  const std::vector<Schedule> seeds = schedules;
  std::ranges::for_each(seeds, add_blocks);
  for (const Schedule& seed : seeds) std::ranges::for_each(neighbours_of(seed), add);

  std::vector<KernelSpec> specs(schedules.size(), standard);
  for (std::size_t i = 0; i < specs.size(); ++i) specs[i].schedule = schedules[i];
  return specs;
}

std::vector<const Kernel*> build_candidates(Device& device, std::span<const KernelSpec> specs) {
  std::vector<KernelBuild*> builds;
  builds.reserve(specs.size());
  for (const KernelSpec& spec : specs) builds.push_back(&build_for(device, spec));
  parallel_for(builds.size(), 0, [&](std::size_t i) {
    if (!schedule_builds([&] { builds[i]->prepare(); }) && i != 0) builds[i] = nullptr;
  });
  std::vector<const Kernel*> kernels(builds.size());
  kernels.front() = &builds.front()->finish();
  for (std::size_t i = 1; i < builds.size(); ++i) {
    if (builds[i] != nullptr) schedule_builds([&] { kernels[i] = &builds[i]->finish(); });
  }
  return kernels;
}

bool try_loading(Device& device, const KernelSpec& spec) {
  const Kernel* kernel = nullptr;
  return schedule_builds([&] { find_kernels(device, {&spec, 1}, {&kernel, 1}); });
}

}  // namespace tilecast::runtime
