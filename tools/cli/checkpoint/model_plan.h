// Decides what becomes of each tensor of a model, and how its config says so.
#pragma once

#include "tools/cli/checkpoint/model_folder.h"
#include "tools/cli/checkpoint/plan.h"

namespace tilecast::cli {

/// Whether loaders have a convention for models in this format.
bool is_model_format(const Format& format);

struct ModelPlan {
  std::vector<Plan> shards;  ///< In the order of the folder's.
  std::string config;
  std::string index;  ///< Empty if the model has none.
};

/// Refuses a model that cannot be quantized as asked, and warns of what loaders would trip over.
ModelPlan make_model_plan(const ModelFolder& model, const QuantizeOptions& options);

}  // namespace tilecast::cli
