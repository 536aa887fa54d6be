// What a config handle stands for. tilecast/config.h explains the options.
#pragma once

#include <cstdint>
#include <limits>

#include "tilecast/config.h"

namespace tilecast::runtime {

struct Config {
  bool power_of_two_scales = false;
  bool current_scaling = false;
  float amax_epsilon = 0;
  float group_eps = 1e-10F;
  float fp8_min = -std::numeric_limits<float>::infinity();
  float fp8_max = std::numeric_limits<float>::infinity();
  tilecast_tensor noop = nullptr;
};

/// Gives the defaults for null. Takes no lock and allocates nothing. Throws if `handle` is stale.
const Config& find_config(tilecast_config handle);

tilecast_config create_config();
void destroy_config(tilecast_config handle);

/// `Value` is std::int64_t, float or tilecast_tensor, and must be the option's type.
template <class Value>
void set_option(tilecast_config handle, tilecast_config_option option, Value value);
template <class Value>
Value get_option(tilecast_config handle, tilecast_config_option option);

}  // namespace tilecast::runtime
