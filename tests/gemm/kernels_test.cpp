// Which kernels the products of real models get, and what ptxas makes of them. No GPU is needed.
#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <nvrtc.h>

#include <algorithm>
#include <bit>
#include <set>
#include <sstream>

#include "tests/gemm/sample.h"

namespace tilecast::test::products {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

/// Calls the NVRTC that the library has loaded.
#define NVRTC(function, ...) call_nvrtc<decltype(function)>(#function, __VA_ARGS__)

template <typename Function, typename... Args>
void call_nvrtc(const char* name, Args... args) {
  static void* const library = [] {
    int64_t version = 0;
    check(tilecast_device_get_attribute(device(), TILECAST_DEVICE_NVRTC_VERSION, &version));
    return dlopen(fmt::format("libnvrtc.so.{}", version / 1000).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  }();
  auto* function = reinterpret_cast<Function*>(dlsym(library, name));
  ASSERT_NE(function, nullptr) << name;
  EXPECT_EQ(function(args...), NVRTC_SUCCESS) << name;
}

struct Compilation {
  std::string ptx;
  std::string log;
};

/// With the library's options, and ptxas's report.
Compilation compile_for(const std::string& target, const std::string& spec) {
  int major = 0;
  int minor = 0;
  NVRTC(nvrtcVersion, &major, &minor);
  const std::string source = emit(spec, TILECAST_STAGE_CUDA);
  const std::string architecture = "--gpu-architecture=" + target;
  std::vector options{architecture.c_str(), "--std=c++17", "--fmad=false", "--ptxas-options=-v"};
  if (std::pair(major, minor) >= std::pair(12, 4)) options.push_back("--minimal");
  if (std::pair(major, minor) >= std::pair(12, 9)) options.push_back("--no-cache");

  nvrtcProgram program = nullptr;
  NVRTC(nvrtcCreateProgram, &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  NVRTC(nvrtcCompileProgram, program, static_cast<int>(options.size()), options.data());
  size_t size = 1;
  NVRTC(nvrtcGetProgramLogSize, program, &size);
  std::string log(size - 1, '\0');
  NVRTC(nvrtcGetProgramLog, program, log.data());
  NVRTC(nvrtcGetPTXSize, program, &size);
  std::string ptx(size - 1, '\0');
  NVRTC(nvrtcGetPTX, program, ptx.data());
  NVRTC(nvrtcDestroyProgram, &program);
  return {ptx, log};
}

std::string spec_for(const Product& product, const std::string& target) {
  std::istringstream fields(Call(product).spec());
  std::string spec;
  for (std::string field; fields >> field;) {
    if (!field.starts_with("target=")) spec += field + ' ';
  }
  return spec + "target=" + target;
}

struct Model {
  int32_t experts;
  int64_t hidden;
  int64_t intermediate;
  int32_t top_k = 8;
};

constexpr Model large{32, 7168, 2048};
constexpr Model small{128, 2048, 768};
constexpr Model gpt_oss{128, 2880, 2880, 4};

/// The plain and the fused first product and the second.
std::vector<Product> layer_of(const Model& model, int32_t tokens, const Inputs& inputs) {
  const int32_t rows = model.top_k * tokens;
  const auto mean = static_cast<uint32_t>(reference::divide_up(rows, model.experts));
  const auto tile_size = static_cast<int32_t>(std::clamp(std::bit_ceil(mean), 8U, 128U));
  const int64_t tiles =
      std::min(std::min(rows, model.experts) * reference::divide_up(tokens, tile_size),
               reference::divide_up(rows + model.experts * (tile_size - 1), tile_size));
  const Product plain{.inputs = inputs,
                      .n = 2 * model.intermediate,
                      .k = model.hidden,
                      .batches = Batches::device,
                      .rows = std::vector<int32_t>(model.experts),
                      .tile_size = tile_size,
                      .spare_tiles = static_cast<int32_t>(tiles)};
  Product fused = plain;
  fused.routed_tokens = tokens;
  fused.epilogue.swiglu = TILECAST_GATE_HALVES_GATE_FIRST;
  if (inputs.weights.has_blocks()) fused.output = groups_of_128;
  Product second = plain;
  second.n = model.hidden;
  second.k = model.intermediate;
  return {plain, fused, second};
}

/// As the benchmark has it.
Product gpt_oss_fc1(int32_t tokens) {
  Product product = layer_of(gpt_oss, tokens, bf16_by_mxfp4)[1];
  product.epilogue = {
      .bias = bf16, .swiglu = TILECAST_GATE_INTERLEAVED_GATE_FIRST, .scalars = Scalars::gpt_oss};
  return product;
}

void expect_clean_kernels(const std::vector<Product>& products) {
  std::set<std::string> specs;
  for (Product product : products) {
    product.variant.loop = TILECAST_MAIN_LOOP_HOPPER;
    specs.insert(spec_for(product, "sm_90a"));
  }
  for (const std::string& spec : specs) {
    SCOPED_TRACE(spec);
    const auto [ptx, log] = compile_for("sm_90a", spec);
    EXPECT_TRUE(ptx.find("wgmma.mma_async") != std::string::npos);
    EXPECT_THAT(log, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"));
    EXPECT_THAT(log, Not(testing::ContainsRegex("[1-9][0-9]* bytes (stack|spill)")));
    // These report serialized wgmma, an ignored setmaxnreg, and waits that ptxas has added.
    EXPECT_THAT(log, Not(testing::ContainsRegex("Performance Loss|setmaxnreg|is injected")));
  }
}

class GemmHopperKernels : public testing::Test {
 protected:
  void SetUp() override {
    TILECAST_SKIP_WITHOUT_NVRTC();
    if (!has_hopper_loop()) GTEST_SKIP() << "needs a Hopper GPU or the emulator to plan for";
  }

  static void expect_clean_layers(const Inputs& inputs) {
    std::vector<Product> products;
    for (const Model& model : {large, small}) {
      for (const int32_t tokens : {4, 64, 4096}) {
        std::ranges::copy(layer_of(model, tokens, inputs), std::back_inserter(products));
      }
    }
    expect_clean_kernels(products);
  }
};

TEST_F(GemmHopperKernels, OfDenseProductsNeitherSpillNorSerialize) {
  expect_clean_kernels({{.inputs = deepseek, .n = 7168, .k = 16384, .rows = {4096}},
                        {.inputs = deepseek, .n = 4096, .k = 7168, .rows = {4096}},
                        {.inputs = deepseek, .n = 7168, .k = 2048, .rows = {4096}},
                        {.inputs = deepseek, .n = 7168, .k = 16384, .rows = {64}},
                        {.inputs = deepseek, .n = 4096, .k = 7168, .rows = {16}},
                        {.inputs = both_bf16, .n = 4096, .k = 7168, .rows = {4096}}});
}

TEST_F(GemmHopperKernels, OfDeepSeekLayersNeitherSpillNorSerialize) {
  expect_clean_layers(deepseek);
}

TEST_F(GemmHopperKernels, OfMiddlingTilesNeitherSpillNorSerialize) {
  for (const int32_t tokens : {128, 256}) expect_clean_kernels(layer_of(large, tokens, deepseek));
}

TEST_F(GemmHopperKernels, OfBf16LayersNeitherSpillNorSerialize) { expect_clean_layers(both_bf16); }

TEST_F(GemmHopperKernels, OfFourBitLayersNeitherSpillNorSerialize) {
  Inputs linear = bf16_by_mxfp4;
  linear.weights.layout = TILECAST_SCALES_ROW_MAJOR;
  std::vector<Product> products;
  for (const int32_t tokens : {4, 16, 64, 4096}) {
    for (const Model& model : {large, small, gpt_oss}) {
      for (const Inputs& inputs : {bf16_by_mxfp4, bf16_by_nvfp4}) {
        const std::vector<Product> layer = layer_of(model, tokens, inputs);
        products.insert(products.end(), {layer[0], layer[2]});
      }
    }
    products.insert(products.end(), {layer_of(gpt_oss, tokens, linear)[0], gpt_oss_fc1(tokens)});
  }
  expect_clean_kernels(products);
}

// The fused product has the longest source, which the library might treat differently.
TEST_F(GemmHopperKernels, AreCompiledHereAsInTheLibrary) {
  const std::string spec = spec_for(layer_of(large, 4096, deepseek)[1], "sm_90a");
  const auto code = [](const std::string& ptx) {
    const size_t start = ptx.find(".entry");
    return ptx.substr(start, ptx.rfind('}') - start);
  };
  EXPECT_TRUE(code(compile_for("sm_90a", spec).ptx) == code(emit(spec, TILECAST_STAGE_PTX)))
      << spec;
}

using GemmPortableKernels = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(, GemmPortableKernels, testing::Values("sm_89", "sm_100", "sm_120"),
                         [](const auto& target) { return target.param; });

TEST_P(GemmPortableKernels, Compile) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  Product nvfp4_fc1 = layer_of(small, 64, both_nvfp4)[1];
  nvfp4_fc1.output = {.recipe = TILECAST_RECIPE_NVFP4, .dtype = e2m1, .global_amax = 1};
  for (Product product :
       {layer_of(small, 64, deepseek)[1], Product{.rows = {64}}, gpt_oss_fc1(64), nvfp4_fc1}) {
    product.variant.loop = TILECAST_MAIN_LOOP_PORTABLE;
    const std::string spec = spec_for(product, GetParam());
    EXPECT_THAT(emit(spec, TILECAST_STAGE_CUBIN), StartsWith("\177ELF")) << spec;
  }
}

TEST(GemmKernels, OfRepackedWeightsCompileForAda) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  Product product = layer_of(small, 64, {fp8_groups, integer_weights(uint4, 32, fp16)})[1];
  product.variant.loop = TILECAST_MAIN_LOOP_PORTABLE;
  for (const std::string& spec :
       {spec_for(product, "sm_89"), std::string("repack in=e4m3 expanded=int4 target=sm_89")}) {
    EXPECT_THAT(emit(spec, TILECAST_STAGE_CUBIN), StartsWith("\177ELF")) << spec;
  }
}

TEST(GemmKernels, OfThePortableLoopDoNotSpillOnAda) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  for (Product product : layer_of(large, 4096, deepseek)) {
    product.variant.loop = TILECAST_MAIN_LOOP_PORTABLE;
    const std::string spec = spec_for(product, "sm_89");
    EXPECT_THAT(compile_for("sm_89", spec).log, HasSubstr(" 0 bytes spill stores")) << spec;
  }
}

using GemmAmpereKernels = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(, GemmAmpereKernels, testing::Values("sm_80", "sm_86"),
                         [](const auto& target) { return target.param; });

TEST_P(GemmAmpereKernels, OfEveryKindCompile) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  const std::string tile = " loop=portable tokens=64 channels=64 stages=2 m-side=";
  for (const std::string& spec : std::initializer_list<std::string>{
           "gemm in=bf16 out=e4m3 recipe=tensor activation=gelu" + tile + "tokens",
           "gemm in=fp16 batches=k transposed-in=yes transposed-by=yes" + tile + "tokens",
           "gemm in=bf16 expanded=nvfp4 out=e2m1 recipe=nvfp4" + tile + "channels",
           "gemm in=bf16 expanded=mxfp8 batches=host" + tile + "channels",
           "gemm in=fp16 expanded=128x128 repacked=yes" + tile + "channels",
           "gemm in=fp16 expanded=int4 repacked=yes" + tile + "channels",
           "repack in=bf16 expanded=nvfp4", "route experts=256", "combine width=7168 top-k=8"}) {
    EXPECT_THAT(emit(spec + " target=" + GetParam(), TILECAST_STAGE_CUBIN), StartsWith("\177ELF"))
        << spec;
  }
}

TEST_P(GemmAmpereKernels, OfFp8ActivationsAreRefused) {
  EXPECT_THAT([] { emit("gemm in=e4m3 target=" + GetParam(), TILECAST_STAGE_SPEC); },
              testing::ThrowsMessage<Error>(HasSubstr("FP8 activations needs sm_89")));
}

TEST(GemmKernels, OfAFourBitLayerDoNotSpillOnAmpere) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  for (const char* tile : {"tokens=8 channels=128 stages=3", "tokens=32 channels=256 stages=3",
                           "tokens=128 channels=256 stages=3"}) {
    const std::string spec = fmt::format(
        "gemm in=bf16 expanded=mxfp4 repacked=yes batches=device routed=yes swiglu=yes "
        "loop=portable m-side=channels {} target=sm_80",
        tile);
    EXPECT_THAT(compile_for("sm_80", spec).log, HasSubstr(" 0 bytes spill stores")) << spec;
  }
}

TEST(GemmKernels, AHandfulServeEveryTokenCount) {
  for (const Inputs& inputs : {deepseek, both_bf16}) {
    for (const auto& [n, k] : {std::pair{7168, 2048}, {4096, 7168}, {576, 7168}}) {
      Call call({.inputs = inputs, .n = n, .k = k});
      std::set<std::string> specs;
      for (int64_t m = 1; m <= 16384; m += 1 + m / 256) {
        call.activations.set_data(nullptr, inputs.activations.dtype, {m, k});
        if (inputs.activations.has_blocks()) {
          call.activations.set_planned_slot(TILECAST_SLOT_SCALE_INV, nullptr);
        }
        call.output.set_data(nullptr, bf16, {m, n});
        specs.insert(call.spec());
      }
      // Narrow weights split along k, less and less as the rows grow.
      EXPECT_LE(specs.size(), n < 1024 ? 16U : 8U)
          << fmt::format("n={} k={}\n{}", n, k, fmt::join(specs, "\n"));
    }
  }
}

}  // namespace
}  // namespace tilecast::test::products
