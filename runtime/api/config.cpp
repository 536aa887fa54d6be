#include "runtime/tensor/config.h"

#include "runtime/support/error.h"

using namespace tilecast::runtime;

namespace {

template <class Value>
tilecast_status set(const char* call, tilecast_config config, tilecast_config_option option,
                    Value value) {
  return guard(call, [&] { set_option(config, option, value); });
}

template <class Value>
tilecast_status get(const char* call, tilecast_config config, tilecast_config_option option,
                    Value* value) {
  return guard(call, [&] { required(value, "value") = get_option<Value>(config, option); });
}

}  // namespace

tilecast_status tilecast_config_create(tilecast_config* config) {
  return guard(__func__, [&] {
    tilecast_config& created = required(config, "config");
    created = create_config();
  });
}

tilecast_status tilecast_config_destroy(tilecast_config config) {
  return guard(__func__, [&] { destroy_config(config); });
}

tilecast_status tilecast_config_set_int(tilecast_config config, tilecast_config_option option,
                                        int64_t value) {
  return set(__func__, config, option, value);
}

tilecast_status tilecast_config_get_int(tilecast_config config, tilecast_config_option option,
                                        int64_t* value) {
  return get(__func__, config, option, value);
}

tilecast_status tilecast_config_set_float(tilecast_config config, tilecast_config_option option,
                                          float value) {
  return set(__func__, config, option, value);
}

tilecast_status tilecast_config_get_float(tilecast_config config, tilecast_config_option option,
                                          float* value) {
  return get(__func__, config, option, value);
}

tilecast_status tilecast_config_set_tensor(tilecast_config config, tilecast_config_option option,
                                           tilecast_tensor value) {
  return set(__func__, config, option, value);
}

tilecast_status tilecast_config_get_tensor(tilecast_config config, tilecast_config_option option,
                                           tilecast_tensor* value) {
  return get(__func__, config, option, value);
}
