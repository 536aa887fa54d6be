#include "runtime/tensor/config.h"

#include <cmath>

#include "codegen/programs/activations.h"

namespace tilecast::runtime {
namespace {

/// An activation that ignores the number reports that of clamped SwiGLU.
float given_or_default(float given, const Config& config,
                       float tilecast_activation_info::* column) {
  if (!std::isnan(given)) return given;
  const float own = codegen::activation_table[config.activation].*column;
  return own != 0 ? own : codegen::activation_table[TILECAST_ACTIVATION_CLAMPED_SWIGLU].*column;
}

}  // namespace

constinit HandleTable<HandleKind::config, tilecast_config, Config> configs;

float Config::activation_alpha() const {
  return given_or_default(alpha, *this, &tilecast_activation_info::alpha);
}

float Config::activation_limit() const {
  return given_or_default(limit, *this, &tilecast_activation_info::limit);
}

const Config& find_config(tilecast_config handle) {
  static constinit const Config defaults;
  return handle == nullptr ? defaults : configs.find(handle, "config");
}

}  // namespace tilecast::runtime
