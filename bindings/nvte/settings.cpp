#include "bindings/nvte/settings.h"

#include <cstddef>
#include <cstring>

#include "bindings/nvte/argument.h"

namespace tilecast::nvte {
namespace {

constinit Pool<Settings> configs;

struct Attribute {
  std::size_t offset;
  std::size_t size;
};

#define ATTRIBUTE(field) \
  Attribute { offsetof(Settings, field), sizeof(Settings::field) }
/// In the order of NVTEQuantizationConfigAttribute.
constexpr std::array attributes{
    ATTRIBUTE(power_of_two_scales), ATTRIBUTE(amax_epsilon), ATTRIBUTE(noop),
    ATTRIBUTE(block_format),        ATTRIBUTE(rng_state),    ATTRIBUTE(nvfp4_2d),
    ATTRIBUTE(stochastic),          ATTRIBUTE(fast_math)};
#undef ATTRIBUTE
static_assert(attributes.size() == kNVTEQuantizationConfigNumAttributes);

const Attribute& find_attribute(int which) {
  check_param(which, attributes.size(), "attribute");
  return attributes[which];
}

/// Where a config holds the attribute, if a buffer of `size` bytes is enough for it.
char* place_of(NVTEQuantizationConfig config, const Attribute& attribute, std::size_t size) {
  if (size < attribute.size)
    refuse("size is {}, but the attribute has {} bytes", size, attribute.size);
  return reinterpret_cast<char*>(&configs.get(config, "config")) + attribute.offset;
}

/// A vector that is optional, as the handle and as its pointer.
Staged optional_vector(NVTETensor handle, const char* name, NVTEDType dtype, std::int64_t count) {
  if (tensors.find(handle) == nullptr) return Staged();
  const Argument tensor(handle, name);
  if (!tensor.data().has_data()) return Staged();
  const Matrix vector = tensor.data().vector(dtype, count);
  return vector.data == nullptr ? Staged() : tensor.stage();
}

}  // namespace

const Settings& settings_of(NVTEQuantizationConfig handle) {
  static constexpr Settings defaults;
  return handle == nullptr ? defaults : configs.get(handle, "config");
}

CallOptions::CallOptions(NVTETensor noop) : noop_(optional_vector(noop, "noop", kNVTEFloat32, 1)) {
  set_tensor(TILECAST_CONFIG_NOOP, noop_.handle());
}

CallOptions::CallOptions(const Settings& settings) : CallOptions(settings.noop) {
  set_int(TILECAST_CONFIG_HIDE_NAN, 1);
  set_int(TILECAST_CONFIG_POWER_OF_TWO_SCALES, settings.power_of_two_scales != 0);
  // A floor that is negative or NaN never applies.
  if (settings.amax_epsilon > 0) set_float(TILECAST_CONFIG_AMAX_EPSILON, settings.amax_epsilon);
  set_int(TILECAST_CONFIG_NVFP4_2D, settings.nvfp4_2d != 0);
  if (settings.stochastic == 0) return;
  rng_state_ = optional_vector(settings.rng_state, "rng_state", kNVTEInt64, 2);
  set_int(TILECAST_CONFIG_STOCHASTIC_ROUNDING, 1);
  set_tensor(TILECAST_CONFIG_RANDOM_STATE, rng_state_.handle());
}

}  // namespace tilecast::nvte

using namespace tilecast::nvte;

NVTEQuantizationConfig nvte_create_quantization_config() {
  return guard(__func__, [] { return configs.create(); });
}

void nvte_destroy_quantization_config(NVTEQuantizationConfig config) {
  guard(__func__, [&] { configs.destroy(config, "config"); });
}

void nvte_set_quantization_config_attribute(NVTEQuantizationConfig config,
                                            NVTEQuantizationConfigAttribute attribute,
                                            const void* buffer, size_t size) {
  guard(__func__, [&] {
    const Attribute& found = find_attribute(attribute);
    std::memcpy(place_of(config, found, size),
                &required(static_cast<const char*>(buffer), "buffer"), found.size);
  });
}

void nvte_get_quantization_config_attribute(NVTEQuantizationConfig config,
                                            NVTEQuantizationConfigAttribute attribute, void* buffer,
                                            size_t size, size_t* size_written) {
  guard(__func__, [&] {
    const Attribute& found = find_attribute(attribute);
    if (size_written != nullptr) *size_written = found.size;
    if (buffer != nullptr) std::memcpy(buffer, place_of(config, found, size), found.size);
  });
}
