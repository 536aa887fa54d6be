// A fusion that cannot exist, or has a wrong tensor, is refused by name and changes nothing.
#include "tests/fusions/fused_job.h"
#include "tests/support/edits.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

const Case groups{.scheme = per_group, .shape = {6, 256}, .amax = 1};
constexpr Fusion whole_norm{
    .residual = Residual::stored, .norm = TILECAST_NORM_LAYER, .beta = true};
constexpr Fusion whole_backward{
    .activation = TILECAST_ACTIVATION_SILU, .gated = true, .backward = true, .bias_gradient = fp32};

TEST(FusionRefusals, GatedOrBackwardWithAResidualOrNorm) {
  for (const bool backward : {false, true}) {
    Fusion fusion{.activation = TILECAST_ACTIVATION_GELU, .gated = !backward, .backward = backward};
    fusion.residual = Residual::added;
    EXPECT_TRUE(refuses(FusedJob(groups, fusion), {"residual"}));
    fusion.residual = Residual::none;
    fusion.norm = TILECAST_NORM_RMS;
    EXPECT_TRUE(refuses(FusedJob(groups, fusion), {"norm"}));
  }
}

TEST(FusionRefusals, GatedOrBackwardWithoutAnActivation) {
  EXPECT_TRUE(refuses(FusedJob(groups, {.gated = true}), {"gated", "activation"}));
  EXPECT_TRUE(refuses(FusedJob(groups, {.backward = true}), {"gradient", "activation"}));
}

TEST(FusionRefusals, WhatABackwardNormHasNoUseFor) {
  constexpr Fusion backward{.norm = TILECAST_NORM_LAYER, .backward = true};
  Fusion with_beta = backward;
  with_beta.beta = true;
  EXPECT_TRUE(refuses(FusedJob(groups, with_beta), {"config.beta", "backward norm"}));
  FusedJob forward(groups, whole_norm);
  forward.config.set_tensor(TILECAST_CONFIG_GAMMA_GRADIENT,
                            forward.fused.tensor(TILECAST_CONFIG_GAMMA));
  EXPECT_TRUE(refuses(forward, {"gamma_gradient", "config.gradient"}));
}

TEST(FusionRefusals, AMissingTensor) {
  for (const auto& [option, name] :
       {std::pair{TILECAST_CONFIG_GAMMA, "gamma"}, {TILECAST_CONFIG_RESIDUAL, "residual"}}) {
    const FusedJob job(groups, whole_norm);
    check(tilecast_config_set_tensor(job.config.handle(), option, nullptr));
    EXPECT_TRUE(refuses(job, {name}));
  }
}

TEST(FusionRefusals, ASpoiledTensor) {
  for (const auto& [option, name] : {std::pair{TILECAST_CONFIG_RESIDUAL, "residual"},
                                     {TILECAST_CONFIG_RESIDUAL_OUTPUT, "residual_output"},
                                     {TILECAST_CONFIG_GAMMA, "gamma"},
                                     {TILECAST_CONFIG_BETA, "beta"},
                                     {TILECAST_CONFIG_MEAN, "mean"},
                                     {TILECAST_CONFIG_RSIGMA, "rsigma"},
                                     {TILECAST_CONFIG_GRADIENT, "gradient"},
                                     {TILECAST_CONFIG_BIAS_GRADIENT, "bias_gradient"}}) {
    for (int fault = 0; fault < 6; ++fault) {
      FusedJob job(groups, option >= TILECAST_CONFIG_GRADIENT ? whole_backward : whole_norm);
      Tensor& tensor = job.fused.tensor(option);
      Buffer buffer = tensor.slot(TILECAST_SLOT_DATA);
      if (fault == 0) buffer.data = static_cast<char*>(buffer.data) + 1;
      if (fault == 1) buffer.dtype = TILECAST_DTYPE_INT16;
      if (fault == 2) --buffer.shape[0];
      if (fault == 3) ++buffer.shape[buffer.rank - 1];
      if (fault == 4) buffer.data = nullptr;
      tensor.set_slot(TILECAST_SLOT_DATA, buffer);
      if (fault == 5) tensor.clear_slot(TILECAST_SLOT_DATA);
      EXPECT_TRUE(refuses(job, {name})) << name << " " << fault;
    }
  }
}

TEST(FusionRefusals, AMatrixInAnotherDtypeThanTheInput) {
  FusedJob job(groups, whole_norm);
  Tensor& residual = job.fused.tensor(TILECAST_CONFIG_RESIDUAL);
  residual.set_data(residual.slot(TILECAST_SLOT_DATA).data, fp16, groups.shape);
  EXPECT_TRUE(refuses(job, {"residual"}));
}

TEST(FusionRefusals, AGatedInputOfTheWrongWidth) {
  for (const int64_t width : {256, 511}) {
    FusedJob job(groups, {.activation = TILECAST_ACTIVATION_CLAMPED_SWIGLU});
    job.fused.input.set_data(job.fused.input.slot(TILECAST_SLOT_DATA).data, bf16, {6, width});
    EXPECT_TRUE(refuses(job, {"input"})) << width;
  }
}

TEST(FusionRefusals, ATensorThatIsNoLongerAlive) {
  FusedJob job(groups, whole_norm);
  job.fused.tensor(TILECAST_CONFIG_GAMMA) = make_tensor();
  EXPECT_TRUE(refuses(job, {"gamma"}, TILECAST_ERROR_INVALID_HANDLE));
}

TEST(FusionRefusals, AWorkspaceThatIsTooSmall) {
  FusedJob job(groups, whole_backward);
  const size_t bytes = quantize_workspace_size(job.fused.input, job.output, job.config);
  const Memory scratch(bytes, device());
  Tensor workspace = make_tensor();
  workspace.set_data(scratch.data(), TILECAST_DTYPE_UINT8, {static_cast<int64_t>(bytes / 2)});
  job.config.set_tensor(TILECAST_CONFIG_WORKSPACE, workspace);
  EXPECT_TRUE(refuses(job, {"workspace"}));
}

}  // namespace
}  // namespace tilecast::test
