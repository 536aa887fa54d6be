// tilecast_repack(), there and back.
#include <algorithm>

#include "tests/gemm/repacked.h"
#include "tests/gemm/sample.h"
#include "tests/support/edits.h"

namespace tilecast::test::products::repacking {
namespace {

constexpr auto for_16_bits = TILECAST_ORDER_FOR_16_BITS;
constexpr auto for_fp8 = TILECAST_ORDER_FOR_FP8;
constexpr std::array stored_slots{TILECAST_SLOT_DATA, TILECAST_SLOT_SCALE_INV,
                                  TILECAST_SLOT_ZERO_POINT};

Product three_experts(const Format& weights, int64_t k = 288) {
  return {
      .inputs = {{bf16}, weights}, .n = 144, .k = k, .batches = Batches::host, .rows = {1, 1, 1}};
}

uint32_t all_ones(tilecast_dtype dtype) {
  return ~0U >> (32 - 8 * reference::element_bytes(dtype));
}

/// Any codes and scales, but that all ones is left to mark the scales' padding.
LoadedCall with_any_bits(const Product& product) {
  Operands operands(product);
  Random random(product.k);
  Matrix& scales = operands.weights.scales;
  randomize(operands.weights.data, random);
  randomize(scales, random);
  std::ranges::replace(scales.codes, all_ones(scales.dtype), 0U);
  return {product, operands};
}

Matrix read_slot(const Tensor& tensor, tilecast_slot slot) {
  const Buffer buffer = tensor.slot(slot);
  std::vector<uint8_t> bytes(buffer.bytes());
  check(tilecast_memory_copy(device(), bytes.data(), buffer.data, bytes.size(), nullptr));
  return Matrix::from_bytes(buffer.dtype, buffer.rows(), buffer.width(), bytes);
}

/// A tensor with the shapes of another, all 0xFF between guard bytes.
struct Blank {
  explicit Blank(const Tensor& model, Placement placement = {}) {
    for (const auto attribute : {TILECAST_TENSOR_RECIPE, TILECAST_TENSOR_GROUP_SIZE,
                                 TILECAST_TENSOR_SCALE_LAYOUT, TILECAST_TENSOR_WEIGHT_ORDER}) {
      tensor.set_attribute(attribute, model.attribute(attribute));
    }
    for (const tilecast_slot slot : stored_slots) {
      const Buffer shape = model.slot(slot);
      if (shape.width() == 0) continue;
      memory.push_back(DeviceMatrix::output(shape.dtype, shape.rows(), shape.width(),
                                            slot == TILECAST_SLOT_DATA ? placement : Placement{}));
      tensor.set_slot(slot, memory.back().buffer(shape.extents()));
    }
  }

  Tensor tensor = make_tensor();
  std::vector<DeviceMatrix> memory;
};

void expect_round_trip(const Product& product, tilecast_weight_order order) {
  SCOPED_TRACE(testing::Message() << product << " order=" << order);
  const LoadedCall call = with_any_bits(product);
  const Blank repacked(repacked_like(call.weights, order));
  const Blank restored(call.weights, {32, 16});
  repack(call.weights, repacked.tensor);
  repack(repacked.tensor, restored.tensor);
  for (size_t i = 0; i < restored.memory.size(); ++i) {
    Matrix expected = read_slot(call.weights, stored_slots.at(i));
    if (stored_slots.at(i) == TILECAST_SLOT_SCALE_INV) {
      std::ranges::replace(expected.codes, all_ones(expected.dtype), 0U);
    }
    EXPECT_TRUE(restored.memory[i].holds(expected)) << "slot " << i;
    EXPECT_TRUE(restored.memory[i].read().codes == expected.codes) << "NaNs keep their bits";
  }

  // The bytes are the same in memory that held something else.
  Tensor again = repacked_like(call.weights, order);
  const auto [codes, scales] = fill_repacked(again, call.weights);
  EXPECT_TRUE(repacked.memory[0].holds(codes.read()));
  EXPECT_TRUE(repacked.memory[1].holds(scales.read()));
}

void expect_round_trips(Format weights, tilecast_weight_order order) {
  std::vector layouts{TILECAST_SCALES_ROW_MAJOR};
  if (weights.is_micro()) layouts.insert(layouts.end(), {padded, swizzled_8x4, swizzled_128x4});
  if (weights.scaled == Scaled::row || weights.has_blocks()) {
    layouts.insert(layouts.end(), {padded, TILECAST_SCALES_COLUMN_MAJOR});
  }
  for (const tilecast_scale_layout each : layouts) {
    weights.layout = each;
    // The last has more blocks in a row than a warp has lanes.
    for (const int64_t k : {160, 256, 4256}) {
      weights.pads_each_batch = weights.is_micro() && k == 256;
      Product product = three_experts(weights, k);
      if (k == 4256 || (weights.has_blocks() && each == TILECAST_SCALES_COLUMN_MAJOR)) {
        product = {.inputs = product.inputs, .n = k == 4256 ? 16 : 144, .k = k, .rows = {1}};
      }
      expect_round_trip(product, order);
    }
  }
}

TEST(Repack, LosesNothingInAnyScaleLayout) {
  expect_round_trips(mxfp4_weights, for_fp8);
  expect_round_trips(nvfp4_weights, for_16_bits);
  expect_round_trips(mxfp8_weights, for_fp8);
  expect_round_trips(integer_weights(int4, 128), for_16_bits);
  expect_round_trips(integer_weights(int4, whole_row), for_16_bits);
  expect_round_trips(integer_weights(uint4, 32, fp16), for_fp8);
  for (const Scaled scaled : {Scaled::batch, Scaled::row, Scaled::blocks}) {
    expect_round_trips({e4m3, scaled}, for_16_bits);
  }
}

using RepackEveryFormat = testing::TestWithParam<NamedFormat>;
INSTANTIATE_TEST_SUITE_P(, RepackEveryFormat, testing::ValuesIn(repackable_formats()), by_name);

TEST_P(RepackEveryFormat, LosesNothingInEitherOrder) {
  if (!has_time_for_more_kernels()) GTEST_SKIP() << "needs a GPU";
  expect_round_trips(GetParam().format, for_16_bits);
  if (GetParam().format.has_row_blocks()) expect_round_trips(GetParam().format, for_fp8);
}

TEST(Repack, GivesEachExpertWhatItWouldGetAlone) {
  const LoadedCall all = with_any_bits(three_experts(integer_weights(uint4, 32, fp16)));
  Tensor together = repacked_like(all.weights, for_fp8);
  const auto memory = fill_repacked(together, all.weights);

  Tensor last = make_tensor(TILECAST_RECIPE_INT4);
  last.set_attribute(TILECAST_TENSOR_GROUP_SIZE, 32);
  for (const tilecast_slot slot : stored_slots) {
    const Buffer whole = all.weights.slot(slot);
    last.set_slot(slot, {static_cast<char*>(whole.data) + whole.bytes() / 3 * 2,
                         whole.dtype,
                         {all.product.n, whole.width()}});
  }
  Tensor alone = repacked_like(last, for_fp8);
  const auto own = fill_repacked(alone, last);
  for (size_t i = 0; i < own.size(); ++i) {
    const std::vector<uint32_t> part = own.at(i).read().codes;
    const std::vector<uint32_t> whole = memory.at(i).read().codes;
    ASSERT_EQ(3 * part.size(), whole.size());
    EXPECT_TRUE(std::equal(part.rbegin(), part.rend(), whole.rbegin()));
  }
}

TEST(Repack, RestoresASharedOrAbsentScaleForEachExpert) {
  for (const Scaled scaled : {Scaled::tensor, Scaled::no}) {
    const Product product = three_experts({e4m3, scaled});
    const LoadedCall call(product, Operands(product));
    Tensor repacked = repacked_like(call.weights, for_16_bits);
    const auto memory = fill_repacked(repacked, call.weights);
    Blank restored(call.weights);
    EXPECT_TRUE(refused(tilecast_repack(repacked.handle(), restored.tensor.handle(), nullptr),
                        {"output.scale_inv", "must be FP32 [3]"}));
    EXPECT_TRUE(restored.memory[0].untouched());

    const auto scales = DeviceMatrix::output(fp32, 1, 3);
    repack(repacked, restored.tensor.set_slot(TILECAST_SLOT_SCALE_INV, scales.buffer({3})));
    const Matrix scale = scaled == Scaled::no ? Matrix::scalar(1) : call.operands.weights.scales;
    EXPECT_TRUE(scales.holds({fp32, 1, 3, std::vector(3, scale.codes[0])}));
  }
}

/// A sound pair of tensors, for a test to spoil.
struct Pair {
  explicit Pair(const Format& weights, tilecast_weight_order order = for_16_bits)
      : standard(Call(three_experts(weights)).weights),
        repacked(repacked_like(standard.tensor, order)) {}

  /// In both directions.
  testing::AssertionResult is_refused(
      Words words, tilecast_status status = TILECAST_ERROR_INVALID_ARGUMENT) const {
    tilecast_tensor one = standard.tensor.handle();
    tilecast_tensor other = repacked.tensor.handle();
    if (auto result = refused(tilecast_repack(one, other, nullptr), words, status); !result) {
      return result;
    }
    return refused(tilecast_repack(other, one, nullptr), words, status) << " when restoring";
  }

  Blank standard;
  Blank repacked;
};

TEST(RepackRefusals, TensorsThatDiffer) {
  const auto with = [](const Format& weights, tilecast_tensor_attribute attribute, int64_t value) {
    Pair pair(weights);
    pair.repacked.tensor.set_attribute(attribute, value);
    return pair;
  };
  EXPECT_TRUE(with(mxfp4_weights, TILECAST_TENSOR_WEIGHT_ORDER, TILECAST_ORDER_STANDARD)
                  .is_refused({"tilecast_repack:", "exactly one"}));
  EXPECT_TRUE(with(mxfp4_weights, TILECAST_TENSOR_RECIPE, TILECAST_RECIPE_NVFP4)
                  .is_refused({"NVFP4 recipe", "MXFP4 recipe"}));
  EXPECT_TRUE(with(integer_weights(int4, 64), TILECAST_TENSOR_GROUP_SIZE, 32)
                  .is_refused({"group_size", "32", "64"}));
  EXPECT_TRUE(with(mxfp4_weights, TILECAST_TENSOR_MEMBERS, 3).is_refused({"grouped"}));
  EXPECT_TRUE(with({e4m3, Scaled::row}, TILECAST_TENSOR_WEIGHT_ORDER, for_fp8)
                  .is_refused({"per-row recipe", "no order for E4M3"}, TILECAST_ERROR_UNSUPPORTED));

  const auto edited = [](tilecast_slot slot, const BufferEdit& edit) {
    Pair pair(integer_weights(uint4, 64));
    edit_slot(pair.repacked.tensor, slot, edit);
    return pair;
  };
  EXPECT_TRUE(edited(TILECAST_SLOT_DATA, [](Buffer& data) {
                data.dtype = int4;
              }).is_refused({"INT4", "UINT4"}));
  EXPECT_TRUE(edited(TILECAST_SLOT_DATA, [](Buffer& data) {
                data.shape[0] = 2;
              }).is_refused({"[2, 144, 288]", "[3, 144, 288]"}));
  EXPECT_TRUE(edited(TILECAST_SLOT_SCALE_INV, [](Buffer& scales) {
                scales.dtype = fp16;
              }).is_refused({"scale_inv", "BF16 [3, "}));
  EXPECT_TRUE(edited(TILECAST_SLOT_SCALE_INV, [](Buffer& scales) {
                --scales.shape[1];
              }).is_refused({"scale_inv", "BF16 [3, "}));
  EXPECT_TRUE(edited(TILECAST_SLOT_DATA, [](Buffer& data) {
                data.row_stride = 320;
              }).is_refused({"row_stride 320", "dense"}));
  EXPECT_TRUE(edited(TILECAST_SLOT_ZERO_POINT, [](Buffer& points) {
                points.shape[0] = 1;
              }).is_refused({"zero_point is set", "in scale_inv"}));
}

TEST(RepackRefusals, StandardWeightsThatAreIncomplete) {
  for (const tilecast_slot slot : stored_slots) {
    Pair pair(integer_weights(uint4, 64));
    pair.standard.tensor.clear_slot(slot);
    EXPECT_TRUE(pair.is_refused({"not set"})) << slot;
  }
  Pair pair(integer_weights(uint4, 64));
  edit_slot(pair.standard.tensor, TILECAST_SLOT_ZERO_POINT, [](Buffer& b) { b.shape[1] = 4; });
  EXPECT_TRUE(pair.is_refused({"zero_point", "[432, 5]"}));
}

TEST(RepackRefusals, WeightsThatNoGemmTakes) {
  const auto query = [](tilecast_recipe which, tilecast_dtype dtype,
                        const std::vector<int64_t>& shape) {
    tilecast_buffer needed{};
    return tilecast_repacked_scales(make_tensor(which).set_data(nullptr, dtype, shape).handle(),
                                    &needed);
  };
  constexpr auto integers = TILECAST_RECIPE_INT4;
  constexpr auto unsupported = TILECAST_ERROR_UNSUPPORTED;
  EXPECT_TRUE(refused(query(TILECAST_RECIPE_PER_TENSOR, bf16, {16, 32}), {"BF16", "E4M3"}));
  EXPECT_TRUE(refused(query(TILECAST_RECIPE_PER_GROUP, e4m3, {16, 32}), {"no order"}, unsupported));
  EXPECT_TRUE(refused(query(integers, int4, {32}), {"[n, k] or [experts, n, k]"}));
  EXPECT_TRUE(refused(query(integers, int4, {2, 2, 16, 32}), {"[n, k] or [experts, n, k]"}));
  EXPECT_TRUE(refused(query(integers, int4, {24, 32}), {"n must be", "16, not 24"}));
  EXPECT_TRUE(refused(query(integers, int4, {16, 48}), {"k must be", "32, not 48"}));
  EXPECT_TRUE(refused(query(integers, int4, {16, 0}), {"k must be a positive"}));
  EXPECT_TRUE(refused(query(integers, int4, {0, 16, 32}), {"at least one"}));
  EXPECT_TRUE(refused(query(integers, int4, {128, 1 << 24, 32}), {"limit"}, unsupported));
  EXPECT_EQ(query(integers, int4, {127, 1 << 24, 32}), TILECAST_OK);
  EXPECT_TRUE(
      refused(tilecast_repacked_scales(Pair(mxfp4_weights).standard.tensor.handle(), nullptr),
              {"needed is null"}));
}

TEST(RepackRefusals, Overlaps) {
  const auto aliased = [](tilecast_slot moved, tilecast_slot onto) {
    Pair pair(integer_weights(uint4, 64));
    edit_slot(pair.repacked.tensor, moved,
              [&](Buffer& buffer) { buffer.data = pair.standard.tensor.slot(onto).data; });
    return pair;
  };
  for (const tilecast_slot slot : stored_slots) {
    EXPECT_TRUE(aliased(TILECAST_SLOT_SCALE_INV, slot).is_refused({"overlaps"})) << slot;
    EXPECT_TRUE(aliased(TILECAST_SLOT_DATA, slot).is_refused({"overlaps"})) << slot;
  }
}

}  // namespace
}  // namespace tilecast::test::products::repacking
