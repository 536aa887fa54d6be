#include "tests/gemm/call.h"

#include <memory>

#include "tests/gemm/repacked.h"

namespace tilecast::test::products {
namespace {

using reference::divide_up;

Tensor make_operand(const Format& format, tilecast_recipe blocks,
                    const std::vector<int64_t>& shape) {
  Scheme scheme{.layout = format.layout};
  if (format.scaled == Scaled::row) scheme.recipe = TILECAST_RECIPE_PER_ROW;
  if (format.scaled == Scaled::groups) scheme.recipe = TILECAST_RECIPE_PER_GROUP;
  if (format.scaled == Scaled::blocks) scheme.recipe = blocks;
  if (format.scaled == Scaled::mx) {
    scheme.recipe = format.dtype == e2m1 ? TILECAST_RECIPE_MXFP4 : TILECAST_RECIPE_MXFP8;
    if (format.dtype == e2m3) scheme.recipe = TILECAST_RECIPE_MXFP6;
  }
  if (format.scaled == Scaled::nvfp4) scheme.recipe = TILECAST_RECIPE_NVFP4;
  if (format.scaled == Scaled::integers) {
    scheme = {.recipe = TILECAST_RECIPE_INT4, .group_size = format.group};
  }
  Tensor tensor = make_tensor(scheme);
  tensor.set_data(nullptr, format.dtype, shape);
  if (scheme.is_int4())
    tensor.set_planned_slot(TILECAST_SLOT_SCALE_INV, nullptr, format.scale_dtype);
  if (format.dtype == uint4) tensor.set_planned_slot(TILECAST_SLOT_ZERO_POINT, nullptr);
  if (format.scaled != Scaled::no) tensor.set_planned_slot(TILECAST_SLOT_SCALE_INV, nullptr);
  if (format.amax != Amax::none) tensor.set_slot(TILECAST_SLOT_AMAX, {nullptr, fp32, {1}});
  return tensor;
}

}  // namespace

Tensor make_weights(const Product& product) {
  const Product& p = product;
  const Format& format = p.inputs.weights;
  if (p.batches == Batches::one) {
    return make_operand(format, TILECAST_RECIPE_BLOCK_128X128, {p.n, p.k});
  }
  Tensor tensor = make_operand(format, TILECAST_RECIPE_BLOCK_128X128, {p.batch_count(), p.n, p.k});
  if (format.scaled == Scaled::batch) {
    tensor.set_slot(TILECAST_SLOT_SCALE_INV, {nullptr, fp32, {p.batch_count()}});
  }
  if (format.amax == Amax::each_batch) {
    tensor.set_slot(TILECAST_SLOT_AMAX, {nullptr, fp32, {p.batch_count()}});
  }
  if (format.pads_each_batch) {
    const Buffer one = make_operand(format, TILECAST_RECIPE_BLOCK_128X128, {p.n, p.k})
                           .slot(TILECAST_SLOT_SCALE_INV);
    tensor.set_slot(TILECAST_SLOT_SCALE_INV,
                    {nullptr, one.dtype, {p.batch_count(), one.rows(), one.width()}});
  }
  if (format.scaled == Scaled::blocks) {
    // Each batch starts a new block, as if it had been quantized by itself.
    const int64_t blocks = tensor.slot(TILECAST_SLOT_SCALE_INV).width();
    tensor.set_slot(TILECAST_SLOT_SCALE_INV,
                    {nullptr, fp32, {p.batch_count(), divide_up(p.n, 128), blocks}});
  }
  return tensor;
}

Call::Call(const Product& description)
    : product(description),
      activations(make_operand(product.inputs.activations, TILECAST_RECIPE_BLOCK_1X128,
                               {product.source_rows(), product.k})),
      weights(make_weights(product)),
      output(make_tensor(product.output)),
      config(make_config(product.output)) {
  if (product.has_fp8_operands()) end_without_fp8_mma();
  const Scheme& scheme = product.output;
  output.set_data(nullptr, scheme.dtype, {product.output_rows(), product.width()});
  if (!reference::is_wide(scheme.dtype) && (!scheme.is_per_tensor() || product.keeps_scale_inv)) {
    output.set_planned_slot(TILECAST_SLOT_SCALE_INV, nullptr);
  }
  if (scheme.scale) output.set_planned_slot(TILECAST_SLOT_SCALE, nullptr);
  if (scheme.global_amax) output.set_slot(TILECAST_SLOT_AMAX, {nullptr, fp32, {1}});
  if (product.repacked) weights = repacked_like(weights, product.order());
  if (product.fast_accumulation) config.set_int(TILECAST_CONFIG_FAST_ACCUMULATION, 1);
  const auto transpose = [&](Tensor& operand, tilecast_config_option option) {
    const Buffer data = operand.slot(TILECAST_SLOT_DATA);
    std::vector<int64_t> shape = data.extents();
    std::swap(shape.back(), shape[shape.size() - 2]);
    operand.set_data(nullptr, data.dtype, shape);
    config.set_int(option, 1);
  };
  if (product.transposed_activations)
    transpose(activations, TILECAST_CONFIG_TRANSPOSED_ACTIVATIONS);
  if (product.transposed_weights) transpose(weights, TILECAST_CONFIG_TRANSPOSED_WEIGHTS);
  add_epilogue();
  add_batches();
  use(product.variant, product.schedule);
}

tilecast_status Call::run(tilecast_stream stream) const {
  if (product.batches == Batches::one) {
    return tilecast_gemm(activations.handle(), weights.handle(), output.handle(), config.handle(),
                         stream);
  }
  return tilecast_batched_gemm(activations.handle(), weights.handle(), output.handle(),
                               batch_rows(), config.handle(), stream);
}

std::vector<int64_t> Call::schedules() const {
  std::vector<int64_t> numbers;
  size_t count = 0;
  for (int pass = 0; pass < 2; ++pass) {
    numbers.resize(count);
    check(tilecast_gemm_schedules(activations.handle(), weights.handle(), output.handle(),
                                  batch_rows(), config.handle(), numbers.data(), numbers.size(),
                                  &count));
  }
  return numbers;
}

std::string Call::spec() const {
  char* text = nullptr;
  check(tilecast_gemm_spec(activations.handle(), weights.handle(), output.handle(), batch_rows(),
                           config.handle(), &text));
  const std::unique_ptr<char, decltype(&tilecast_bytes_free)> owner(text, tilecast_bytes_free);
  return text;
}

size_t Call::workspace_size() const {
  size_t bytes = 0;
  check(tilecast_gemm_workspace_size(activations.handle(), weights.handle(), output.handle(),
                                     batch_rows(), config.handle(), &bytes));
  return bytes;
}

void Call::use(Variant variant, int64_t schedule) {
  product.variant = variant;
  product.schedule = schedule;
  config.set_int(TILECAST_CONFIG_MAIN_LOOP, variant.loop)
      .set_int(TILECAST_CONFIG_ORIENTATION, variant.orientation)
      .set_int(TILECAST_CONFIG_GEMM_SCHEDULE, schedule);
}

tilecast_tensor Call::tensor_of(tilecast_config_option option) const {
  tilecast_tensor tensor = nullptr;
  check(tilecast_config_get_tensor(config.handle(), option, &tensor));
  return tensor;
}

void Call::add(tilecast_config_option option, tilecast_dtype dtype,
               const std::vector<int64_t>& shape) {
  config.set_tensor(option,
                    option_tensors_.emplace_back(make_tensor()).set_data(nullptr, dtype, shape));
}

void Call::add_epilogue() {
  const Epilogue& e = product.epilogue;
  const int64_t batches = product.batch_count();
  if (e.token_scales) add(TILECAST_CONFIG_TOKEN_SCALES, *e.token_scales, {product.source_rows()});
  if (e.channel_scales) add(TILECAST_CONFIG_CHANNEL_SCALES, fp32, {batches, product.n});
  if (e.bias) add(TILECAST_CONFIG_BIAS, *e.bias, {batches, product.n});
  const bool named = e.activation.kind != TILECAST_ACTIVATION_NONE;
  if (e.swiglu) {
    config.set_int(named ? TILECAST_CONFIG_GATED : TILECAST_CONFIG_SWIGLU, 1)
        .set_int(TILECAST_CONFIG_GATE_LAYOUT, *e.swiglu);
  }
  config.set_int(TILECAST_CONFIG_ACTIVATION, e.activation.kind)
      .set_float(TILECAST_CONFIG_ALPHA, static_cast<float>(e.activation.alpha))
      .set_float(TILECAST_CONFIG_LIMIT, static_cast<float>(e.activation.limit));
  if (e.scalars == Scalars::none) return;
  const int64_t count = e.scalars == Scalars::each_batch ? batches : 1;
  if (e.scalars != Scalars::gpt_oss) {
    add(TILECAST_CONFIG_RESULT_SCALE, fp32, {count});
    if (e.swiglu) add(TILECAST_CONFIG_GATE_SCALE, fp32, {count});
  }
  if (!e.swiglu) return;
  add(TILECAST_CONFIG_SWIGLU_LIMIT, fp32, {count});
  add(TILECAST_CONFIG_SWIGLU_ALPHA, fp32, {count});
  add(TILECAST_CONFIG_SWIGLU_BETA, fp32, {count});
}

void Call::add_batches() {
  constexpr tilecast_dtype int32 = TILECAST_DTYPE_INT32;
  if (product.batches == Batches::one) return;
  config.set_int(TILECAST_CONFIG_TILE_SIZE, product.tile_size);
  if (product.routed_tokens) add(TILECAST_CONFIG_ROUTE_MAP, int32, {product.output_rows()});
  if (product.batches == Batches::host) return;
  const int64_t tiles = product.output_rows() / product.tile_size;
  add(TILECAST_CONFIG_TILE_BATCHES, int32, {tiles});
  add(TILECAST_CONFIG_TILE_LIMITS, int32, {tiles});
  add(TILECAST_CONFIG_LIVE_TILES, int32, {1});
  add(TILECAST_CONFIG_PADDED_ROWS, int32, {1});
  if (product.scales_follow) config.set_int(TILECAST_CONFIG_SCALES_FOLLOW_PADDED_ROWS, 1);
}

const int32_t* Call::batch_rows() const {
  return product.batches == Batches::host ? product.rows.data() : nullptr;
}

}  // namespace tilecast::test::products
