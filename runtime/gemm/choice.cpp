#include "runtime/gemm/choice.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "codegen/gemm/schedules.h"
#include "runtime/gemm/planned.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/manifest/substitutes.h"
#include "runtime/pack/loaded.h"
#include "runtime/support/error.h"
#include "runtime/tuning/choices.h"
#include "runtime/tuning/hooks.h"

namespace tilecast::runtime {
namespace {

using codegen::GemmSchedule;
using codegen::MainLoop;
using codegen::Orientation;

/// All that a ranking depends on.
struct Question {
  codegen::KernelSpec spec;
  codegen::GemmProblem problem;
};
static_assert(std::has_unique_object_representations_v<Question>);

Question question_of(const Product& product, const DeviceInfo& device) {
  const codegen::GemmArguments& arguments = product.arguments;
  // The tiles of a dense product follow its schedule, once it has one.
  const bool dense = product.spec.gemm.batches == codegen::Batches::one;
  Question question{product.spec,
                    {.tiles = std::max<std::int64_t>(dense ? arguments.rows : arguments.tiles, 1),
                     .tile_size = dense ? 1 : arguments.tile_size,
                     .batches = arguments.batches,
                     .n = arguments.n,
                     .k = product.weights[TILECAST_SLOT_DATA]->width}};
  // The emulator keeps the default count, and so runs the kernels that an H100 would.
  if (!device.target.is_emulator()) question.problem.sm_count = device.sm_count;
  question.spec.target = device.target;
  // Where only one orientation is possible, the config's does not count.
  const bool oriented = needed_orientation(product.spec) != Orientation::any;
  // The generator's enums list the same things in the same order as the public ones.
  question.spec.gemm.schedule = {
      .loop = static_cast<MainLoop>(product.config.main_loop),
      .orientation =
          oriented ? Orientation::any : static_cast<Orientation>(product.config.orientation)};
  return question;
}

void check_has_loop(MainLoop loop, const DeviceInfo& device, const char* option) {
  if (loop != MainLoop::hopper || device.target.is_emulator() || device.target.sm == 90) return;
  fail(TILECAST_ERROR_UNSUPPORTED,
       "config.{} asks for the Hopper main loop, which needs compute capability 9.0, but GPU {} "
       "({}) has {}.{}",
       option, device.id, device.name, device.target.sm / 10, device.target.sm % 10);
}

std::vector<GemmSchedule> rank(const Question& question, const DeviceInfo& device) {
  check_has_loop(question.spec.gemm.schedule.loop, device, "main_loop");
  std::vector<GemmSchedule> ranked = ranked_gemm_schedules(question.spec, question.problem);
  if (ranked.empty()) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "no schedule runs this product on {} with this config.main_loop and config.orientation; "
         "leave them automatic",
         device_text(device.id));
  }
  return ranked;
}

GemmSchedule default_schedule(const Question& question, const DeviceInfo& device) {
  struct Answer {
    XXH128_hash_t question{};
    GemmSchedule schedule;
  };
  // Each thread has its own, so that a warm call takes no lock. The newest of a set comes first.
  static constinit thread_local std::array<std::array<Answer, 4>, 64> answers{};

  const XXH128_hash_t hash = XXH3_128bits_withSeed(&question, sizeof question, pack_generation());
  auto& set = answers[hash.low64 % answers.size()];
  for (const Answer& answer : set) {
    if (XXH128_isEqual(answer.question, hash) != 0) return answer.schedule;
  }
  const GemmSchedule best =
      first_usable_schedule(get_device(device.id), question.spec, rank(question, device));
  std::shift_right(set.begin(), set.end(), 1);
  set.front() = {hash, best};
  return best;
}

TuningSizes sizes_of(const Question& question) {
  const codegen::GemmProblem& problem = question.problem;
  const codegen::Gemm& gemm = question.spec.gemm;
  const bool batched = gemm.batches != codegen::Batches::one;
  return {.rows = problem.tiles * problem.tile_size,
          .n = problem.n,
          .k = problem.k,
          .batches = batched ? problem.batches : 0,
          .tile_size = batched ? problem.tile_size : 0,
          .main_loop = static_cast<std::int64_t>(gemm.schedule.loop),
          .orientation = static_cast<std::int64_t>(gemm.schedule.orientation)};
}

std::optional<GemmSchedule> tuned_schedule(const Question& question, const DeviceInfo& device) {
  if (!any_choices()) return std::nullopt;
  codegen::KernelSpec spec = question.spec;
  if (!apply_choice(device, sizes_of(question), spec)) return std::nullopt;
  return spec.gemm.schedule;
}

GemmSchedule automatic_schedule(const Question& question, const DeviceInfo& device) {
  const std::optional<GemmSchedule> tuned = tuned_schedule(question, device);
  return tuned ? *tuned : default_schedule(question, device);
}

GemmSchedule numbered_schedule(std::int64_t number, const char* option, Question question,
                               const DeviceInfo& device) {
  const std::optional<GemmSchedule> schedule = codegen::gemm_schedule_numbered(number);
  if (!schedule) {
    refuse(
        "config.{} is {}, which is no schedule's number; tilecast_gemm_schedules "
        "lists some",
        option, number);
  }
  const GemmSchedule asked = question.spec.gemm.schedule;
  const bool other_loop = asked.loop != MainLoop::any && asked.loop != schedule->loop;
  if (other_loop ||
      (asked.orientation != Orientation::any && asked.orientation != schedule->orientation)) {
    refuse("config.{} is {}, which disagrees with config.{}; leave either automatic", option,
           number, other_loop ? "main_loop" : "orientation");
  }
  check_has_loop(schedule->loop, device, option);
  question.spec.gemm.schedule = *schedule;
  if (const char* defect = gemm_schedule_defect(question.spec, question.problem.tile_size)) {
    refuse(
        "config.{} is {}, which cannot run this product: {}; "
        "tilecast_gemm_schedules lists some that can",
        option, number, defect);
  }
  return *schedule;
}

}  // namespace

Device& queried_device(const Product& product) {
  const std::array tensors{product.activations, product.weights, product.output};
  for (const NamedTensor tensor : tensors) {
    if (tensor->device != TILECAST_DEVICE_AUTO) return get_device(tensor->device);
  }
  for (const NamedTensor tensor : tensors) {
    const void* address = tensor[TILECAST_SLOT_DATA]->data;
    if (address == nullptr || emulator_requested()) continue;
    if (const std::optional<tilecast_device> gpu = gpu_holding(address)) return get_device(*gpu);
  }
  return get_device(TILECAST_DEVICE_AUTO);
}

std::vector<GemmSchedule> untuned_schedules(const Product& product, const DeviceInfo& device) {
  return rank(question_of(product, device), device);
}

PlannedKernel plan_kernel(const Product& product) {
  auto [spec, problem] = question_of(product, {});
  const auto named = codegen::gemm_schedule_numbered(product.config.gemm_schedule);
  spec.gemm.schedule = named.value_or(spec.gemm.schedule);
  return {spec, problem};
}

std::vector<GemmSchedule> ranked_schedules(const Product& product, const DeviceInfo& device) {
  const Question question = question_of(product, device);
  std::vector<GemmSchedule> ranked = rank(question, device);
  const GemmSchedule first = automatic_schedule(question, device);
  std::erase(ranked, first);
  ranked.insert(ranked.begin(), first);
  return ranked;
}

TuningSizes tuning_sizes(const Product& product, const DeviceInfo& device) {
  return sizes_of(question_of(product, device));
}

void choose_schedule(Product& product, const DeviceInfo& device, const char* option) {
  const Question question = question_of(product, device);
  const std::int64_t number = product.config.gemm_schedule;
  product.spec.target = device.target;
  use_schedule(product, number < 0 ? automatic_schedule(question, device)
                                   : numbered_schedule(number, option, question, device));
}

void use_schedule(Product& product, const GemmSchedule& schedule) {
  product.spec.gemm.schedule = schedule;
  codegen::GemmArguments& arguments = product.arguments;
  if (product.spec.gemm.batches == codegen::Batches::one) {
    arguments.tile_size = schedule.tokens;
    arguments.tiles = static_cast<std::uint32_t>(ceil_div(arguments.rows, schedule.tokens));
  }
  const std::int64_t tiles = arguments.tiles * ceil_div(arguments.tile_size, schedule.tokens) *
                             ceil_div(arguments.n, schedule.channels);
  if (tiles > max_blocks) {
    fail(TILECAST_ERROR_UNSUPPORTED, "the product has {} tiles of {}x{}, over the limit of {}",
         tiles, schedule.tokens, schedule.channels, max_blocks);
  }
}

}  // namespace tilecast::runtime
