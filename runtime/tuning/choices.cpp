#include "runtime/tuning/choices.h"

#include <strings.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "codegen/skeletons/gemm/schedules.h"
#include "codegen/spec/request.h"
#include "runtime/jit/kernel_build.h"
#include "runtime/pack/loaded.h"
#include "runtime/plan/hooks.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"
#include "runtime/tuning/candidates.h"
#include "runtime/tuning/store.h"

namespace tilecast::runtime {
namespace {

/// What a choice applies to. Hiding NaN costs the same under every schedule.
codegen::KernelSpec tuned_kernel(const codegen::KernelSpec& spec) {
  codegen::KernelSpec kernel = codegen::unscheduled(spec);
  kernel.hides_nan = false;
  return kernel;
}

using codegen::KernelSpec;

struct Key {
  KernelSpec request;
  TuningSizes sizes;
  std::int64_t sm_count;
};
static_assert(std::has_unique_object_representations_v<Key>);

/// An availability that holds for every question.
constexpr std::uint64_t can_compile = 1;

struct Node {
  Key key;
  Choice choice;
  bool own;
  const Node* next;
  /// A hash of the question that is_available() last answered, with the answer in its lowest bit.
  mutable std::atomic<std::uint64_t> availability{0};
};

/// Nodes are only added, so readers need no lock. A new one hides those behind it.
constinit std::array<std::atomic<const Node*>, 1024> buckets{};
constinit std::mutex writers;
constinit bool has_choices = false;
constinit std::atomic<bool> has_read_file{false};

std::atomic<const Node*>& bucket_of(const Key& key, const std::string& card) {
  constexpr unsigned char case_bit = 0x20;
  std::uint64_t seed = 0;
  for (const unsigned char letter : card) seed = seed * 33 + (letter | case_bit);
  return buckets[XXH3_64bits_withSeed(&key, sizeof key, seed) % buckets.size()];
}

const Node* find(const Key& key, const std::string& card) {
  const Node* node = bucket_of(key, card).load(std::memory_order_acquire);
  while (node != nullptr && (std::memcmp(&node->key, &key, sizeof key) != 0 ||
                             strcasecmp(node->choice.card.c_str(), card.c_str()) != 0)) {
    node = node->next;
  }
  return node;
}

/// The caller holds `writers`.
void insert(std::span<const Choice> choices, bool own) {
  for (const Choice& choice : choices) {
    const Key key{tuned_kernel(choice.spec), choice.sizes, choice.sm_count};
    if (const Node* old = find(key, choice.card)) {
      const bool same =
          old->choice.spec == choice.spec && old->choice.keeps_default == choice.keeps_default;
      if (old->own == own ? same : old->own) continue;
    }
    std::atomic<const Node*>& head = bucket_of(key, choice.card);
    head.store(new Node{key, choice, own, head.load()}, std::memory_order_release);
    has_choices = true;
    may_have_choices = true;
    ++choice_generation;
  }
}

[[gnu::cold, gnu::noinline]] void read_default_file() {
  // Their choices count from the first call too.
  load_environment_packs();
  const std::scoped_lock lock(writers);
  if (has_read_file) return;
  try {
    if (const auto& path = default_tuning_file())
      insert(read_choices(*path, Missing::is_empty), true);
  } catch (const Error& error) {
    log(LogLevel::warn, "{}; its results are not used", error.what());
  }
  has_read_file = true;
  may_have_choices = has_choices;
}

/// A quantizer's schedule was checked as its line was read, but a GEMM's key lacks alignments.
bool take_schedule(const Choice& choice, KernelSpec& spec) {
  if (choice.keeps_default) return false;
  KernelSpec tuned = spec;
  tuned.schedule = choice.spec.schedule;
  tuned.size = choice.spec.size;  // It only steers the default.
  tuned.gemm.schedule = choice.spec.gemm.schedule;
  if (spec.operation == codegen::Operation::gemm &&
      codegen::gemm_schedule_defect(tuned, choice.sizes.tile_size) != nullptr) {
    return false;
  }
  spec = tuned;
  return true;
}

/// A result must not turn a call that works into an error.
bool is_available(const Node& node, const DeviceInfo& device, const KernelSpec& tuned) {
  const std::uint64_t question = XXH3_64bits_withSeed(&tuned, sizeof tuned, choice_generation) << 1;
  std::uint64_t answer = node.availability.load(std::memory_order_relaxed);
  if ((answer ^ question) > 1 && answer != can_compile) {
    Device& target = get_device(device.id);
    bool packed = false;
    if (schedule_builds([&] { packed = is_packed(codegen::resolve(tuned)); }) && packed) {
      answer = question | 1;
    } else {
      // A GEMM's rules say all that can be wrong with its schedule; a quantizer's do not.
      const bool is_gemm = tuned.operation == codegen::Operation::gemm;
      answer =
          may_compile(target) && (is_gemm || try_loading(target, tuned)) ? can_compile : question;
    }
    node.availability.store(answer, std::memory_order_relaxed);
  }
  return (answer & 1) != 0;
}

}  // namespace

std::vector<KernelSpec> tuned_specs(std::span<const Choice> choices, const KernelSpec& request) {
  const KernelSpec wanted = tuned_kernel(request);
  std::vector<KernelSpec> specs;
  const auto add = [&](const KernelSpec& spec) {
    if (std::ranges::count(specs, spec) == 0) specs.push_back(spec);
  };
  for (const Choice& choice : choices) {
    KernelSpec tuned = request;
    if (tuned_kernel(choice.spec) != wanted || !take_schedule(choice, tuned)) continue;
    if (!schedule_builds([&] { add(codegen::resolve(tuned)); })) continue;
    // A resolved request may have lost alignment that the winner's schedule makes use of.
    add(choice.spec);
  }
  return specs;
}

void add_tuning(std::string_view text) {
  const ParsedTuning parsed = parse_tuning(text);
  for (const std::string& problem : parsed.ignored) {
    log(LogLevel::info, "ignoring a pack's tuning result, {}", problem);
  }
  const std::scoped_lock lock(writers);
  insert(parsed.choices, false);
}

void add_own_choices(std::span<const Choice> choices) {
  read_default_file();
  const std::scoped_lock lock(writers);
  insert(choices, true);
}

std::vector<Choice> choices_for(const DeviceInfo& device) {
  read_default_file();
  std::vector<Choice> choices;
  for (const std::atomic<const Node*>& head : buckets) {
    for (const Node* node = head; node != nullptr; node = node->next) {
      const bool applies =
          node->key.sm_count == device.sm_count && find(node->key, device.name) == node;
      if (applies) choices.push_back(node->choice);
    }
  }
  return choices;
}

bool apply_choice(const DeviceInfo& device, const TuningSizes& sizes, KernelSpec& spec) {
  if (!has_read_file.load(std::memory_order_acquire)) read_default_file();
  spec.target = device.target;
  Key key{tuned_kernel(spec), sizes, device.sm_count};
  key.sizes.rows = row_bucket(sizes.rows);
  const Node* node = find(key, device.name);
  if (node == nullptr) return false;
  KernelSpec tuned = spec;
  if (!take_schedule(node->choice, tuned) || !is_available(*node, device, tuned)) return false;
  spec = tuned;
  return true;
}

}  // namespace tilecast::runtime
