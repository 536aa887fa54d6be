// A GEMM on its way to a launch.
#pragma once

#include <cstdint>
#include <optional>

#include "codegen/skeletons/gemm/arguments.h"
#include "codegen/spec/layer_spec.h"
#include "codegen/spec/rounding.h"
#include "runtime/ops/job.h"
#include "runtime/ops/workspace_tensors.h"
#include "runtime/tensor/config.h"

namespace tilecast::runtime {

/// What describes batches on the device. Those that are not set have a null `slot`.
struct Tables {
  NamedSlot route_map;
  NamedSlot tile_batches;
  NamedSlot tile_limits;
  NamedSlot live_tiles;
  NamedSlot padded_rows;
  /// `live_tiles` has a second entry, which counts the tiles that blocks claim. It is 0 before and
  /// after each GEMM.
  bool has_claims = false;

  [[nodiscard]] std::int64_t live_tiles_length() const { return has_claims ? 2 : 1; }
};

/// Refuses a config that lacks one of the four tables; `reason` says why they are needed.
Tables tables_of(const Config& config, const char* reason);

/// Refuses a route map that has not just an entry for each row of each tile. Its length is all that
/// shows which tile size the tables were written for.
void check_route_map(const Tables& tables, std::int64_t tile_size);

/// The arguments that all the calls of tilecast/gemm.h take.
struct GemmRequest {
  NamedTensor activations;
  NamedTensor weights;
  NamedTensor output;
  const std::int32_t* batch_rows;
  const Config& config;
  /// If not null, takes the place of the config's.
  const Tables* tables = nullptr;
};

/// So that a row's number, a tile past the end included, fits in 31 bits.
inline constexpr std::int64_t max_gemm_rows = (std::int64_t{1} << 31) - 257;

/// Of all batches, and of their scales with padding.
inline constexpr std::int64_t max_weight_rows = (std::int64_t{1} << 31) - 1;

/// The elements along each side of a block that shares a scale.
inline constexpr std::int64_t scale_block_size = 128;

using codegen::ceil_div;

/// Whether the tensor is MX or NVFP4.
inline bool has_byte_scales(NamedTensor tensor) {
  return has_byte_scales(recipe_of(tensor->recipe));
}

/// The part of a workspace that MX or NVFP4 activations take as BF16.
std::size_t dequantized_bytes(std::int64_t rows, std::int64_t k);

/// Whether the kernel decodes such weights to the format in which it takes the `activations`.
constexpr bool is_decoded(codegen::LayerWeights weights, codegen::Format activations) {
  return info(weights.recipe).decoded != 0 || (is_fp8(weights.codes) && is_plain(activations));
}

/// Whether a kernel takes them only repacked.
constexpr bool needs_repacking(codegen::LayerWeights weights, codegen::Format activations) {
  return is_decoded(weights, activations) &&
         (!has_byte_scales(weights.recipe) || activations != codegen::Format::bf16);
}

inline codegen::LayerWeights weights_format(NamedTensor weights) {
  return {recipe_of(weights->recipe), format_of(weights[TILECAST_SLOT_DATA]->dtype)};
}

/// Whether a call repacks the weights into its workspace.
inline bool repacks_first(NamedTensor weights, codegen::Format activations) {
  return weights->weight_order == codegen::WeightOrder::standard &&
         needs_repacking(weights_format(weights), activations);
}

/// Allocates nothing, and looks at no address: `call.device()` checks them all.
struct GemmCall : GemmRequest {
  /// Refuses a bad request. Leaves the target and the schedule open.
  GemmCall(const GemmRequest& request, bool batched);

  [[nodiscard]] bool empty() const { return sizes.rows == 0 || sizes.source_rows == 0; }

  /// The k that is summed.
  [[nodiscard]] std::int64_t valid_k() const {
    return config.valid_k != 0 ? config.valid_k : weights[TILECAST_SLOT_DATA]->width;
  }

  /// Binds a slot that must be a vector.
  void bind_vector(codegen::Operand operand, NamedSlot slot, tilecast_dtype dtype,
                   std::int64_t count, Access access = Access::read);
  /// Binds an FP32 for each batch, or one for all.
  void bind_per_batch(codegen::Operand operand, NamedSlot slot);

  /// What a caller must supply, at any address.
  [[nodiscard]] std::size_t workspace_size() const;

  /// Gives the kernels that run before it their memory: dequantized_bytes(), then repacked_bytes().
  void place_converted(std::uint64_t address);

  /// Counts all the batches and tiles, however many launches they take.
  codegen::GemmSizes sizes{};
  codegen::KernelSpec spec;
  Call call;
  /// What config.activation_format asks for. It lies at the start of the workspace.
  struct Quantization {
    Quantization() {}  // NOLINT(modernize-use-equals-default): optional needs it declared.
    Tensor tensor;
    Job job;
    WorkspaceTensors memory;
  };
  std::optional<Quantization> quantization;
  /// Of MX or NVFP4 activations, to run just before. `call` has its slots too.
  std::optional<Job> dequantization;
  /// Likewise of weights for which repacks_first() holds.
  std::optional<Job> repacking;
};

// The steps of the constructor, in order.
void plan_quantization(GemmCall& gemm, bool batched);
void bind_operands(GemmCall& gemm, bool batched);
void bind_output(GemmCall& gemm);
void bind_batches(GemmCall& gemm, bool batched);
void bind_operand_scales(GemmCall& gemm);
void bind_output_scales(GemmCall& gemm);
void bind_epilogue(GemmCall& gemm);
void leave_out_padding(GemmCall& gemm);
void plan_dequantization(GemmCall& gemm);
void plan_repacking(GemmCall& gemm);

/// What bind_batches() does with config.grouped_along_k.
void bind_batches_along_k(GemmCall& gemm);

// What the two steps for scales do for MX and NVFP4.
void bind_expanded_scales(GemmCall& gemm);
void bind_byte_output_scales(GemmCall& gemm);

/// `instead` is the slot that can give the output's scale.
void check_no_current_scaling(const Config& config, NamedSlot instead);

codegen::Vector vector_format(NamedSlot slot);
void describe_activation(codegen::Gemm& kernel, const Config& config);
/// Sets what follows from the width of the output.
void describe_output_width(codegen::KernelSpec& spec, std::int64_t width);

/// Whether a fed kernel can take the GEMM's operands, and do the work of its `quantizer`, if any.
bool can_feed(const Step& gemm, const Step* quantizer);
/// Has it do that.
void feed_from(Step& gemm, const Step& quantizer);

/// The device of a query, whose addresses may be null.
Device& queried_device(const GemmCall& gemm);
/// Adds the steps that convert its operands, and then its own step. A refusal calls the config's
/// schedule `schedule_option`; if that is null, the schedule is ignored.
Step& add_steps(Plan& plan, const GemmCall& gemm, const DeviceInfo& device,
                const char* schedule_option);
void launch(GemmCall& gemm, tilecast_stream stream);

}  // namespace tilecast::runtime
