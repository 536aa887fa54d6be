// The GEMMs that sum over tokens: 1x128 scales on both sides, and batches along k.
#include "tests/gemm/sample.h"
#include "tests/support/refusal.h"

namespace tilecast::test::products::gradients {
namespace {

constexpr Inputs row_major_groups{{e5m2, Scaled::groups}, {e4m3, Scaled::groups}};

using GemmChannelBlocks = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(
    , GemmChannelBlocks,
    in_turn({
        {"RowMajor", {.inputs = row_major_groups}},
        {"ColumnMajor", {.inputs = both_in_groups, .n = 272, .output = {.dtype = fp32}}},
        {"Batches", {.inputs = both_in_groups, .batches = Batches::host, .rows = {9, 0, 17}}},
        {"RoutedAndGated",
         {.inputs = both_in_groups,
          .n = 288,
          .batches = Batches::device,
          .rows = {5, 11},
          .routed_tokens = 9,
          .epilogue = {.swiglu = TILECAST_GATE_INTERLEAVED_UP_FIRST}}},
    }),
    by_name);

TEST_P(GemmChannelBlocks, MatchTheReference) {
  expect_correct_in_sampled_kernels(GetParam().product, GetParam().turn);
}

TEST(GemmChannelBlocksInTheLargestTile, MatchTheReference) {
  if (!has_hopper_loop()) GTEST_SKIP() << "needs the Hopper loop";
  Job job({.inputs = both_in_groups, .n = 304, .k = 656, .rows = {200}, .exact = true});
  job.use({}, schedule_with(Call(job.product),
                            {"m-side=tokens", "tokens=128", "channels=256", "cluster=2"}));
  EXPECT_TRUE(job.runs_correctly());
}

/// A dense product whose k is the padded rows of batches with so many tiles.
class AlongK {
 public:
  static constexpr int32_t tile_size = 128;

  AlongK(const Product& product, const std::vector<int32_t>& tiles)
      : tiles_(tiles),
        tables_(make_tables({.batches = Batches::device, .rows = tiles, .tile_size = 1})),
        call(with_k(product), Operands(with_k(product))),
        output(DeviceMatrix::output(fp32, std::ssize(tiles) * m(), call.product.n)) {
    call.output.set_slot(TILECAST_SLOT_DATA,
                         output.buffer({std::ssize(tiles), m(), call.product.n}));
    call.config.set_int(TILECAST_CONFIG_GROUPED_ALONG_K, 1)
        .set_int(TILECAST_CONFIG_TILE_SIZE, tile_size);
    set_table(TILECAST_CONFIG_TILE_BATCHES, tables_.tile_batches);
    set_table(TILECAST_CONFIG_TILE_LIMITS, tables_.tile_limits);
    set_table(TILECAST_CONFIG_LIVE_TILES, {tables_.live_tiles});
    set_table(TILECAST_CONFIG_PADDED_ROWS, {tables_.live_tiles * tile_size});
  }

  /// Each batch's is the dense product of its own columns, which are exact.
  Matrix expected() const {
    Matrix all = Matrix::zeros(fp32, std::ssize(tiles_) * m(), call.product.n);
    int64_t first = 0;
    for (int64_t batch = 0; batch < std::ssize(tiles_); first += tiles_[batch++]) {
      if (tiles_[batch] == 0) continue;
      Operands own = call.operands;
      auto& codes = own.activations.data.codes;
      for (int64_t i = 0; i < std::ssize(codes); ++i) {
        const int64_t tile = i % call.product.k / tile_size;
        if (tile < first || tile >= first + tiles_[batch]) codes[i] = 0;
      }
      const Expected sums = multiply(call.product, own);
      for (int64_t i = 0; i < m() * all.width; ++i) {
        const double sum = sums.rows[i / all.width][i % all.width].value;
        all.set(batch * m() + i / all.width, i % all.width, static_cast<float>(sum) + 0.0F);
      }
    }
    return all;
  }

 private:
  int64_t m() const { return call.product.rows[0]; }

  Product with_k(Product product) const {
    product.k = std::ssize(tables_.tile_batches) * tile_size;
    product.output = {.dtype = fp32};
    product.exact = true;
    return product;
  }

  void set_table(tilecast_config_option option, const std::vector<int32_t>& entries) {
    const DeviceMatrix& memory = memory_.emplace_back(DeviceMatrix::input(
        {TILECAST_DTYPE_INT32, 1, std::ssize(entries), {entries.begin(), entries.end()}}));
    Tensor& tensor = tensors_.emplace_back(make_tensor());
    call.config.set_tensor(option, tensor.set_slot(TILECAST_SLOT_DATA, memory.buffer()));
  }

  std::vector<int32_t> tiles_;
  Tables tables_;
  std::vector<DeviceMatrix> memory_;
  std::vector<Tensor> tensors_;

 public:
  LoadedCall call;
  DeviceMatrix output;
};

using GemmAlongK = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(
    , GemmAlongK,
    in_turn({
        // Three tiles, which a cluster's two blocks do not divide.
        {"Groups", {.inputs = both_in_groups, .n = 48, .rows = {272}}},
        {"Bf16", {.n = 272, .rows = {48}}},
        {"Transposed",
         {.n = 272, .rows = {144}, .transposed_activations = true, .transposed_weights = true}},
        {"PerTensor", {.inputs = {{e5m2, Scaled::tensor}, {e4m3, Scaled::tensor}}, .rows = {16}}},
        {"DeepSeek", {.inputs = deepseek, .n = 144, .rows = {32}}},
    }),
    by_name);

TEST_P(GemmAlongK, GivesEachBatchTheSumOverItsTiles) {
  const std::vector<int32_t> tiles{0, 2, 1, 0, 0, 5, 0};
  const Matrix expected = AlongK(GetParam().product, tiles).expected();
  for (const Variant loop : main_loops()) {
    AlongK job(GetParam().product, tiles);
    job.call.use(loop);
    const std::vector<int64_t> all = job.call.schedules();
    for (size_t i = 0; i < all.size(); i += on_gpu() ? 17 : all.size()) {
      job.call.use(loop, all[i]);
      check(job.call.run());
      EXPECT_TRUE(job.call.explained(job.output.holds(expected)));
    }
  }
}

// The search for a batch's tiles takes two rounds, and each block has many of them.
TEST(GemmAlongKWithManyBatches, FindsEachBatchsTiles) {
  Random random(1);
  std::vector<int32_t> tiles(on_gpu() ? 300 : 40);
  for (int32_t& count : tiles) count = static_cast<int32_t>(random.between(0, 2));
  const AlongK job({.inputs = both_in_groups, .n = 16, .rows = {16}}, tiles);
  check(job.call.run());
  EXPECT_TRUE(job.output.holds(job.expected()));
}

TEST(GemmAlongKRefusals, NameTheirCause) {
  const auto is_refused = [](const Product& product, const auto& spoil, std::string_view cause,
                             tilecast_status status = TILECAST_ERROR_INVALID_ARGUMENT) {
    AlongK job(product, {1, 1});
    spoil(job.call);
    const testing::AssertionResult result = refused(job.call.run(), {cause}, status);
    return result ? job.output.untouched() : result;
  };
  const auto nothing = [](Call&) {};
  const auto tile_size = [](int64_t size) {
    return [size](Call& call) { call.config.set_int(TILECAST_CONFIG_TILE_SIZE, size); };
  };
  const Product plain{.rows = {16}};
  EXPECT_TRUE(is_refused({}, nothing, "multiple of 16"));
  EXPECT_TRUE(is_refused(plain, tile_size(64), "128 or 256"));
  EXPECT_TRUE(is_refused(plain, tile_size(256), "of k for each of the 4 tiles"));
  const auto flatten = [](Call& call) {
    call.output.set_data(call.output.slot(TILECAST_SLOT_DATA).data, fp32, {32, 80});
  };
  EXPECT_TRUE(is_refused(plain, flatten, "[batches, 16, 80]"));
  for (const auto& [product, cause] :
       {std::pair{Product{.inputs = fp8_per_row, .rows = {16}}, "per-row"},
        {{.inputs = bf16_by_mxfp4, .rows = {16}}, "another format"},
        {{.rows = {16}, .epilogue = {.bias = fp32}}, "config.bias"}}) {
    EXPECT_TRUE(is_refused(product, nothing, cause, TILECAST_ERROR_UNSUPPORTED));
  }
}

}  // namespace
}  // namespace tilecast::test::products::gradients
