// A wrong call gets a message that names the argument, and changes nothing.
#include "tests/support/edits.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

constexpr Tensor QuantizeJob::* quantized = &QuantizeJob::output;
constexpr Tensor QuantizeJob::* noop_flag = &QuantizeJob::noop_flag;

/// Ways to spoil any slot whose elements are wider than a byte.
const std::vector<std::pair<const char*, BufferEdit>> spoilers{
    {"odd address", [](Buffer& buffer) { buffer.data = static_cast<char*>(buffer.data) + 1; }},
    {"integer dtype", [](Buffer& buffer) { buffer.dtype = TILECAST_DTYPE_INT16; }},
    {"more rows", [](Buffer& buffer) { ++buffer.shape[0]; }},
    {"narrower", [](Buffer& buffer) { --buffer.shape[buffer.rank - 1]; }},
};

template <typename Job>
void expect_spoiled_slot_refused(const Case& c, Tensor Job::* tensor, tilecast_slot slot,
                                 Words words) {
  for (const auto& [name, spoil] : spoilers) {
    Job job(c);
    edit_slot(job.*tensor, slot, spoil);
    EXPECT_TRUE(refuses(job, words)) << name;
  }
}

template <typename Job>
void expect_empty_slot_refused(const Case& c, Tensor Job::* tensor, tilecast_slot slot,
                               Words words) {
  Job job(c);
  (job.*tensor).clear_slot(slot);
  EXPECT_TRUE(refuses(job, words));
}

/// Has every slot that the recipe can use, so that a write before the refusal would show.
Case full_case(const Scheme& scheme) {
  return {.scheme = scheme,
          .shape = {6, usual_width},
          .amax = 1,
          .keeps_scale = scheme.current_scaling,
          .noop = 0};
}

TILECAST_SUITE_OF(Refusals, float_scaled_recipes);

TEST_P(Refusals, QuantizeWithASpoiledSlot) {
  const Case c = full_case(GetParam());
  expect_spoiled_slot_refused(c, &QuantizeJob::input, TILECAST_SLOT_DATA, {"input"});
  expect_spoiled_slot_refused(c, quantized, TILECAST_SLOT_SCALE_INV, {"output.scale_inv"});
  expect_spoiled_slot_refused(c, quantized, TILECAST_SLOT_AMAX, {"output.amax"});
  expect_spoiled_slot_refused(c, noop_flag, TILECAST_SLOT_DATA, {"noop"});
  if (per_tensor())
    expect_spoiled_slot_refused(c, quantized, TILECAST_SLOT_SCALE, {"output.scale"});
}

TEST_P(Refusals, DequantizeWithASpoiledSlot) {
  const Case c = full_case(GetParam());
  expect_spoiled_slot_refused(c, &DequantizeJob::output, TILECAST_SLOT_DATA, {"output"});
  expect_spoiled_slot_refused(c, &DequantizeJob::input, TILECAST_SLOT_SCALE_INV,
                              {"input.scale_inv"});
}

TEST_P(Refusals, AMissingSlot) {
  const Case c = full_case(GetParam());
  expect_empty_slot_refused(c, &QuantizeJob::input, TILECAST_SLOT_DATA, {"input.data"});
  expect_empty_slot_refused(c, quantized, TILECAST_SLOT_DATA, {"output.data"});
  expect_empty_slot_refused(c, quantized, TILECAST_SLOT_SCALE_INV, {"output.scale_inv"});
  expect_empty_slot_refused(c, &DequantizeJob::input, TILECAST_SLOT_DATA, {"input.data"});
  expect_empty_slot_refused(c, &DequantizeJob::input, TILECAST_SLOT_SCALE_INV, {"input.scale_inv"});
  expect_empty_slot_refused(c, &DequantizeJob::output, TILECAST_SLOT_DATA, {"output.data"});
}

TEST_P(Refusals, DtypesOnTheWrongSide) {
  const Case c = full_case(GetParam());
  const auto to = [](tilecast_dtype dtype) {
    return [=](Buffer& buffer) { buffer.dtype = dtype; };
  };
  QuantizeJob quantized_already(c);
  edit_slot(quantized_already.input, TILECAST_SLOT_DATA, to(e4m3));
  EXPECT_TRUE(refuses(quantized_already, {"input", "E4M3"}));

  QuantizeJob into_integers(c);
  edit_slot(into_integers.output, TILECAST_SLOT_DATA, to(TILECAST_DTYPE_UINT8));
  EXPECT_TRUE(refuses(into_integers, {"output", "UINT8"}));

  DequantizeJob into_fp8(c);
  edit_slot(into_fp8.output, TILECAST_SLOT_DATA, to(e5m2));
  EXPECT_TRUE(refuses(into_fp8, {"output", "E5M2"}));
}

TEST_P(Refusals, TheSameElementsInAnotherShape) {
  QuantizeJob job(full_case(GetParam()));
  job.input.set_slot(TILECAST_SLOT_DATA, job.wide.buffer({usual_width, 6}));
  EXPECT_TRUE(refuses(job, {"input", "output", "[576, 6]"}));
}

TEST_P(Refusals, OverlappingInputAndOutput) {
  const Case c = full_case(GetParam());
  for (const int64_t offset : {int64_t{0}, 6 * usual_width}) {
    const auto move_into = [&](const DeviceMatrix& wide) {
      return [&](Buffer& data) { data.data = static_cast<char*>(wide.buffer().data) + offset; };
    };
    QuantizeJob forward(c);
    edit_slot(forward.output, TILECAST_SLOT_DATA, move_into(forward.wide));
    EXPECT_TRUE(refuses(forward, {"input", "output", "overlap"}));

    DequantizeJob backward(c);
    edit_slot(backward.input, TILECAST_SLOT_DATA, move_into(backward.wide));
    EXPECT_TRUE(refuses(backward, {"input", "output", "overlap"}));
  }
}

template <typename Job>
testing::AssertionResult refuses_null(Tensor Job::* tensor, tilecast_slot slot, Words words) {
  Job job(full_case(given_scaling));
  edit_slot(job.*tensor, slot, [](Buffer& buffer) { buffer.data = nullptr; });
  return refuses(job, words);
}

TEST(Refusal, ANullAddressForElements) {
  EXPECT_TRUE(refuses_null(&QuantizeJob::input, TILECAST_SLOT_DATA, {"input.data"}));
  EXPECT_TRUE(refuses_null(quantized, TILECAST_SLOT_DATA, {"output.data"}));
  EXPECT_TRUE(refuses_null(quantized, TILECAST_SLOT_SCALE_INV, {"output.scale_inv"}));
  EXPECT_TRUE(refuses_null(noop_flag, TILECAST_SLOT_DATA, {"noop"}));
  EXPECT_TRUE(refuses_null(&DequantizeJob::input, TILECAST_SLOT_DATA, {"input.data"}));
  EXPECT_TRUE(refuses_null(&DequantizeJob::input, TILECAST_SLOT_SCALE_INV, {"input.scale_inv"}));
  EXPECT_TRUE(refuses_null(&DequantizeJob::output, TILECAST_SLOT_DATA, {"output.data"}));
}

// Such a slot is present, and ignoring it would quantize with the wrong scale or lose the amax.
TEST(Refusal, ANullAddressInAnOptionalSlot) {
  EXPECT_TRUE(refuses_null(quantized, TILECAST_SLOT_SCALE, {"output.scale"}));
  EXPECT_TRUE(refuses_null(quantized, TILECAST_SLOT_AMAX, {"output.amax"}));
}

TEST(Refusal, ScalesInAnotherLayoutAreToldTheShapeNeeded) {
  QuantizeJob job(full_case(per_group));
  job.output.set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, TILECAST_SCALES_COLUMN_MAJOR);
  EXPECT_TRUE(refuses(job, {"tilecast_quantize", "output.scale_inv", "[6, 5]", "[5, 8]"}));
}

TEST(Refusal, AnFp8MaxAboveTheDtypes) {
  for (const Scheme& scheme : {per_group, per_row}) {
    QuantizeJob job(full_case(scheme));
    job.config.set_float(TILECAST_CONFIG_FP8_MAX, 449);
    EXPECT_TRUE(refuses(job, {"fp8_max", "449", "448"}));
  }
}

TEST(Refusal, AWideOutputWithBlocksOrCurrentScaling) {
  for (Scheme scheme : {current_scaling, per_group, blocks_128x128}) {
    scheme.dtype = fp16;
    EXPECT_TRUE(refuses(QuantizeJob(full_case(scheme)), {"output", "FP16"}));
  }
}

TEST(Refusal, CurrentScalingWithoutItsSlots) {
  const Case c = full_case(current_scaling);
  QuantizeJob job(c);
  job.output.clear_slot(TILECAST_SLOT_AMAX);
  const tilecast_tensor output = job.output.handle();
  EXPECT_TRUE(refuses(job, {"output.amax"}));
  EXPECT_TRUE(refused(tilecast_compute_amax(job.input.handle(), output, nullptr, nullptr),
                      {"tilecast_compute_amax", "output.amax"}));
  EXPECT_TRUE(refused(tilecast_compute_scale(output, nullptr, nullptr), {"tensor.amax"}));
  job.output.set_slot(TILECAST_SLOT_AMAX, job.amax.buffer()).clear_slot(TILECAST_SLOT_SCALE);
  EXPECT_TRUE(refused(tilecast_compute_scale(output, nullptr, nullptr), {"tensor.scale"}));
  EXPECT_TRUE(job.untouched());
}

TEST(Refusal, ComputeScaleForBlocks) {
  Case c = full_case(blocks_1x128);
  c.keeps_scale = true;
  const QuantizeJob job(c);
  EXPECT_TRUE(refused(tilecast_compute_scale(job.output.handle(), nullptr, nullptr), {"tensor"}));
  EXPECT_TRUE(job.untouched());
}

TEST(Refusal, NullAndDestroyedHandles) {
  QuantizeJob job(full_case(per_group));
  const tilecast_tensor input = job.input.handle();
  const tilecast_tensor output = job.output.handle();
  const auto invalid = [](tilecast_status status, std::string_view argument) {
    return refused(status, {argument}, TILECAST_ERROR_INVALID_HANDLE);
  };
  const tilecast_tensor destroyed = Tensor().handle();
  for (const tilecast_tensor dead : {tilecast_tensor{}, destroyed}) {
    EXPECT_TRUE(invalid(tilecast_quantize(dead, output, nullptr, nullptr), "input"));
    EXPECT_TRUE(invalid(tilecast_quantize(input, dead, nullptr, nullptr), "output"));
    EXPECT_TRUE(invalid(tilecast_dequantize(dead, input, nullptr), "input"));
    EXPECT_TRUE(invalid(tilecast_dequantize(output, dead, nullptr), "output"));
    EXPECT_TRUE(invalid(tilecast_compute_amax(dead, output, nullptr, nullptr), "input"));
    EXPECT_TRUE(invalid(tilecast_compute_amax(input, dead, nullptr, nullptr), "output"));
    EXPECT_TRUE(invalid(tilecast_compute_scale(dead, nullptr, nullptr), "tensor"));
    EXPECT_TRUE(invalid(tilecast_tensor_zero(dead, nullptr), "tensor"));
  }
  const tilecast_config dead_config = Config().handle();
  EXPECT_TRUE(invalid(tilecast_quantize(input, output, dead_config, nullptr), "config"));
  job.noop_flag = make_tensor();
  EXPECT_TRUE(refuses(job, {"noop"}, TILECAST_ERROR_INVALID_HANDLE));
}

TEST(Refusal, TensorsOnDifferentDevices) {
  TILECAST_SKIP_WITHOUT_GPU();
  QuantizeJob job(full_case(per_group));
  const std::vector<uint8_t> host = job.values.bytes();
  job.input.set_data(host.data(), bf16, job.description.shape);
  job.input.set_attribute(TILECAST_TENSOR_DEVICE, TILECAST_DEVICE_EMULATOR);
  EXPECT_TRUE(refuses(job, {"input", "output"}));
}

TEST(Refusal, HostMemoryOnAGpu) {
  TILECAST_SKIP_WITHOUT_GPU();
  std::vector<float> host(6 * usual_width);
  for (const tilecast_slot slot :
       {TILECAST_SLOT_DATA, TILECAST_SLOT_SCALE_INV, TILECAST_SLOT_AMAX}) {
    QuantizeJob job(full_case(per_group));
    edit_slot(job.output, slot, [&](Buffer& buffer) { buffer.data = host.data(); });
    EXPECT_TRUE(refuses(job, {"output"}));
  }
}

}  // namespace
}  // namespace tilecast::test
