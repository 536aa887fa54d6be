#include "tools/cli/checkpoint/model_plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "tools/cli/checkpoint/model_settings.h"
#include "tools/cli/checkpoint/module_names.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

Step plan_weight(const StoredTensor& tensor, const QuantizeOptions& options) {
  const std::optional<std::string> module = module_of_weight(tensor.name);
  if (tensor.shape.size() == 2 && !is_skipped(tensor, options)) {
    if (!module) return copy_step(tensor, "not a module's weight");
    if (const auto why = why_module_is_kept(*module); !why.empty()) return copy_step(tensor, why);
    if (options.format.keeps_amax() && tensor.shape[1] % options.format.block_width != 0) {
      return copy_step(tensor, "NVFP4 needs a width that 16 divides");
    }
  }
  return plan_step(tensor, options);
}

bool is_matrix_weight(const StoredTensor& tensor) {
  return tensor.shape.size() == 2 && module_of_weight(tensor.name);
}

/// Loaders want all or none of a layer's experts quantized, and likewise of a fused matrix.
void keep_families_whole(const std::vector<Step*>& steps) {
  const auto family = [](const Step& step) {
    return experts_of(step.source.name).value_or(fused_name(*module_of_weight(step.source.name)));
  };
  std::set<std::string> kept;
  for (const Step* step : steps) {
    if (!step->matrix && is_matrix_weight(step->source)) kept.insert(family(*step));
  }
  for (Step* step : steps) {
    if (step->matrix && kept.contains(family(*step))) {
      *step = copy_step(step->source, "loaded as one with a tensor that is copied");
    }
  }
}

/// Turns the tensors of the single-file layout into those that loaders look for.
void follow_convention(Step& step, const QuantizeOptions& options) {
  const std::string& name = step.source.name;
  const MatrixShape& matrix = *step.matrix;
  if (options.format.recipe == TILECAST_RECIPE_BLOCK_128X128) {
    step.scale_repeats = options.format.block_width / options.stored_block;
    step.scales.shape = {divide_up(matrix.rows, options.stored_block),
                         divide_up(matrix.width, options.stored_block)};
    return;
  }
  step.scales.name = name + "_scale";
  if (options.format.recipe == TILECAST_RECIPE_PER_ROW) {
    step.scales.dtype = step.source.dtype;
    return;
  }
  step.output = {name + "_packed", "U8", {matrix.rows, matrix.width / 2}};
  step.amax.reset();
  step.global_scale = StoredTensor{name + "_global_scale", "F32", {1}};
}

void warn_of_edge_blocks(const std::vector<Step*>& steps, const QuantizeOptions& options) {
  bool has_edge = false;
  int64_t dividing = options.stored_block;
  for (const Step* step : steps) {
    if (!step->matrix) continue;
    for (const int64_t extent : step->source.shape) {
      dividing = std::gcd(dividing, extent);
      has_edge = has_edge || (extent > options.stored_block && extent % options.stored_block != 0);
    }
  }
  if (!has_edge) return;
  report("warning",
         fmt::format("some matrices end in a partial block, which transformers refuses or misreads "
                     "when it dequantizes, as it does without a GPU; for that, use {}",
                     dividing < least_stored_block ? "--format fp8-row"
                                                   : fmt::format("--stored-block {}", dividing)));
}

void warn_of_experts(const std::vector<Step*>& steps, const Format& format) {
  const auto is_expert = [](const Step* step) {
    return is_matrix_weight(step->source) && experts_of(step->source.name);
  };
  if (format.keeps_amax() && std::ranges::any_of(steps, is_expert)) {
    report("warning",
           "transformers 5.17 loads wrong weights for the experts of an NVFP4 model; for it, use "
           "fp8-block or fp8-row");
  }
  const auto is_stack = [](const Step* step) {
    return step->source.shape.size() == 3 && step->source.name.find("expert") != std::string::npos;
  };
  if (const auto stack = std::ranges::find_if(steps, is_stack); stack != steps.end()) {
    report("warning",
           fmt::format("experts that are stacked in one tensor, such as '{}', are copied: "
                       "these formats store only matrices",
                       printable((*stack)->source.name)));
  }
}

std::string settings_for(const std::vector<Step*>& steps, const QuantizeOptions& options) {
  // A head that is tied to the embeddings has no tensor of its own.
  std::set<std::string> kept{"lm_head"};
  std::set<std::string> quantized;
  for (const Step* step : steps) {
    const StoredTensor& tensor = step->source;
    if (is_matrix_weight(tensor))
      (step->matrix ? quantized : kept).insert(*module_of_weight(tensor.name));
    const std::optional<std::string> experts = experts_of(tensor.name);
    const bool holds_weights = is_matrix_weight(tensor) || tensor.shape.size() == 3;
    if (experts && holds_weights && !step->matrix) kept.insert(*experts);
  }
  if (quantized.empty()) {
    fail("{} has no Linear weight left to quantize", options.source.native());
  }
  return model_settings(options, kept, quantized);
}

std::string make_index(const ModelFolder& model, std::vector<Plan>& plans) {
  nlohmann::json files;
  uint64_t bytes = 0;
  for (size_t i = 0; i < plans.size(); ++i) {
    for (Step& step : plans[i].steps) {
      for (const StoredTensor* tensor : step.outputs()) {
        files[tensor->name] = model.shards[i].name;
        bytes += tensor->bytes;
      }
    }
  }
  return nlohmann::json{{"metadata", {{"total_size", bytes}}}, {"weight_map", files}}.dump(2) +
         "\n";
}

}  // namespace

bool is_model_format(const Format& format) {
  return format.recipe == TILECAST_RECIPE_BLOCK_128X128 ||
         format.recipe == TILECAST_RECIPE_PER_ROW || format.recipe == TILECAST_RECIPE_NVFP4;
}

ModelPlan make_model_plan(const ModelFolder& model, const QuantizeOptions& options) {
  if (has_conv1d_layers(model.model_type)) {
    fail(
        "{} is a {} model, whose layers are Conv1D; loaders read these formats only into Linear "
        "layers",
        options.source.native(), model.model_type);
  }
  if (model.has_other_task) {
    report("warning",
           "this is not a text generator, so a matrix that is not a Linear layer's may "
           "be taken for one; check the list below, and --skip those");
  }
  ModelPlan plan;
  std::vector<Step*> steps;
  plan.shards.reserve(model.shards.size());
  for (const Shard& shard : model.shards) {
    std::vector<Step>& own = plan.shards.emplace_back().steps;
    for (const StoredTensor& each : shard.header.tensors) own.push_back(plan_weight(each, options));
    for (Step& step : own) steps.push_back(&step);
  }
  warn_of_unused_patterns(steps, options.skip);
  keep_families_whole(steps);
  for (Step* step : steps) {
    if (step->matrix) follow_convention(*step, options);
  }
  refuse_name_collisions(steps);
  if (options.format.recipe == TILECAST_RECIPE_BLOCK_128X128) warn_of_edge_blocks(steps, options);
  warn_of_experts(steps, options.format);

  for (size_t i = 0; i < model.shards.size(); ++i) {
    Metadata metadata = model.shards[i].header.metadata;
    metadata["format"] = "pt";
    plan.shards[i].lay_out(metadata);
  }
  plan.config = with_quantization_config(model.config_text, settings_for(steps, options));
  if (model.has_index) plan.index = make_index(model, plan.shards);
  return plan;
}

}  // namespace tilecast::cli
