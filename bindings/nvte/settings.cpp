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
constexpr std::array attributes{ATTRIBUTE(power_of_two_scales),
                                ATTRIBUTE(amax_epsilon),
                                ATTRIBUTE(noop),
                                ATTRIBUTE(block_format),
                                ATTRIBUTE(rng_state),
                                ATTRIBUTE(nvfp4_2d),
                                ATTRIBUTE(stochastic),
                                ATTRIBUTE(fast_math),
                                ATTRIBUTE(four_over_six),
                                ATTRIBUTE(four_over_six_fast_math),
                                ATTRIBUTE(mxfp8_2d)};
#undef ATTRIBUTE
static_assert(attributes.size() == kNVTEQuantizationConfigNumAttributes);

const Attribute& find_attribute(int which) {
  check_param(which, attributes.size(), "attribute");
  return attributes[which];
}

/// Where a config holds the attribute, if a buffer of `size` bytes is enough for it.
char* place_of(NVTEQuantizationConfig config, const Attribute& attribute, std::size_t size) {
  check_room(size, attribute.size);
  return reinterpret_cast<char*>(&configs.get(config, "config")) + attribute.offset;
}

/// A vector that is optional, as the handle and as its pointer.
Matrix optional_vector(NVTETensor handle, const char* name, NVTEDType dtype, std::int64_t count) {
  if (tensors.find(handle) == nullptr) return {};
  const NamedSlot data = Argument(handle, name).data();
  if (!data.has_data()) return {};
  const Matrix vector = data.vector(dtype, count);
  return vector.data == nullptr ? Matrix() : vector;
}

Staged stage_if(const Matrix& vector, NVTETensor handle, const char* name) {
  return vector.present() ? Argument(handle, name).stage() : Staged();
}

void check_value(NVTEQuantizationConfigAttribute attribute, const void* buffer, std::size_t size) {
  // Ignoring it would give a program that was built for COMPACT another layout.
  if (attribute == kNVTEQuantizationConfigFloat8BlockScaleTensorFormat &&
      value_in<int>(buffer, size) != 0) {
    refuse("the block scale format is {}, but Transformer Engine 2.21 has only GEMM_READY (0)",
           value_in<int>(buffer, size));
  }
  if (attribute == kNVTEQuantizationConfigNVFP44Over6Mode) {
    check_param(value_in<std::uint8_t>(buffer, size), kNVTENVFP44Over6MinMSE + 1,
                "the 4over6 mode");
  }
}

}  // namespace

const Settings& settings_of(NVTEQuantizationConfig handle) {
  static constexpr Settings defaults;
  return handle == nullptr ? defaults : configs.get(handle, "config");
}

Matrix noop_flag(NVTETensor noop) { return optional_vector(noop, "noop", kNVTEFloat32, 1); }

CallOptions::CallOptions(NVTETensor noop) : noop_(stage_if(noop_flag(noop), noop, "noop")) {
  set_tensor(TILECAST_CONFIG_NOOP, noop_.handle());
}

CallOptions::CallOptions(const Settings& settings) : CallOptions(settings.noop) {
  set_int(TILECAST_CONFIG_HIDE_NAN, 1);
  set_int(TILECAST_CONFIG_POWER_OF_TWO_SCALES, settings.power_of_two_scales != 0);
  // A floor that is negative or NaN never applies.
  if (settings.amax_epsilon > 0) set_float(TILECAST_CONFIG_AMAX_EPSILON, settings.amax_epsilon);
  set_int(TILECAST_CONFIG_NVFP4_RECIPROCAL_ORDER, 1);
  set_int(TILECAST_CONFIG_NVFP4_PRESCALED, 1);
  set_int(TILECAST_CONFIG_NVFP4_2D, settings.nvfp4_2d != 0);
  if (settings.stochastic == 0) return;
  rng_state_ = stage_if(optional_vector(settings.rng_state, "rng_state", kNVTEInt64, 2),
                        settings.rng_state, "rng_state");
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
    check_value(attribute, buffer, size);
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
