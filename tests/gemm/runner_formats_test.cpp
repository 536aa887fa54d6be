// BatchedGemmRunner with MX and NVFP4. These dequantize exactly, so a BF16 job is their reference.
#include <algorithm>

#include "tests/gemm/runner.h"
#include "tests/reference/quantize.h"
#include "tests/reference/scale_layouts.h"

namespace tilecast::test::products {
namespace {

constexpr tilecast_scale_layout linear = TILECAST_SCALES_ROW_MAJOR;
constexpr tilecast_scale_layout tiles_8x4 = TILECAST_SCALES_SWIZZLED_8X4;
constexpr tilecast_scale_layout tiles_128x4 = TILECAST_SCALES_SWIZZLED_128X4;

Scheme scheme_of(Dtype dtype, tilecast_scale_layout layout) {
  if (dtype == Dtype::MxE4m3) return {TILECAST_RECIPE_MXFP8, e4m3, layout};
  return {dtype == Dtype::MxE2m1 ? TILECAST_RECIPE_MXFP4 : TILECAST_RECIPE_NVFP4, e2m1, layout};
}

Matrix rows_of(const Matrix& matrix, int64_t first, int64_t count) {
  const auto start = matrix.codes.begin() + first * matrix.width;
  return {matrix.dtype, count, matrix.width, {start, start + count * matrix.width}};
}

void append(Matrix& whole, const Matrix& part) {
  whole.dtype = part.dtype;
  whole.width = part.width;
  whole.rows += part.rows;
  whole.codes.insert(whole.codes.end(), part.codes.begin(), part.codes.end());
}

struct Loaded {
  DeviceMatrix data;
  DeviceMatrix scales;
};

/// Quantizes each batch of `values` by itself, and leaves in them what the codes stand for.
Loaded load_quantized(Matrix& values, int64_t batches, Dtype dtype, tilecast_scale_layout layout) {
  if (dtype == Dtype::Bfloat16) return {DeviceMatrix::input(values), DeviceMatrix::input({})};
  const Scheme scheme = scheme_of(dtype, layout);
  const int64_t rows = values.rows / batches;
  reference::Quantized all;
  Matrix rounded;
  for (int64_t batch = 0; batch < batches; ++batch) {
    const reference::Quantized one =
        reference::quantize(rows_of(values, batch * rows, rows), scheme);
    append(all.data, one.data);
    append(all.scale_inv, one.scale_inv);
    append(rounded, reference::dequantize(one, scheme, bf16));
  }
  values = rounded;
  return {DeviceMatrix::input(all.data), DeviceMatrix::input(all.scale_inv)};
}

/// For options with transposeMmaOutput. The layouts are those that the runner should assume.
struct QuantizedJob {
  QuantizedJob(const Product& product, const Options& options, tilecast_scale_layout of_a,
               tilecast_scale_layout of_b = tiles_128x4)
      : operands(product),
        a(load_quantized(operands.activations.data, 1, options.dtypeB, of_a)),
        b(load_quantized(operands.weights.data, product.batch_count(), options.dtypeA, of_b)),
        job(product, operands) {
    pointers.a = a.data.buffer().data;
    pointers.sf_a = a.scales.buffer().data;
    pointers.b = b.data.buffer().data;
    pointers.sf_b = b.scales.buffer().data;
  }

  Operands operands;
  Loaded a;
  Loaded b;
  Job job;
  Pointers pointers{job};
};

TEST(RunnerFormats, RunsEachPairInTheBlockScaledForm) {
  // Two batches of 80 have as many rows of scales as one matrix of 160, but in other places.
  const Product product{.k = 288, .batches = Batches::host, .rows = {11, 3}};
  for (const auto& [weights, activations] : {std::pair{Dtype::MxE4m3, Dtype::MxE4m3},
                                             {Dtype::E2m1, Dtype::E2m1},
                                             {Dtype::E2m1, Dtype::Bfloat16},
                                             {Dtype::MxE2m1, Dtype::MxE4m3},
                                             {Dtype::MxE2m1, Dtype::Bfloat16}}) {
    const Options options = options_for({.dtypeA = weights,
                                         .dtypeB = activations,
                                         .staticBatch = true,
                                         .transposeMmaOutput = true});
    const QuantizedJob loaded(product, options, tiles_8x4);
    const Pointers& p = loaded.pointers;
    BatchedGemmRunner(options).run(0, p.n, p.k, product.rows, p.a, p.sf_a, p.b, p.sf_b, p.c,
                                   nullptr, nullptr, nullptr, device(), -1);
    EXPECT_TRUE(loaded.job.matches_reference())
        << static_cast<int>(weights) << " by " << static_cast<int>(activations);
  }
}

TEST(RunnerFormats, TakesOtherLayoutsForLargeTilesOrOnRequest) {
  const Product product{.k = 288, .batches = Batches::device, .rows = {130, 3}, .tile_size = 128};
  Options options = options_for(
      {.dtypeA = Dtype::E2m1, .dtypeB = Dtype::E2m1, .transposeMmaOutput = true, .tileSize = 128});
  const QuantizedJob usual(product, options, tiles_128x4);
  usual.pointers.run_general(BatchedGemmRunner(options));
  EXPECT_TRUE(usual.job.matches_reference());

  options.layoutSfA = options.layoutSfB = linear;
  const QuantizedJob unswizzled(product, options, linear, linear);
  unswizzled.pointers.run_general(BatchedGemmRunner(options));
  EXPECT_TRUE(unswizzled.job.matches_reference());
}

TEST(RunnerFormats, GathersThroughTheCallersWorkspace) {
  const Product product{
      .k = 288, .batches = Batches::device, .rows = {10, 0, 3}, .routed_tokens = 7};
  const Options options = options_for({.dtypeA = Dtype::MxE2m1,
                                       .dtypeB = Dtype::MxE4m3,
                                       .routeAct = true,
                                       .transposeMmaOutput = true});
  const BatchedGemmRunner runner(options);
  QuantizedJob loaded(product, options, linear);
  Pointers& p = loaded.pointers;
  const auto bytes = static_cast<int64_t>(
      runner.getWorkspaceSizeInBytes(0, p.n, p.k, {}, p.tokens, p.batches, p.tiles, -1));
  EXPECT_EQ(bytes, reference::round_up(7 * product.k * 2, 128) + 128);
  const DeviceMatrix workspace =
      DeviceMatrix::output(TILECAST_DTYPE_UINT8, 1, bytes, {.offset = 1});
  p.workspace = workspace.buffer().data;
  p.run_general(runner);
  EXPECT_TRUE(loaded.job.matches_reference());
  EXPECT_FALSE(workspace.untouched());
  EXPECT_TRUE(workspace.holds(workspace.read()));
}

TEST(RunnerFormats, RequantizesInTheSwiGluFormAsTheQuantizerWould) {
  for (const auto& [dtype, tile_size, layout] :
       {std::tuple{Dtype::MxE4m3, 8, tiles_8x4}, {Dtype::E2m1, 128, tiles_128x4}}) {
    // With exact sums, the kernels of the two outputs compute the same numbers.
    const Product product{.n = 192,
                          .k = 288,
                          .batches = Batches::host,
                          .rows = {9, 3},
                          .tile_size = tile_size,
                          .epilogue = {.bias = fp32, .swiglu = TILECAST_GATE_INTERLEAVED_UP_FIRST},
                          .output = {.dtype = fp32},
                          .exact = true};
    Options options = options_for({.dtypeA = dtype,
                                   .dtypeB = dtype,
                                   .dtypeC = Dtype::Fp32,
                                   .fusedAct = true,
                                   .staticBatch = true,
                                   .transposeMmaOutput = true,
                                   .tileSize = tile_size});
    const QuantizedJob loaded(product, options, layout);
    const Pointers& p = loaded.pointers;
    const auto run = [&](void* c, void* sf_c) {
      BatchedGemmRunner(options).run(0, p.n, p.k, product.rows, p.a, p.sf_a, p.b, p.sf_b, p.bias,
                                     nullptr, nullptr, nullptr, c, sf_c, nullptr, nullptr, device(),
                                     -1);
    };
    run(p.c, nullptr);
    ASSERT_TRUE(loaded.job.matches_reference());

    const Scheme scheme = scheme_of(dtype, layout);
    const reference::Quantized expected =
        reference::quantize(loaded.job.read_output().data, scheme);
    const auto blank = [](const Matrix& m) {
      return DeviceMatrix::output(m.dtype, m.rows, m.width);
    };
    const Loaded output{blank(expected.data), blank(expected.scale_inv)};
    options.dtypeC = dtype;
    run(output.data.buffer().data, output.scales.buffer().data);
    const Matrix found =
        reference::dequantize({output.data.read(), output.scales.read()}, scheme, fp32);
    const Matrix wanted = reference::dequantize(expected, scheme, fp32);
    for (const auto& [first, count] :
         {std::pair<int64_t, int64_t>{0, 9}, {reference::round_up(9, tile_size), 3}}) {
      EXPECT_TRUE(same_codes(rows_of(found, first, count), rows_of(wanted, first, count)));
    }
  }
}

TEST(RunnerFormats, IgnoresAnOrientationThatTheTypesRuleOut) {
  for (const Options& options :
       {Options{.dtypeB = Dtype::MxE2m1, .staticBatch = true},
        {.dtypeC = Dtype::E2m1, .staticBatch = true, .transposeMmaOutput = true}}) {
    const BatchedGemmRunner runner(options_for(options));
    const std::vector<int64_t> passing = runner.getPassingConfigIndices();
    for (const int32_t index : runner.getValidConfigIndices(0, 5760, 2880, {5}, 0, 1, 0)) {
      EXPECT_TRUE(std::ranges::binary_search(passing, index)) << index;
      EXPECT_EQ(runner.getWorkspaceSizeInBytes(0, 5760, 2880, {5}, 0, 1, 0, index), 0);
    }
  }
}

}  // namespace
}  // namespace tilecast::test::products
