#include "runtime/moe/top_k.h"

#include <array>
#include <bit>

#include "runtime/moe/routing.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using RouterWords = std::array<std::uint32_t, codegen::router_word_count>;

codegen::Router router_for(NamedSlot logits, std::int64_t top_k, const Config& config) {
  check_present(logits);
  plain_format(logits);
  if (config.gated_shared_experts && config.shared_experts == 0) {
    refuse("config.gated_shared_experts is set, but config.shared_experts is 0");
  }
  const std::int64_t experts =
      logits->width - (config.gated_shared_experts ? config.shared_experts : 0);
  if (logits->shape.size() < 2 || experts < 1) {
    refuse("{} has shape {}, but must be [tokens, experts{}]", logits.name(), logits.shape_text(),
           config.gated_shared_experts ? " + config.shared_experts" : "");
  }
  if (experts + config.shared_experts > codegen::max_router_experts ||
      logits->rows > max_gemm_rows) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has shape {}, over the limit of {} tokens or {} experts, shared ones included",
         logits.name(), logits.shape_text(), max_gemm_rows, codegen::max_router_experts);
  }
  const std::int64_t groups = config.expert_groups;
  if (groups > 1 && config.top_groups == 0) {
    refuse("config.expert_groups is {}, but config.top_groups is not set", groups);
  }
  const std::int64_t top_groups = std::max<std::int64_t>(config.top_groups, 1);
  if (experts % groups != 0 || top_groups > groups) {
    refuse(
        "config.expert_groups is {}, but must divide the {} experts and be at least "
        "config.top_groups = {}",
        groups, experts, top_groups);
  }
  const std::int64_t eligible = experts / groups * top_groups;
  if (top_k < 1 || top_k > eligible) {
    refuse("top_k is {}, but must be from 1 to the {} experts that a token can choose from", top_k,
           eligible);
  }
  if (top_k + config.shared_experts > codegen::max_top_k) {
    fail(TILECAST_ERROR_UNSUPPORTED, "top_k and the shared experts are {}, over the limit of {}",
         top_k + config.shared_experts, codegen::max_top_k);
  }
  const auto word = [](std::int64_t number) { return static_cast<std::uint32_t>(number); };
  return {.experts = word(experts),
          .top_k = word(top_k),
          .shared_experts = word(config.shared_experts),
          .gates_shared = config.gated_shared_experts ? 1U : 0U,
          .sigmoid = config.scoring == TILECAST_SCORING_SIGMOID ? 1U : 0U,
          .renormalizes = config.renormalize ? 1U : 0U,
          .groups = word(groups),
          .top_groups = word(top_groups),
          .scale = config.routing_scale};
}

}  // namespace

TopK::TopK(NamedSlot given, std::int64_t top_k, const Config& config)
    : logits(given),
      bias(config.score_bias != nullptr ? data_of(config.score_bias, "config.score_bias")
                                        : NamedSlot()),
      router(router_for(given, top_k, config)) {
  call.bind(operands::logits, logits, Access::read);
  if (bias.slot != nullptr) {
    check_vector(bias, TILECAST_DTYPE_FP32, router.experts);
    call.bind_dense(operands::score_bias, bias, Access::read);
  }
  codegen::Operand operand = operands::router_words;
  for (const std::uint32_t word : std::bit_cast<RouterWords>(router)) {
    call.bind(operand, word);
    ++operand.number;
  }
}

void TopK::bind_results(NamedSlot ids, NamedSlot weights) {
  check_slots(ids);
  if (ids->rows != logits->rows || ids->width != slots()) {
    refuse("{} has shape {}, but needs {} slots for each of the {} tokens of {}", ids.name(),
           ids.shape_text(), slots(), logits->rows, logits.name());
  }
  check_same_row_axes(ids, logits);
  check_like_slots(weights, ids);
  int64_ = ids->dtype == TILECAST_DTYPE_INT64;
  if ((!int64_ && ids->dtype != TILECAST_DTYPE_INT32) || weights->dtype != TILECAST_DTYPE_FP32) {
    refuse("{} is {} and {} {}, but they must be INT32 or INT64, and FP32", ids.name(),
           dtype_name(ids->dtype), weights.name(), dtype_name(weights->dtype));
  }
  call.bind(operands::chosen_ids, ids, Access::write);
  call.bind(operands::chosen_weights, weights, Access::write);
}

void TopK::check_experts(std::int64_t experts, const Config& config) const {
  const std::int64_t all = all_experts();
  if (config.first_expert == 0 && experts == all &&
      (config.all_experts == 0 || config.all_experts == all)) {
    return;
  }
  if (router.shared_experts != 0) {
    refuse(
        "the weights have {} experts from config.first_expert = {}, but need the router's {} and "
        "then the {} shared ones, as each rank would add those",
        experts, config.first_expert, router.experts, router.shared_experts);
  }
  if (config.first_expert + experts > all) {
    refuse(
        "the weights have {} experts from config.first_expert = {}, but {} has shape {}, with too "
        "few columns for them",
        experts, config.first_expert, logits.name(), logits.shape_text());
  }
  if (config.all_experts != all) {
    refuse(
        "the weights have {} experts from config.first_expert = {}, but {} has shape {}; for a "
        "share of those experts, set config.all_experts to {}",
        experts, config.first_expert, logits.name(), logits.shape_text(), all);
  }
}

void TopK::add_step(Plan& plan) const {
  plan.add(top_k_spec(plain_format(logits), all_experts(), int64_), {{logits->rows, 1}}, call);
}

codegen::KernelSpec top_k_spec(codegen::Format logits, std::int64_t experts, bool int64) {
  codegen::KernelSpec spec = route_spec(codegen::RouteSource::logits, experts, int64);
  spec.moe.weights = logits;
  return spec;
}

codegen::Router router_of(const Step& top_k) {
  RouterWords words{};
  for (std::size_t i = 0; i < words.size(); ++i) {
    words[i] = top_k.arguments.integer(operands::router_words + i);
  }
  return std::bit_cast<codegen::Router>(words);
}

}  // namespace tilecast::runtime
