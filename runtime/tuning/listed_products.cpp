// From the line of a product or a layer back to a call that asks for it.
#include <algorithm>
#include <set>

#include "runtime/gemm/product.h"
#include "runtime/manifest/layer_model.h"
#include "runtime/ops/checks.h"
#include "runtime/tuning/listed_calls.h"

namespace tilecast::runtime {
namespace {

using codegen::Batches;
using codegen::KernelSpec;
using codegen::Recipe;
using codegen::ScaleLayout;

tilecast_tensor vector_of(codegen::Vector format, const Shape& shape, RandomTensors& tensors) {
  if (format == codegen::Vector::none) return nullptr;
  return tensors.create(dtype_of(static_cast<codegen::Format>(static_cast<int>(format) - 1)),
                        shape);
}

tilecast_tensor activations_of(const ManifestEntry& entry, std::int64_t rows,
                               RandomTensors& tensors) {
  const bool scaled = entry.spec.gemm.block_scaled;
  tilecast_tensor handle =
      tensors.create(scaled ? Recipe::group : Recipe::tensor, ScaleLayout::column_major);
  tensors.add_slot(handle, TILECAST_SLOT_DATA, dtype_of(entry.spec.input), {rows, entry.problem.k});
  if (scaled) tensors.add_slot(handle, TILECAST_SLOT_SCALE_INV);
  return handle;
}

tilecast_tensor weights_of(const ManifestEntry& entry, RandomTensors& tensors) {
  const codegen::Gemm& gemm = entry.spec.gemm;
  const codegen::GemmProblem& problem = entry.problem;
  const bool odd_rows = problem.k / (gemm.expanded == Recipe::nvfp4 ? 16 : 32) % 4 != 0;
  tilecast_tensor handle =
      tensors.create(gemm.block_scaled ? Recipe::block_128x128 : gemm.expanded,
                     gemm.expands() && odd_rows && !gemm.odd_scales ? ScaleLayout::swizzled_128x4
                                                                    : ScaleLayout::row_major);
  Shape shape{problem.batches, problem.n, problem.k};
  if (gemm.batches == Batches::one) shape.erase(shape.begin());
  tensors.add_slot(handle, TILECAST_SLOT_DATA, dtype_of(gemm.weights), shape);
  if (gemm.expands()) tensors.add_slot(handle, TILECAST_SLOT_SCALE_INV);
  if (gemm.block_scaled) {
    tensors.add_slot(handle, TILECAST_SLOT_SCALE_INV, TILECAST_DTYPE_FP32,
                     {problem.batches, ceil_div(problem.n, scale_block_size),
                      ceil_div(problem.k, scale_block_size)});
  }
  return handle;
}

tilecast_tensor output_of(const ManifestEntry& entry, std::int64_t rows, RandomTensors& tensors) {
  const KernelSpec& spec = entry.spec;
  tilecast_tensor handle = tensors.create(spec.recipe, spec.scales);
  tensors.add_slot(handle, TILECAST_SLOT_DATA, dtype_of(spec.output),
                   {rows, entry.problem.n / (spec.gemm.swiglu ? 2 : 1)}, spec.align % 16);
  if (spec.recipe != Recipe::tensor || spec.gemm.scale_inv) {
    tensors.add_slot(handle, TILECAST_SLOT_SCALE_INV);
  }
  if (spec.scale == codegen::ScaleSource::given) tensors.add_slot(handle, TILECAST_SLOT_SCALE);
  if (spec.amax) tensors.add_slot(handle, TILECAST_SLOT_AMAX);
  return handle;
}

Config config_of(const ManifestEntry& entry, std::int64_t rows, RandomTensors& tensors) {
  const KernelSpec& spec = entry.spec;
  const codegen::Gemm& gemm = spec.gemm;
  const Shape channels{entry.problem.batches, entry.problem.n};
  Config config;
  config.power_of_two_scales = spec.power_of_two;
  config.mx_floor_scales = spec.mx_floor;
  config.nvfp4_reciprocal_order = spec.nvfp4_reciprocal;
  config.nvfp4_prescaled = !spec.amax;
  config.token_scales = vector_of(gemm.token_scales, {rows}, tensors);
  if (gemm.channel_scales) config.channel_scales = tensors.create(TILECAST_DTYPE_FP32, channels);
  config.bias = vector_of(gemm.bias, channels, tensors);
  config.swiglu = gemm.swiglu;
  if (!gemm.interleaved) config.gate_layout = TILECAST_GATE_HALVES_UP_FIRST;
  if (gemm.scalars) config.result_scale = tensors.create(TILECAST_DTYPE_FP32, {1});
  config.main_loop = static_cast<std::int64_t>(gemm.schedule.loop);
  config.orientation = static_cast<std::int64_t>(gemm.schedule.orientation);
  return config;
}

/// Shares full tiles evenly among the batches. Returns each one's rows.
std::vector<std::int32_t> describe_batches(const ManifestEntry& entry, std::int64_t rows,
                                           Config& config, RandomTensors& tensors) {
  const std::int64_t size = config.tile_size = entry.problem.tile_size;
  const std::int64_t tiles = rows / size;
  const auto table = [&](const std::vector<std::int64_t>& entries) {
    return tensors.create_integers(TILECAST_DTYPE_INT32, {std::ssize(entries)}, entries);
  };
  std::vector<std::int32_t> batch_rows(entry.problem.batches);
  std::vector<std::int64_t> batches;
  std::vector<std::int64_t> limits;
  for (std::int64_t tile = 0; tile < tiles; ++tile) {
    batches.push_back(tile * entry.problem.batches / tiles);
    limits.push_back((tile + 1) * size);
    batch_rows[batches.back()] += static_cast<std::int32_t>(size);
  }
  config.tile_batches = table(batches);
  config.tile_limits = table(limits);
  config.live_tiles = table({tiles});
  config.padded_rows = table({rows});
  if (entry.spec.gemm.routed) {
    std::vector<std::int64_t> map(rows);
    for (std::int64_t& row : map) row = static_cast<std::int64_t>(tensors.generator()() % rows);
    config.route_map = table(map);
  }
  return batch_rows;
}

/// Each token chooses evenly among the experts of all ranks, but the first chooses one of ours.
tilecast_tensor expert_ids_of(const LayerShape& shape, const Slot& model, RandomTensors& tensors) {
  const std::int64_t experts = std::max({shape.all_experts, shape.experts, shape.top_k});
  std::vector<std::int64_t> ids;
  for (std::int64_t token = 0; token < model.rows; ++token) {
    std::set<std::int64_t> chosen;
    if (token == 0) chosen.insert(0);
    while (std::ssize(chosen) < shape.top_k) {
      chosen.insert(static_cast<std::int64_t>(tensors.generator()() % experts));
    }
    ids.insert(ids.end(), chosen.begin(), chosen.end());
  }
  return tensors.create_integers(model.dtype, model.shape, ids);
}

}  // namespace

void call_product(const ManifestEntry& entry, std::int64_t rows, RandomTensors& tensors) {
  const Batches batches = entry.spec.gemm.batches;
  rows = ceil_div(rows, entry.problem.tile_size) * entry.problem.tile_size;
  // These fail first if the sizes are too large for the device.
  const NamedTensor weights(weights_of(entry, tensors), "weights");
  const NamedTensor activations(activations_of(entry, rows, tensors), "activations");
  const NamedTensor output(output_of(entry, rows, tensors), "output");
  Config config = config_of(entry, rows, tensors);
  std::vector<std::int32_t> batch_rows;
  if (batches != Batches::one) batch_rows = describe_batches(entry, rows, config, tensors);
  Product product({activations, weights, output,
                   batches == Batches::host ? batch_rows.data() : nullptr, config},
                  batches != Batches::one);
  launch(product, nullptr);
}

void call_layer(const ManifestEntry& entry, std::int64_t tokens, RandomTensors& tensors) {
  const LayerShape& shape = entry.layer.value();
  LayerModel model(shape);
  const LayerRequest described = model.request(tokens);
  Config config = described.config;
  for (tilecast_tensor* option :
       {&config.bias, &config.fc2_bias, &config.channel_scales, &config.swiglu_alpha,
        &config.fc1_calibration, &config.fc2_calibration}) {
    if (*option != nullptr) *option = tensors.create_like(find_tensor(*option, "option"));
  }
  const auto like = [&](NamedTensor tensor) {
    return NamedTensor(tensors.create_like(*tensor.tensor), tensor.name);
  };
  const auto data_like = [&](NamedSlot slot) {
    return data_of(tensors.create_like(slot.tensor()), slot.tensor_name);
  };
  run_layer({like(described.input),
             data_of(expert_ids_of(shape, *described.expert_ids.slot, tensors), "expert_ids"),
             data_like(described.routing_weights), like(described.fc1_weights),
             like(described.fc2_weights), data_like(described.output), config},
            nullptr);
}

}  // namespace tilecast::runtime
