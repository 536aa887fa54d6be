#include "tools/nvte_bench/jobs.h"

#include <transformer_engine/activation.h>
#include <transformer_engine/cast.h>
#include <transformer_engine/hadamard_transform.h>
#include <transformer_engine/normalization.h>
#include <transformer_engine/recipe.h>

#include <bit>
#include <map>
#include <memory>
#include <random>

namespace tilecast::bench {
namespace {

using transformer_engine::QuantizationConfigWrapper;

constexpr tilecast_dtype bf16 = TILECAST_DTYPE_BF16;
constexpr tilecast_dtype fp32 = TILECAST_DTYPE_FP32;
constexpr tilecast_dtype e4m3 = TILECAST_DTYPE_E4M3;
constexpr uint16_t signs = 0xD7E8;

const std::vector<uint16_t> eights{0, 0x4100};  // In FP32.

/// BF16 from a normal distribution.
const std::vector<uint16_t>& random_values() {
  static const std::vector<uint16_t> values = [] {
    std::mt19937 engine(1);
    std::normal_distribution<float> normal;
    std::vector<uint16_t> drawn(1 << 19);
    for (uint16_t& value : drawn) value = std::bit_cast<uint32_t>(normal(engine)) >> 16;
    return drawn;
  }();
  return values;
}

/// Adds a plain tensor, and gives its handle in the ABI.
NVTETensor add_plain(std::vector<Twin>& list, tilecast_dtype dtype,
                     const std::vector<int64_t>& shape,
                     const std::vector<uint16_t>& pattern = random_values()) {
  return list.emplace_back().add(TILECAST_SLOT_DATA, {nullptr, dtype, shape}, pattern);
}

Twin quantized(tilecast_recipe recipe, bool columnwise, int64_t rows, int64_t width) {
  const bool transposed = recipe != TILECAST_RECIPE_MXFP8;
  const tilecast_dtype dtype = recipe == TILECAST_RECIPE_NVFP4 ? TILECAST_DTYPE_E2M1 : e4m3;
  Twin output(recipe);
  output.native.set_attribute(TILECAST_TENSOR_COLUMNWISE_TRANSPOSED, transposed ? 1 : 0)
      .set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, recipe == TILECAST_RECIPE_BLOCK_1X128
                                                       ? TILECAST_SCALES_COLUMN_MAJOR
                                                       : TILECAST_SCALES_PADDED);
  output.add(TILECAST_SLOT_DATA, {nullptr, dtype, {rows, width}}).add(TILECAST_SLOT_SCALE_INV);
  if (columnwise) {
    output
        .add(TILECAST_SLOT_COLUMNWISE_DATA,
             {nullptr, dtype, {transposed ? width : rows, transposed ? rows : width}})
        .add(TILECAST_SLOT_COLUMNWISE_SCALE_INV);
  }
  if (recipe == TILECAST_RECIPE_PER_TENSOR)
    output.add(TILECAST_SLOT_SCALE, eights).add(TILECAST_SLOT_AMAX);
  if (recipe == TILECAST_RECIPE_NVFP4)
    output.add(TILECAST_SLOT_AMAX, eights).add(TILECAST_SLOT_COLUMNWISE_AMAX, eights);
  return output;
}

/// A set that is quantized, with the handles that its calls need.
struct Cast : Set {
  Cast(tilecast_recipe recipe, bool columnwise, int64_t rows, int64_t width, int64_t input_width)
      : x(add_plain(inputs, bf16, {rows, input_width})),
        y(outputs.emplace_back(quantized(recipe, columnwise, rows, width))),
        input(inputs[0].native.handle()),
        output(outputs[0].native.handle()) {
    config->set_int(TILECAST_CONFIG_NVFP4_RECIPROCAL_ORDER, 1);
    through_abi = [x = x, y = y](cudaStream_t stream) { nvte_quantize(x, y, stream); };
    natively = [input = input, output = output, config = config](cudaStream_t stream) {
      check(tilecast_quantize(input, output, config->handle(), stream));
    };
  }

  NVTETensor x, y;
  tilecast_tensor input, output;
  std::shared_ptr<Config> config = std::make_shared<Config>();
};

auto plain_cast(tilecast_recipe recipe, bool columnwise) {
  return [=](int64_t rows, int64_t width) -> Set {
    return Cast(recipe, columnwise, rows, width, width);
  };
}

Set current_scaling(int64_t rows, int64_t width) {
  Cast set(TILECAST_RECIPE_PER_TENSOR, false, rows, width, width);
  const auto config = std::make_shared<QuantizationConfigWrapper>();
  set.through_abi = [x = set.x, y = set.y, config](cudaStream_t stream) {
    nvte_compute_amax(x, y, stream);
    nvte_compute_scale_from_amax(y, *config, stream);
    nvte_quantize(x, y, stream);
  };
  set.natively = [input = set.input, output = set.output](cudaStream_t stream) {
    check(tilecast_compute_amax(input, output, nullptr, stream));
    check(tilecast_compute_scale(output, nullptr, stream));
    check(tilecast_quantize(input, output, nullptr, stream));
  };
  return set;
}

/// The rows are dealt to `members` tensors.
Set cast_list(int64_t rows, int64_t width, int64_t members) {
  Set set;
  std::vector<NVTETensor> xs, ys;
  std::vector<tilecast_tensor> inputs, outputs;
  for (int64_t member = 0; member < members; ++member) {
    xs.push_back(add_plain(set.inputs, bf16, {rows / members, width}));
    ys.push_back(set.outputs.emplace_back(
        quantized(TILECAST_RECIPE_PER_TENSOR, false, rows / members, width)));
    inputs.push_back(set.inputs.back().native.handle());
    outputs.push_back(set.outputs.back().native.handle());
  }
  set.through_abi = [=](cudaStream_t stream) mutable {
    nvte_multi_tensor_quantize(xs.data(), ys.data(), nullptr, xs.size(), stream);
  };
  set.natively = [=](cudaStream_t stream) {
    check(tilecast_quantize_list(inputs.data(), outputs.data(), inputs.size(), nullptr, stream));
  };
  return set;
}

Set swiglu(int64_t rows, int64_t width) {
  Cast set(TILECAST_RECIPE_PER_TENSOR, false, rows, width, 2 * width);
  set.config->set_int(TILECAST_CONFIG_ACTIVATION, TILECAST_ACTIVATION_SILU)
      .set_int(TILECAST_CONFIG_GATED, 1);
  set.through_abi = [x = set.x, y = set.y](cudaStream_t stream) { nvte_swiglu(x, y, stream); };
  return set;
}

Set layer_norm(int64_t rows, int64_t width) {
  Cast set(TILECAST_RECIPE_PER_TENSOR, false, rows, width, width);
  NVTETensor gamma = add_plain(set.inputs, bf16, {width});
  NVTETensor beta = add_plain(set.inputs, bf16, {width});
  NVTETensor workspace = add_plain(set.inputs, TILECAST_DTYPE_UINT8, {8});
  NVTETensor mean = add_plain(set.outputs, fp32, {rows});
  NVTETensor rsigma = add_plain(set.outputs, fp32, {rows});
  set.config->set_int(TILECAST_CONFIG_NORM, TILECAST_NORM_LAYER)
      .set_tensor(TILECAST_CONFIG_GAMMA, set.inputs[1].native)
      .set_tensor(TILECAST_CONFIG_BETA, set.inputs[2].native)
      .set_tensor(TILECAST_CONFIG_MEAN, set.outputs[1].native)
      .set_tensor(TILECAST_CONFIG_RSIGMA, set.outputs[2].native);
  set.through_abi = [=, x = set.x, y = set.y](cudaStream_t stream) {
    nvte_layernorm_fwd(x, gamma, beta, 1e-5F, y, mean, rsigma, workspace, 0, false, stream);
  };
  return set;
}

/// A call with splits is a native list.
Set transformed_nvfp4(int64_t rows, int64_t width) {
  Cast set(TILECAST_RECIPE_NVFP4, true, rows, width, width);
  std::vector<uint16_t> weights(256);
  for (unsigned i = 0; i < weights.size(); ++i) {
    weights[i] = (std::popcount(i / 16 & i % 16) + (signs >> i / 16)) % 2 == 0 ? 0x3E80 : 0xBE80;
  }
  NVTETensor matrix = add_plain(set.inputs, bf16, {16, 16}, weights);
  set.config->set_int(TILECAST_CONFIG_HADAMARD, 1).set_int(TILECAST_CONFIG_HADAMARD_SIGNS, signs);
  NVTETensor workspace = add_plain(set.inputs, TILECAST_DTYPE_INT32, {1});
  set.through_abi = [matrix, workspace, x = set.x, y = set.y,
                     split = size_t(rows)](cudaStream_t stream) mutable {
    nvte_group_hadamard_transform_cast_fusion(x, &y, matrix, &split, 1, nullptr, workspace, stream);
  };
  check(tilecast_config_set_tensor(set.config->handle(), TILECAST_CONFIG_HADAMARD_MATRIX,
                                   set.inputs[1].native.handle()));
  set.natively = [input = set.input, output = set.output,
                  config = set.config](cudaStream_t stream) {
    check(tilecast_quantize_list(&input, &output, 1, config->handle(), stream));
  };
  return set;
}

auto partial_mxfp8(bool cast) {
  return [=](int64_t rows, int64_t width) {
    Set set;
    const tilecast_dtype dtype = cast ? TILECAST_DTYPE_E8M0 : bf16;
    NVTETensor x = add_plain(set.inputs, bf16, {rows * width});
    NVTETensor across = add_plain(set.inputs, dtype, {rows, width / 32}, {0x7A79});
    NVTETensor down = add_plain(set.inputs, dtype, {rows / 32, width}, {0x7A79});
    NVTETensor rowwise = cast ? add_plain(set.outputs, e4m3, {rows * width}) : nullptr;
    NVTETensor columnwise = cast ? add_plain(set.outputs, e4m3, {rows * width}) : nullptr;
    set.through_abi = [=](cudaStream_t stream) {
      if (!cast)
        return nvte_mxfp8_scaling_compute_partial_amax(x, across, down, rows, width, 0, stream);
      nvte_mxfp8_scaling_partial_cast(x, rowwise, columnwise, across, down, rows, width, 0, stream);
    };
    return set;
  };
}

}  // namespace

Twin::Twin(tilecast_recipe recipe)
    : native(recipe),
      abi(std::map<tilecast_recipe, NVTEScalingMode>{
          {TILECAST_RECIPE_MXFP8, NVTE_MXFP8_1D_SCALING},
          {TILECAST_RECIPE_BLOCK_1X128, NVTE_BLOCK_SCALING_1D},
          {TILECAST_RECIPE_BLOCK_128X128, NVTE_BLOCK_SCALING_2D},
          {TILECAST_RECIPE_NVFP4, NVTE_NVFP4_1D_SCALING}}[recipe]) {}

Twin& Twin::add(tilecast_slot slot, Buffer buffer, const std::vector<uint16_t>& pattern) {
  Memory& memory = memories.emplace_back(buffer.bytes());
  size_t filled = std::min(memory.size(), pattern.size() * sizeof(uint16_t));
  memory.copy_from(pattern.data(), filled);
  for (; filled < memory.size(); filled *= 2) {
    check(tilecast_memory_copy(memory.device(), static_cast<char*>(memory.data()) + filled,
                               memory.data(), std::min(filled, memory.size() - filled), nullptr));
  }
  buffer.data = memory.data();
  native.set_slot(slot, buffer);
  abi.set_parameter(static_cast<NVTETensorParam>(slot), buffer.data,
                    static_cast<transformer_engine::DType>(buffer.dtype),
                    std::vector<size_t>(buffer.shape, buffer.shape + buffer.rank));
  return *this;
}

std::vector<Job> all_jobs() {
  return {{"FP8 1x128, rowwise", plain_cast(TILECAST_RECIPE_BLOCK_1X128, false)},
          {"FP8 delayed", plain_cast(TILECAST_RECIPE_PER_TENSOR, false)},
          {"FP8 delayed, a list of 8", [](auto... size) { return cast_list(size..., 8); }},
          {"FP8 current, three calls", current_scaling},
          {"FP8 1x128, both directions", plain_cast(TILECAST_RECIPE_BLOCK_1X128, true)},
          {"FP8 128x128, both directions", plain_cast(TILECAST_RECIPE_BLOCK_128X128, true)},
          {"MXFP8, both directions", plain_cast(TILECAST_RECIPE_MXFP8, true)},
          {"NVFP4, both, with Hadamard", transformed_nvfp4},
          {"SwiGLU, FP8 delayed", swiglu},
          {"LayerNorm, FP8 delayed", layer_norm},
          {"Partial amax, MXFP8", partial_mxfp8(false)},
          {"Partial cast, MXFP8", partial_mxfp8(true)}};
}

}  // namespace tilecast::bench
