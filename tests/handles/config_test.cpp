#include <limits>
#include <string>
#include <vector>

#include "tests/handles/helpers.h"

namespace tilecast::test::handles {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

template <class Value>
Value get(tilecast_status (*getter)(tilecast_config, tilecast_config_option, Value*),
          tilecast_config config, tilecast_config_option option) {
  Value value{};
  check(getter(config, option, &value));
  return value;
}

TEST(ConfigOptions, FlagsTakeOnlyZeroOrOne) {
  Config config;
  for (const auto option :
       {TILECAST_CONFIG_POWER_OF_TWO_SCALES, TILECAST_CONFIG_CURRENT_SCALING,
        TILECAST_CONFIG_MX_FLOOR_SCALES, TILECAST_CONFIG_NVFP4_2D,
        TILECAST_CONFIG_NVFP4_RECIPROCAL_ORDER, TILECAST_CONFIG_STOCHASTIC_ROUNDING,
        TILECAST_CONFIG_ZERO_CENTERED_GAMMA, TILECAST_CONFIG_GATED, TILECAST_CONFIG_HADAMARD,
        TILECAST_CONFIG_MOST_RECENT_AMAX, TILECAST_CONFIG_HIDE_NAN,
        TILECAST_CONFIG_NVFP4_PRESCALED}) {
    EXPECT_EQ(get(tilecast_config_get_int, config.handle(), option), 0);
    config.set_int(option, 1);
    for (const int64_t bad : {int64_t{-1}, int64_t{2}, int64_t{1} << 32}) {
      EXPECT_TRUE(bad_argument(tilecast_config_set_int(config.handle(), option, bad), "0 or 1"));
    }
    EXPECT_EQ(get(tilecast_config_get_int, config.handle(), option), 1);
  }
}

TEST(ConfigOptions, IntsTakeTheirRange) {
  struct Case {
    tilecast_config_option option;
    std::string name;
    int64_t largest;
  };
  Config config;
  for (const Case& each : {Case{TILECAST_CONFIG_NORM, "norm", TILECAST_NORM_LAYER},
                           {TILECAST_CONFIG_ACTIVATION, "activation", TILECAST_ACTIVATION_SITU},
                           {TILECAST_CONFIG_HADAMARD_SIGNS, "hadamard_signs", 65535}}) {
    EXPECT_EQ(get(tilecast_config_get_int, config.handle(), each.option), 0);
    config.set_int(each.option, each.largest);
    for (const int64_t bad : {int64_t{-1}, each.largest + 1, int64_t{1} << 32}) {
      EXPECT_TRUE(bad_argument(tilecast_config_set_int(config.handle(), each.option, bad),
                               each.name + " is " + std::to_string(bad)));
    }
    EXPECT_EQ(get(tilecast_config_get_int, config.handle(), each.option), each.largest);
  }
}

TEST(ConfigOptions, FloatsHaveDefaultsAndKeepTheirValueWhenRefused) {
  struct Case {
    tilecast_config_option option;
    const char* name;
    float initial;
    std::vector<float> good, bad;
  };
  const std::vector<Case> cases{
      {TILECAST_CONFIG_AMAX_EPSILON, "amax_epsilon", 0, {0, infinity}, {-1e-45F}},
      {TILECAST_CONFIG_GROUP_EPSILON, "group_epsilon", 1e-10F, {0, 2}, {-1, infinity}},
      {TILECAST_CONFIG_FP8_MIN, "fp8_min", -infinity, {-infinity, 0, -224}, {1e-45F, infinity}},
      {TILECAST_CONFIG_FP8_MAX, "fp8_max", infinity, {infinity, 0x1p-16F}, {0, 0x1.fffffep-17F}},
      {TILECAST_CONFIG_NORM_EPSILON, "norm_epsilon", 1e-5F, {0, infinity}, {-1}},
      {TILECAST_CONFIG_ALPHA, "alpha", 1.702F, {0, -2, infinity}, {}},
      {TILECAST_CONFIG_LIMIT, "limit", 7, {-1, infinity}, {}},
      {TILECAST_CONFIG_MARGIN, "margin", 0, {-infinity, 2.5F}, {}},
  };
  Config config;
  for (const Case& each : cases) {
    SCOPED_TRACE(each.name);
    const auto set = [&](float value) {
      return tilecast_config_set_float(config.handle(), each.option, value);
    };
    EXPECT_EQ(get(tilecast_config_get_float, nullptr, each.option), each.initial);
    EXPECT_EQ(get(tilecast_config_get_float, config.handle(), each.option), each.initial);
    for (const float good : each.good) EXPECT_EQ(set(good), TILECAST_OK);
    for (const float bad : each.bad) EXPECT_TRUE(bad_argument(set(bad), each.name));
    EXPECT_TRUE(bad_argument(set(not_a_number), "is nan"));
    EXPECT_EQ(get(tilecast_config_get_float, config.handle(), each.option), each.good.back());
  }
}

TEST(ConfigOptions, NoopTakesALiveTensorOrNull) {
  constexpr tilecast_config_option noop = TILECAST_CONFIG_NOOP;
  const Tensor flag;
  tilecast_tensor stale = Tensor().handle();
  Config config;
  config.set_tensor(noop, flag);
  EXPECT_TRUE(bad_handle(tilecast_config_set_tensor(config.handle(), noop, stale), "noop is a"));
  EXPECT_EQ(get(tilecast_config_get_tensor, config.handle(), noop), flag.handle());
  EXPECT_EQ(tilecast_config_set_tensor(config.handle(), noop, nullptr), TILECAST_OK);
  EXPECT_EQ(get(tilecast_config_get_tensor, config.handle(), noop), nullptr);
}

TEST(ConfigOptions, EachTensorOptionKeepsItsOwnHandle) {
  const std::vector options{TILECAST_CONFIG_NOOP,
                            TILECAST_CONFIG_HADAMARD_MATRIX,
                            TILECAST_CONFIG_RANDOM_STATE,
                            TILECAST_CONFIG_RESIDUAL,
                            TILECAST_CONFIG_RESIDUAL_OUTPUT,
                            TILECAST_CONFIG_GAMMA,
                            TILECAST_CONFIG_BETA,
                            TILECAST_CONFIG_MEAN,
                            TILECAST_CONFIG_RSIGMA,
                            TILECAST_CONFIG_GRADIENT,
                            TILECAST_CONFIG_BIAS_GRADIENT,
                            TILECAST_CONFIG_WORKSPACE};
  const std::vector<Tensor> tensors(options.size());
  Config config;
  for (size_t i = 0; i < options.size(); ++i) {
    EXPECT_EQ(get(tilecast_config_get_tensor, config.handle(), options[i]), nullptr);
    config.set_tensor(options[i], tensors[i]);
  }
  for (size_t i = 0; i < options.size(); ++i) {
    EXPECT_EQ(get(tilecast_config_get_tensor, config.handle(), options[i]), tensors[i].handle());
  }
}

TEST(ConfigOptions, WrongTypeNamesTheRightCall) {
  const Config config;
  float value = 0;
  EXPECT_TRUE(bad_argument(tilecast_config_set_int(config.handle(), TILECAST_CONFIG_FP8_MAX, 448),
                           "use tilecast_config_set_float"));
  EXPECT_TRUE(bad_argument(tilecast_config_get_float(config.handle(), TILECAST_CONFIG_NOOP, &value),
                           "tilecast_config_get_tensor"));
}

TEST(ConfigOptions, UnknownOptionAndNullsAreRefused) {
  constexpr tilecast_config_option flag = TILECAST_CONFIG_CURRENT_SCALING;
  const Config config;
  EXPECT_TRUE(bad_argument(tilecast_config_set_int(config.handle(), tilecast_config_option{-1}, 0),
                           "option is -1"));
  EXPECT_TRUE(bad_argument(tilecast_config_get_int(config.handle(), flag, nullptr), "is null"));
  EXPECT_TRUE(bad_handle(tilecast_config_set_int(nullptr, flag, 1), "config is null"));
}

}  // namespace
}  // namespace tilecast::test::handles
