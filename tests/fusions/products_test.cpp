// Fusions with every recipe, layout and direction, bit for bit.
#include "tests/fusions/fused_job.h"
#include "tests/runtime/driver.h"
#include "tests/support/drawn_case.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

constexpr Fusion swiglu{.activation = TILECAST_ACTIVATION_SILU, .gated = true};
constexpr Fusion add_rms{.residual = Residual::over_residual, .norm = TILECAST_NORM_RMS};
constexpr Fusion bias_of_gelu{
    .activation = TILECAST_ACTIVATION_GELU, .backward = true, .bias_gradient = fp32};
constexpr Fusion layer_norm{
    .residual = Residual::over_input, .norm = TILECAST_NORM_LAYER, .beta = true};

/// Any seven consecutive indices cover the kinds of fusion.
Fusion draw_fusion(int index, Random& random) {
  const auto residual = static_cast<Residual>(random.between(0, 4));
  const auto plain = static_cast<tilecast_activation>(random.between(1, 5));
  const auto gated = static_cast<tilecast_activation>(random.between(1, 6));
  Fusion fusion = std::array<Fusion, 7>{{{.residual = residual, .activation = plain},
                                         {.activation = gated, .gated = true},
                                         {.residual = residual, .norm = TILECAST_NORM_RMS},
                                         {.activation = plain, .backward = true},
                                         {.activation = gated, .gated = true, .backward = true},
                                         {.residual = residual, .norm = TILECAST_NORM_LAYER},
                                         {.residual = residual, .bias_gradient = fp32}}}[index % 7];
  if (fusion.norm != TILECAST_NORM_NONE) {
    fusion.weights = random.pick(wide_dtypes);
    fusion.beta = random.one_in(2);
    fusion.zero_centered = random.one_in(2);
    if (random.one_in(4)) fusion.activation = plain;
  }
  if (random.one_in(fusion.backward ? 2 : 6)) fusion.bias_gradient = random.pick(wide_dtypes);
  return fusion;
}

using FusedProduct = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(, FusedProduct, testing::Range(0, 35));

TEST_P(FusedProduct, EqualsQuantizingTheFusedValues) {
  Random random = random_for(1, GetParam());
  Case c = draw_format(GetParam(), random);
  const Fusion fusion = draw_fusion(GetParam(), random);
  const reference::Block steps = shape_steps(c.scheme);
  const int64_t halves = fusion.is_gated() && fusion.backward ? 2 : 1;
  c.shape = {reference::round_up(random.pick({1, 37, 131, 160}), steps.rows),
             reference::round_up(random.pick({46, 129, 200, 256, 576, 2064}),
                                 std::max(steps.width, halves))};
  for (Placement* placement : {&c.wide_placement, &c.data_placement, &c.columnwise_placement}) {
    *placement = draw_placement(random);
  }
  EXPECT_TRUE(runs_exactly(FusedJob(c, fusion))) << fusion;
}

TEST(Fused, NormsIntoGroupsOfAnySize) {
  for (const int64_t group : {96, 128, 512, 2048}) {
    Case c{.scheme = per_group, .shape = {9, 4224}};
    c.scheme.group_size = group;
    Fusion fusion = group == 512 ? layer_norm : add_rms;
    fusion.statistics = group != 128;
    EXPECT_TRUE(runs_exactly(FusedJob(c, fusion)));
  }
}

TEST(Fused, LargeJobs) {
  const Scheme both = with(mxfp8, &Scheme::columnwise, Columnwise::untransposed);
  for (const auto& [scheme, fusion] :
       {std::pair{per_group, swiglu}, {per_group, add_rms}, {both, bias_of_gelu}}) {
    EXPECT_TRUE(runs_exactly(FusedJob({.scheme = scheme, .shape = large_shape(7168)}, fusion)));
  }
}

/// Each of these reads its input in more than one kernel, or passes values between kernels.
std::vector<std::pair<Case, Fusion>> sequences() {
  Scheme columns = per_row;
  columns.columnwise = Columnwise::transposed;
  Scheme training = nvfp4;
  training.columnwise = Columnwise::transposed;
  training.current_scaling = training.hadamard = true;
  const auto with_flag = [](const Scheme& scheme) {
    return Case{.scheme = scheme, .shape = {80, 208}, .amax = 1, .noop = 0};
  };
  return {{with_flag(columns), bias_of_gelu},
          {with_flag(columns), add_rms},
          {with_flag(current_scaling), layer_norm},
          {with_flag(training), swiglu}};
}

TEST(Fused, SequencesOfKernelsFollowTheNoopFlag) {
  for (auto [c, fusion] : sequences()) {
    EXPECT_TRUE(runs_exactly(FusedJob(c, fusion)));
    c.noop = 1;
    const FusedJob skipped(c, fusion);
    check(skipped.run());
    EXPECT_TRUE(skipped.untouched());
  }
}

TEST(Fused, TheCallersWorkspaceSufficesAtAnyAddress) {
  int users = 0;
  for (const auto& [c, fusion] : sequences()) {
    FusedJob job(c, fusion);
    const auto bytes =
        static_cast<int64_t>(quantize_workspace_size(job.fused.input, job.output, job.config));
    const DeviceMatrix scratch = DeviceMatrix::output(e4m3, 1, bytes, {.offset = 1});
    Tensor workspace = make_tensor();
    workspace.set_slot(TILECAST_SLOT_DATA, scratch.buffer());
    job.config.set_tensor(TILECAST_CONFIG_WORKSPACE, workspace);
    EXPECT_TRUE(runs_exactly(job));
    EXPECT_TRUE(scratch.holds(scratch.read()));
    if (!scratch.untouched()) ++users;
  }
  EXPECT_GE(users, 2);
}

TEST(Fused, SequencesCanBeCaptured) {
  TILECAST_SKIP_WITHOUT_GPU();
  const SideStream stream;
  for (const auto& [c, fusion] : sequences()) {
    const FusedJob job(c, fusion);
    const Graph graph(stream, [&] { check(job.run(stream.get())); });
    EXPECT_TRUE(job.untouched());
    graph.replay();
    EXPECT_TRUE(job.matches_reference());
  }
}

TEST(Fused, ComputingTheAmaxWritesNothingElse) {
  for (auto [c, fusion] : sequences()) {
    c.amax = 1e30F;
    c.columnwise_amax = 1e30F;
    c.scheme.current_scaling = true;
    FusedJob job(c, fusion);
    if (fusion.norm != TILECAST_NORM_NONE) make_sums_exact(fusion, job.operands, 1);
    const FusedInput fused(fusion, job.operands);
    fused.configure(job.config);
    compute_amax(fused.input, job.output, job.config);
    const Result expected = job.expected_for(FusedInput(fusion, job.operands).run());
    EXPECT_TRUE(job.amax.holds(Matrix::scalar(expected.amax))) << c << fusion;
    EXPECT_TRUE(job.columnwise_amax.holds(Matrix::scalar(expected.columnwise_amax))) << c << fusion;
    EXPECT_TRUE(fused.untouched()) << c << fusion;
    EXPECT_TRUE(job.data.untouched()) << c << fusion;
  }
}

// A kernel pads its tiles with zeros, which a norm turns into other values.
TEST(Fused, PaddingReachesNoScaleOrSum) {
  const Fusion fusion{
      .norm = TILECAST_NORM_LAYER, .weights = fp32, .beta = true, .bias_gradient = fp32};
  Case c{.scheme = blocks_128x128, .shape = {5, 46}, .amax = 0};
  c.scheme.columnwise = Columnwise::transposed;
  FusedJob job(c, fusion);
  // All rows are alike, and beta cancels most of each value: a row of zeros would stand out.
  for (int64_t column = 0; column < c.width(); ++column) {
    const float sign = column % 2 == 0 ? 1 : -1;
    for (int64_t row = 0; row < c.rows(); ++row) job.operands.input.set(row, column, 50 + sign);
    job.operands.gamma.set(0, column, 8);
    job.operands.beta.set(0, column, -7 * sign);
  }
  job.fused = FusedInput(fusion, job.operands);
  job.fused.configure(job.config);
  EXPECT_TRUE(runs_exactly(job));
}

}  // namespace
}  // namespace tilecast::test
