#include "tools/cli/checkpoint/module_names.h"

#include <algorithm>
#include <map>
#include <vector>

namespace tilecast::cli {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr std::string_view weight_ending = ".weight";

bool is_one_of(std::string_view word, Words words) {
  return std::ranges::find(words, word) != words.end();
}

std::vector<std::string_view> parts_of(std::string_view name) {
  std::vector<std::string_view> parts;
  for (size_t dot = 0; (dot = name.find('.')) != std::string_view::npos;) {
    parts.push_back(name.substr(0, dot));
    name.remove_prefix(dot + 1);
  }
  parts.push_back(name);
  return parts;
}

bool is_embedding(std::string_view part) {
  return part.find("embed") != std::string_view::npos || part.ends_with("_emb") ||
         part.ends_with("relative_attention_bias") || is_one_of(part, {"wte", "wpe", "shared"});
}

bool is_head(std::string_view part) {
  return is_one_of(part, {"lm_head", "shared_head", "score", "classifier"});
}

bool is_router(std::string_view part) {
  return part.find("router") != std::string_view::npos ||
         is_one_of(part, {"gate", "shared_expert_gate"});
}

bool is_norm(std::string_view part) { return part.ends_with("norm"); }

bool is_tower(std::string_view part) {
  return is_one_of(
      part, {"visual", "vision_tower", "vision_model", "audio_tower", "multi_modal_projector"});
}

}  // namespace

std::optional<std::string> module_of_weight(const std::string& tensor) {
  if (!tensor.ends_with(weight_ending)) return std::nullopt;
  return tensor.substr(0, tensor.size() - weight_ending.size());
}

std::string_view why_module_is_kept(const std::string& module) {
  const std::vector<std::string_view> parts = parts_of(module);
  if (std::ranges::any_of(parts, is_tower)) return "part of a vision or audio tower";
  if (std::ranges::any_of(parts, is_embedding)) return "an embedding";
  if (std::ranges::any_of(parts, is_head)) return "the output head";
  if (std::ranges::any_of(parts, is_router)) return "a router";
  if (std::ranges::any_of(parts, is_norm)) return "a norm";
  return {};
}

std::optional<std::string> tower_of(const std::string& module) {
  const std::vector<std::string_view> parts = parts_of(module);
  const auto tower = std::ranges::find_if(parts, is_tower);
  if (tower == parts.end()) return std::nullopt;
  return std::string(*tower);
}

std::optional<std::string> experts_of(const std::string& name) {
  constexpr std::string_view part = ".experts.";
  const size_t found = name.find(part);
  if (found == std::string::npos) return std::nullopt;
  return name.substr(0, found + part.size() - 1);
}

std::string fused_name(const std::string& module) {
  static const std::map<std::string_view, std::string_view> first_of_its_group{
      {"k_proj", "q_proj"},
      {"v_proj", "q_proj"},
      {"up_proj", "gate_proj"},
      {"w3", "w1"},
      {"kv_a_proj_with_mqa", "q_a_proj"},
      {"in_proj_z", "in_proj_qkv"},
      {"in_proj_a", "in_proj_b"},
  };
  const std::string_view last = parts_of(module).back();
  const auto first = first_of_its_group.find(last);
  if (first == first_of_its_group.end()) return module;
  return module.substr(0, module.size() - last.size()).append(first->second);
}

bool has_conv1d_layers(std::string_view model_type) {
  return is_one_of(model_type,
                   {"gpt2", "gpt-sw3", "openai-gpt", "imagegpt", "decision_transformer", "clvp"});
}

}  // namespace tilecast::cli
