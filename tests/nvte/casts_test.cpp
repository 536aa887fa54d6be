// Quantizing and dequantizing in each mode, and the golden outputs.
#include <transformer_engine/cast.h>
#include <transformer_engine/cast_transpose_noop.h>
#include <transformer_engine/hadamard_transform.h>
#include <transformer_engine/normalization.h>
#include <transformer_engine/recipe.h>
#include <transformer_engine/transpose.h>

#include <cmath>
#include <set>

#include "tests/nvte/harness.h"
#include "tests/reference/scale_layouts.h"
#include "tests/runtime/driver.h"
#include "tests/support/golden.h"
#include "tests/support/integers.h"

namespace tilecast::test {
namespace {

QuantizationConfigWrapper config_for(const Scheme& scheme) {
  QuantizationConfigWrapper config;
  config.set_force_pow_2_scales(scheme.power_of_two);
  config.set_amax_epsilon(scheme.amax_epsilon);
  config.set_nvfp4_2d_quantization(scheme.nvfp4_2d);
  config.set_stochastic_rounding(scheme.stochastic);
  return config;
}

testing::AssertionResult quantizes(const Matrix& x, const Handle& output, const Scheme& scheme) {
  nvte_quantize_v2(Handle(x), output, config_for(scheme), nullptr);
  return output.as_expected();
}

TEST(NvteQuantize, EveryMode) {
  const Matrix x = draw(bf16, rows, width);
  Scheme tiles = nvfp4;
  tiles.nvfp4_2d = true;
  for (const Scheme& scheme :
       {per_tensor, mxfp8, gemm_ready, squares, nvfp4, tiles, swizzled(mxfp8), swizzled(nvfp4)}) {
    EXPECT_TRUE(quantizes(x, output_for(x, scheme), scheme)) << name_of(scheme.recipe);
  }
  Handle output = output_for(x, per_tensor);
  output.declare(kNVTERowwiseData, output.pointer(), e4m3, {4, 8, width});
  output.declare(kNVTEColumnwiseData, output.pointer(kNVTEColumnwiseData), e4m3, {width, 4, 8});
  nvte_cast_transpose(Handle(x, {4, 8, width}), output, nullptr);
  EXPECT_TRUE(output.as_expected());
}

TEST(NvteQuantize, NanAndInfinityGetTheOriginalsBytes) {
  Matrix x = draw(bf16, rows, width);
  x.set(3, 5, NAN);
  x.set(20, 140, -INFINITY);
  for (Scheme scheme : {per_tensor, mxfp8, gemm_ready, squares, nvfp4}) {
    scheme.hides_nan = true;
    EXPECT_TRUE(quantizes(x, output_for(x, scheme), scheme)) << name_of(scheme.recipe);
  }
}

TEST(NvteQuantize, ShapesAndDirectionsThatTheOriginalRefuses) {
  const Matrix x = draw(fp16, 7, 45);
  Scheme columns = squares;
  columns.rowwise = false;
  for (const Scheme& scheme : {mxfp8, columns})
    EXPECT_TRUE(quantizes(x, output_for(x, scheme), scheme));
  for (const Scheme& scheme : {mxfp8, gemm_ready, squares, nvfp4}) {
    const Matrix none = draw(bf16, 0, width);
    EXPECT_TRUE(quantizes(none, output_for(none, scheme), scheme));
  }
}

TEST(NvteQuantize, TheScalesStrideIsTheDeclaredOne) {
  const Matrix x = draw(bf16, rows, width);
  Handle mx = output_for(x, mxfp8);
  const Result result = reference::quantize_fully(x, bf16, mxfp8);
  mx.expect(kNVTERowwiseScaleInv, relabelled(result.rowwise.scale_inv, bytes));
  expect_scales(mx, kNVTEColumnwiseScaleInv, result.columnwise.scale_inv, 1, 48);
  mx.give(kNVTEAmax, Matrix::scalar(0)).ends_with(kNVTEAmax, Matrix::scalar(result.amax));
  EXPECT_TRUE(quantizes(x, mx, mxfp8));

  const Matrix odd = draw(bf16, 131, 133);
  Scheme grids = gemm_ready;
  grids.layout = TILECAST_SCALES_ROW_MAJOR;
  const Result unpadded = reference::quantize_fully(odd, bf16, grids);
  Handle blocks = output_for(odd, gemm_ready);
  blocks.expect(kNVTERowwiseScaleInv, unpadded.rowwise.scale_inv.transposed());
  expect_scales(blocks, kNVTEColumnwiseScaleInv, unpadded.columnwise.scale_inv.transposed(), 1,
                200);
  EXPECT_TRUE(quantizes(odd, blocks, gemm_ready));
}

TEST(NvteQuantize, AHandleFollowsItsSlotsItsInputAndTheConfig) {
  const Matrix x = draw(bf16, rows, width);
  Handle output = output_for(x, gemm_ready);
  EXPECT_TRUE(quantizes(x, output, gemm_ready));
  Scheme stochastic = gemm_ready;
  stochastic.stochastic = true;
  EXPECT_TRUE(throws([&] { quantizes(x, output, stochastic); }, {"stochastic"}));
  EXPECT_TRUE(
      throws([&] { quantizes(draw(bf16, 16, width), output, gemm_ready); }, {"output.data"}));
  EXPECT_TRUE(quantizes(x, output, gemm_ready));

  const Handle moved = Handle::expecting(output.read());
  output.declare(kNVTERowwiseData, moved.pointer(), e4m3, {rows, width});
  EXPECT_TRUE(quantizes(x, output, gemm_ready) && moved.as_expected());
}

TEST(NvteQuantize, OptionalSlotsAreTestedByPointer) {
  const Matrix x = draw(bf16, rows, width);
  Handle output = Handle::expecting(x.rounded_to(e5m2));
  for (const NVTETensorParam param : {kNVTEScale, kNVTEAmax, kNVTERowwiseScaleInv}) {
    output.declare(param, nullptr, fp32, {1});
  }
  nvte_quantize_noop(Handle(x), output, TensorWrapper(nullptr, Shape{1}, DType::kFloat32).data(),
                     nullptr);
  EXPECT_TRUE(output.as_expected());
}

TEST(NvteQuantize, Nvfp4SharesOneAmaxUnlessTheInputIsAlignedBf16) {
  const Matrix x = draw(bf16, rows + 16, width);
  Scheme shared = nvfp4;
  shared.columnwise_global_amax = std::nullopt;
  Handle output = output_for(x, shared);
  output.give(kNVTEColumnwiseAmax, Matrix::scalar(100));
  output.declare(kNVTEColumnwiseData, output.pointer(kNVTEColumnwiseData), e2m1,
                 {rows + 16, width});
  EXPECT_TRUE(quantizes(x, output, shared));

  output = output_for(x, shared);
  output.declare(kNVTEColumnwiseAmax, output.pointer(kNVTEAmax), fp32, {1})
      .declare(kNVTEAmax, nullptr, fp32, {0});
  EXPECT_TRUE(quantizes(x, output, shared));

  // With neither, the global scale is 1.
  shared.global_amax = 2688;
  output = output_for(x, shared);
  EXPECT_TRUE(quantizes(x, output.declare(kNVTEAmax, nullptr, fp32, {0}), shared));
  const Handle values =
      Handle::expecting(reference::dequantize(reference::quantize(x, shared), shared, bf16));
  nvte_dequantize(output, values, nullptr);
  EXPECT_TRUE(values.as_expected());
}

TEST(NvteQuantize, Nvfp4ScalesTakeASixthOfTheGlobalScale) {
  Scheme scheme = nvfp4_rows;
  Scheme divided = scheme;
  divided.nvfp4_reciprocal = false;
  // Search for an amax under which the two orders of arithmetic part.
  const Matrix x = draw(bf16, rows, width);
  for (int quarters = 36; quarters < 160; ++quarters) {
    scheme.global_amax = divided.global_amax = float(quarters) / 4;
    if (reference::quantize(x, scheme).scale_inv.codes ==
        reference::quantize(x, divided).scale_inv.codes)
      continue;
    EXPECT_TRUE(quantizes(x, output_for(x, scheme), scheme));
    return;
  }
  FAIL() << "the orders never differ";
}

TEST(NvteQuantize, Mxfp8InSquares) {
  const Matrix x = draw(bf16, 80, width + 16);
  QuantizationConfigWrapper config;
  config.set_mxfp8_2d_quantization(true);
  for (const Scheme& scheme : {mxfp8, swizzled(mxfp8)}) {
    // Squares of different sizes, so that each has a scale of its own.
    Matrix varied = x;
    for (int64_t i = 0; i < x.rows * x.width; ++i) {
      varied.set(
          i / x.width, i % x.width,
          std::ldexp(x.value(i / x.width, i % x.width), int(i / x.width / 24 - i % x.width / 20)));
    }
    const Result result = quantize_in_squares(varied, scheme);
    Handle output = output_for(varied, scheme);
    output.ends_with(kNVTERowwiseData, result.rowwise.data)
        .ends_with(kNVTERowwiseScaleInv, result.rowwise.scale_inv)
        .ends_with(kNVTEColumnwiseData, result.columnwise.data)
        .ends_with(kNVTEColumnwiseScaleInv, result.columnwise.scale_inv);
    const Handle input(varied);
    NVTETensor from = input;
    NVTETensor to = output;
    nvte_multi_tensor_quantize(&from, &to, config, 1, nullptr);
    EXPECT_TRUE(output.as_expected());
  }
}

TEST(NvteQuantize, RefusesTheKindsOfNvfp4ThatItLacks) {
  const Matrix x = draw(bf16, rows, width);
  const auto refuses = [&](std::string_view word, bool also_back, auto spoil) {
    Handle output = output_for(x, nvfp4);
    QuantizationConfigWrapper config;
    spoil(output, config);
    EXPECT_TRUE(
        throws([&] { nvte_quantize_v2(Handle(x), output, config, nullptr); }, {word, "Blackwell"}));
    EXPECT_TRUE(output.untouched());
    EXPECT_TRUE(!also_back || throws([&] { nvte_dequantize(output, Handle(x), nullptr); }, {word}));
  };
  refuses("4over6", false,
          [](Handle&, auto& config) { config.set_nvfp4_4over6_mode(kNVTENVFP44Over6MinMSE); });
  refuses("RowScaled", true, [](Handle& y, auto&) { y.wrapper.set_row_scaled_nvfp4(true); });
  refuses("E4M3Max of 256", true, [](Handle& y, auto&) { y.wrapper.set_nvfp4_e4m3_max(256); });
  refuses("UE5M3", true, [](Handle& y, auto&) {
    y.wrapper.set_rowwise_scale_inv(y.pointer(kNVTERowwiseScaleInv), DType::kFloat8UE5M3,
                                    Shape{128, 12});
  });
}

TEST(NvteQuantize, StochasticRoundingFollowsTheState) {
  const Matrix x = draw(bf16, rows, width);
  Scheme scheme = nvfp4;
  scheme.stochastic = true;
  scheme.random_state = {12345, 67};
  const Integers numbers({12345, 67});
  const TensorWrapper state(numbers.buffer().data, Shape{2}, DType::kInt64);
  QuantizationConfigWrapper config = config_for(scheme);
  config.set_rng_state(state.data());
  const Handle input(x);
  const std::array outputs{output_for(x, scheme), output_for(x, scheme)};
  std::array<NVTETensor, 2> from{input, input};
  std::array<NVTETensor, 2> to{outputs[0], outputs[1]};
  nvte_multi_tensor_quantize(from.data(), to.data(), config, 2, nullptr);
  for (const Handle& output : outputs) EXPECT_TRUE(output.as_expected());

  EXPECT_TRUE(throws([&] { nvte_quantize_v2(input, output_for(x, mxfp8), config, nullptr); },
                     {"stochastic"}));
  config.set_rng_state(input);
  EXPECT_TRUE(throws([&] { nvte_quantize_v2(input, outputs[0], config, nullptr); },
                     {"rng_state", "Int64"}));
}

TEST(NvteQuantize, TheNoopFlag) {
  const Matrix x = draw(bf16, rows, width);
  const Handle input(x);
  for (const float value : {1.0F, 0.0F}) {
    const Handle flag(Matrix::scalar(value));
    QuantizationConfigWrapper config;
    config.set_noop_tensor(flag);
    const std::array outputs{output_for(x, per_tensor), output_for(x, per_tensor),
                             output_for(x, per_tensor)};
    nvte_quantize_noop(input, outputs[0], flag, nullptr);
    nvte_cast_transpose_with_noop(input, flag, outputs[1], nullptr);
    nvte_quantize_v2(input, outputs[2], config, nullptr);
    for (const Handle& output : outputs)
      EXPECT_TRUE(value == 1 ? output.untouched() : output.as_expected());
  }
}

TEST(NvteQuantize, ManyTensorsOfAnyKinds) {
  std::vector<Handle> tensors;
  std::vector<NVTETensor> from;
  std::vector<NVTETensor> to;
  const auto add = [&](int64_t count, const Scheme& scheme) {
    const Matrix x = draw(bf16, count, width, count);
    from.push_back(tensors.emplace_back(x));
    to.push_back(tensors.emplace_back(output_for(x, scheme)));
  };
  for (const int64_t count : {16, 48, 32}) add(count, per_tensor);
  nvte_multi_cast_transpose(from.size(), from.data(), to.data(), nullptr);
  for (const Handle& tensor : tensors) EXPECT_TRUE(tensor.as_expected());

  for (const int64_t count : {32, 0, 64}) add(count, mxfp8);
  from.push_back(from[0]);
  to.push_back(to[1]);
  EXPECT_TRUE(
      throws([&] { nvte_multi_tensor_quantize(from.data(), to.data(), nullptr, 7, nullptr); },
             {"member 6", "output.data has shape [48, 160]"}));
  EXPECT_TRUE(tensors[7].untouched());
  nvte_multi_tensor_quantize(from.data(), to.data(), nullptr, 6, nullptr);
  for (const Handle& tensor : tensors) EXPECT_TRUE(tensor.as_expected());
}

TEST(NvteQuantize, ManyTensorsMayDiscardTheirInverseScales) {
  const Matrix x = draw(bf16, rows, width);
  const Handle input(x);
  const Handle kept = output_for(x, per_tensor);
  nvte_quantize(input, kept, nullptr);
  std::array outputs{output_for(x, per_tensor), output_for(x, per_tensor)};
  for (Handle& output : outputs) output.declare(kNVTERowwiseScaleInv, nullptr, fp32, {1});
  const std::array<NVTETensor, 2> from{input, input};
  std::array<NVTETensor, 2> to{outputs[0], outputs[1]};
  nvte_multi_cast_transpose(2, from.data(), to.data(), nullptr);
  for (const Handle& output : outputs) EXPECT_EQ(output.read().codes, kept.read().codes);
}

// Only the native call sees the null address, and the first member is in an earlier call.
TEST(NvteQuantize, ABadMemberStopsThoseBeforeIt) {
  const Matrix x = draw(bf16, rows, width);
  const Handle input(x);
  Scheme stochastic = nvfp4;
  stochastic.stochastic = true;
  for (const auto& [first, last] : {std::pair(per_tensor, mxfp8), {stochastic, stochastic}}) {
    const Handle good = output_for(x, first);
    Handle bad = output_for(x, last);
    bad.declare(kNVTERowwiseData, nullptr, last.dtype, {rows, width});
    const std::array<NVTETensor, 2> from{input, input};
    std::array<NVTETensor, 2> to{good, bad};
    const QuantizationConfigWrapper config = config_for(first);
    EXPECT_TRUE(
        throws([&] { nvte_multi_tensor_quantize(from.data(), to.data(), config, 2, nullptr); },
               {last.stochastic ? "member 1: " : "members [1]", "address is null"}));
    EXPECT_TRUE(good.untouched());
  }
  EXPECT_TRUE(quantizes(x, output_for(x, per_tensor), per_tensor));
}

TEST(NvteQuantize, AnInfiniteEpsilonMakesEveryScaleOne) {
  const Matrix x = draw(bf16, rows, width);
  Scheme scheme = gemm_ready;
  scheme.amax_epsilon = INFINITY;
  const Handle output = output_for(x, scheme);
  EXPECT_TRUE(quantizes(x, output, scheme));
  EXPECT_EQ(output.read().codes, x.rounded_to(e4m3).codes);
}

TEST(NvteTwoGpus, WorkGoesWhereTheTensorsAre) {
  int gpus = 0;
  check(tilecast_device_count(&gpus));
  if (gpus < 2 || device() == TILECAST_DEVICE_EMULATOR) GTEST_SKIP() << "needs two GPUs";
  TILECAST_SKIP_WITHOUT_NVRTC();
  const SideStream second(1);
  const SideStream current(0);
  const Memory values(rows * width * 2, 1);
  const Memory codes(rows * width, 1);
  TensorWrapper input(values.data(), shape_of(rows, width), DType::kBFloat16);
  TensorWrapper output(codes.data(), shape_of(rows, width), DType::kFloat8E4M3);
  output.set_rowwise_scale_inv(nullptr, DType::kFloat32, Shape{1});
  const auto first_code = [&] {
    second.wait();
    uint8_t code = 0;
    codes.copy_to(&code, 1);
    return code;
  };
  nvte_memset(codes.data(), 7, 1, second.get());
  EXPECT_EQ(first_code(), 7);
  output.zero_(second.get());
  EXPECT_EQ(first_code(), 0);
  EXPECT_NO_THROW(nvte_quantize(input.data(), output.data(), second.get()));

  const Memory amax(sizeof(float), 1);
  const Memory rsigma(rows * sizeof(float), 1);
  const Memory normed(values.size(), 1);
  const Memory scratch(8, 1);
  EXPECT_NO_THROW(nvte_rmsnorm_fwd(
      input.data(), TensorWrapper(values.data(), Shape{width}, DType::kBFloat16).data(), 1,
      TensorWrapper(normed.data(), shape_of(rows, width), DType::kBFloat16,
                    static_cast<float*>(amax.data()))
          .data(),
      TensorWrapper(rsigma.data(), Shape{rows}, DType::kFloat32).data(),
      TensorWrapper(scratch.data(), Shape{8}, DType::kByte).data(), 0, true, second.get()));
  second.wait();
}

TEST(NvteQuantize, RefusesBeforeItWrites) {
  const Matrix x = draw(bf16, rows, width);
  const Handle input(x);
  const auto refuses = [&](const Scheme& scheme, NVTETensorParam param, tilecast_dtype dtype,
                           const Shape& shape, std::string_view word) {
    Handle output = output_for(x, scheme);
    output.declare(param, shape == Shape{0} ? nullptr : output.pointer(param), dtype, shape);
    EXPECT_TRUE(throws([&] { nvte_quantize(input, output, nullptr); }, {"nvte_quantize: ", word}));
    EXPECT_TRUE(output.untouched());
  };
  refuses(per_tensor, kNVTERowwiseData, e4m3, {width, rows}, "needs [32, 160]");
  refuses(per_tensor, kNVTEColumnwiseData, e4m3, {rows, width}, "needs [160, 32]");
  refuses(per_tensor, kNVTERowwiseData, bf16, {rows, width}, "output.scale is set");
  refuses(per_tensor, kNVTERowwiseScaleInv, fp32, {0}, "output.scale_inv is not set");
  refuses(per_tensor, kNVTERowwiseScaleInv, fp32, {2}, "needs [1]");
  refuses(per_tensor, kNVTEAmax, bf16, {1}, "output.amax is BFloat16");
  refuses(mxfp8, kNVTEColumnwiseScaleInv, e8m0, {4, 128}, "at least [1, 160]");
  refuses(mxfp8, kNVTEColumnwiseData, e5m2, {rows, width}, "E5M2");
  refuses(nvfp4, kNVTERowwiseScaleInv, e8m0, {128, 12}, "must be Float8E4M3");
  const Handle output = output_for(x, per_tensor);
  EXPECT_TRUE(throws([&] { nvte_quantize(Handle(), output, nullptr); }, {"input.data is not set"}));
  EXPECT_TRUE(throws([&] { nvte_quantize(input, Handle(), nullptr); }, {"output.data is not set"}));
  EXPECT_TRUE(
      throws([&] { nvte_quantize(input, Handle(NVTE_INVALID_SCALING), nullptr); }, {"mode 100"}));
  EXPECT_TRUE(throws([&] { nvte_quantize_noop(input, output, input, nullptr); }, {"noop.data"}));
}

TEST(NvteDequantize, EveryMode) {
  const Matrix x = draw(bf16, rows, width);
  Scheme columns = mxfp8;
  columns.rowwise = false;
  for (const Scheme& scheme :
       {per_tensor, mxfp8, columns, nvfp4, gemm_ready, squares, swizzled(mxfp8), swizzled(nvfp4)}) {
    Handle codes = output_for(x, scheme.rowwise ? scheme : mxfp8);
    nvte_quantize(Handle(x), codes, nullptr);
    if (!scheme.rowwise) codes.declare(kNVTERowwiseData, nullptr, fp32, {0});
    const Handle values =
        Handle::expecting(reference::dequantize(reference::quantize(x, scheme), scheme, fp32));
    nvte_dequantize(codes, values, nullptr);
    EXPECT_TRUE(values.as_expected()) << name_of(scheme.recipe);
  }
}

using NvteGolden = GoldenTest;

TEST_F(NvteGolden, ReproducesEveryOutput) {
  const Handle input(golden_.at("input"));
  const std::map<std::string, NVTETensorParam> params{{".data", kNVTERowwiseData},
                                                      {".col_data", kNVTEColumnwiseData},
                                                      {".scale_inv", kNVTERowwiseScaleInv},
                                                      {".col_scale_inv", kNVTEColumnwiseScaleInv},
                                                      {".scale", kNVTEScale},
                                                      {".amax", kNVTEAmax}};
  std::set<std::string> checked{"input"};
  for (const auto& [name, scheme] : golden_cases()) {
    Handle output(mode_of(scheme));
    for (const auto& [slot, param] : params) {
      const auto found = golden_.find(name + slot);
      if (found == golden_.end()) continue;
      // As when they were recorded, the outputs start as zeros.
      const Matrix& result = found->second;
      output.give(param, Matrix::zeros(result.dtype, result.rows, result.width))
          .ends_with(param, result);
      checked.insert(found->first);
    }
    if (scheme.scale) output.give(kNVTEScale, Matrix::scalar(*scheme.scale));
    const QuantizationConfigWrapper config = config_for(scheme);
    if (scheme.current_scaling) {
      nvte_compute_amax(input, output, nullptr);
      nvte_compute_scale_from_amax(output, config, nullptr);
    }
    if (scheme.hadamard) {
      nvte_hadamard_transform(input, output, 0, scheme.hadamard_signs, nullptr);
    } else {
      nvte_quantize_v2(input, output, config, nullptr);
    }
    EXPECT_TRUE(output.as_expected()) << name;
  }
  EXPECT_EQ(checked.size(), golden_.size());
}

}  // namespace
}  // namespace tilecast::test
