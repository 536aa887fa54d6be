/** From the arguments of BatchedGemmRunner to the handles of the C API. Not for direct use. */
#ifndef TILECAST_DETAIL_BATCHED_GEMM_CALL_HPP
#define TILECAST_DETAIL_BATCHED_GEMM_CALL_HPP

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>

#include "tilecast/batched_gemm_options.hpp"
#include "tilecast/tilecast.hpp"

namespace tilecast::detail {

[[noreturn]] inline void refuse_runner(const std::string& reason) {
  throw Error(TILECAST_ERROR_INVALID_ARGUMENT, "tilecast::BatchedGemmRunner: " + reason);
}

inline void check_at_least(int64_t value, int64_t least, const char* name) {
  if (value >= least) return;
  refuse_runner(std::string(name) + " is " + std::to_string(value) + ", but must be at least " +
                std::to_string(least));
}

inline tilecast_dtype dtype_of(Dtype dtype, const char* option) {
  switch (dtype) {
    case Dtype::Bfloat16:
      return TILECAST_DTYPE_BF16;
    case Dtype::Fp16:
      return TILECAST_DTYPE_FP16;
    case Dtype::Fp32:
      return TILECAST_DTYPE_FP32;
    case Dtype::E4m3:
    case Dtype::MxE4m3:
      return TILECAST_DTYPE_E4M3;
    case Dtype::E5m2:
      return TILECAST_DTYPE_E5M2;
    case Dtype::MxE2m1:
    case Dtype::E2m1:
      return TILECAST_DTYPE_E2M1;
  }
  refuse_runner(std::string(option) + " is " + std::to_string(static_cast<int>(dtype)) +
                ", which is no tilecast::Dtype");
}

/** For the types that bring their own block scales. */
inline std::optional<tilecast_recipe> recipe_of(Dtype dtype) {
  if (dtype == Dtype::MxE4m3) return TILECAST_RECIPE_MXFP8;
  if (dtype == Dtype::MxE2m1) return TILECAST_RECIPE_MXFP4;
  if (dtype == Dtype::E2m1) return TILECAST_RECIPE_NVFP4;
  return std::nullopt;
}

struct BatchedShape {
  int32_t n;
  int32_t k;
  const std::vector<int32_t>& batchedTokens;
  int32_t numTokens;
  int32_t numBatches;
  int32_t maxNumCtasInBatchDim;
  /** 0 stands for the whole extent. */
  int32_t validN = 0;
  int32_t validK = 0;

  /** Takes the caller's numbers, where all that are not positive stand for the whole extent. */
  [[nodiscard]] BatchedShape valid(int32_t m, int32_t ofM, int32_t ofN, int32_t ofK) const {
    const auto checked = [](int32_t given, const char* name, int32_t extent, const char* axis) {
      if (given > 0 && given > extent) {
        refuse_runner(std::string(name) + " is " + std::to_string(given) +
                      ", but must be at most " + axis + " = " + std::to_string(extent));
      }
      return std::max(given, 0);
    };
    checked(ofM, "validM", m, "m");
    BatchedShape shape = *this;
    shape.validN = checked(ofN, "validN", n, "n");
    shape.validK = checked(ofK, "validK", k, "k");
    return shape;
  }
};

/** In the order of run(). */
struct BatchedPointers {
  const void *a, *sfA, *b, *sfB, *perTokensSfA, *perTokensSfB;
  const void *scaleC, *scaleGateC, *bias, *swiGluAlpha, *swiGluBeta, *clampLimit, *c, *outSfC;
  const void *routeMap, *totalNumPaddedTokens, *ctaIdxXyToBatchIdx, *ctaIdxXyToMnLimit;
  const void* numNonExitingCtas;
};

/** Each run and query has its own, so that threads share no handle. */
class BatchedCall {
 public:
  /** A query has no `pointers`. */
  BatchedCall(const BatchedGemmRunnerOptions& options, const BatchedShape& shape,
              const BatchedPointers* pointers, tilecast_device device)
      : options_(options),
        shape_(shape),
        pointers_(pointers != nullptr ? *pointers : BatchedPointers{}),
        device_(device) {
    config.set_int(TILECAST_CONFIG_TILE_SIZE, options.tileSize)
        .set_int(TILECAST_CONFIG_MAIN_LOOP, options.mainLoop)
        .set_int(TILECAST_CONFIG_VALID_N, shape.validN)
        .set_int(TILECAST_CONFIG_VALID_K, shape.validK)
        .set_int(TILECAST_CONFIG_NVFP4_PRESCALED, 1);  // By scaleC.
    if (!options.anyOrientation) {
      config.set_int(TILECAST_CONFIG_ORIENTATION, options.transposeMmaOutput
                                                      ? TILECAST_ORIENTATION_CHANNELS_ON_M
                                                      : TILECAST_ORIENTATION_TOKENS_ON_M);
    }
    count_rows();
    set_matrices();
    if (options.deepSeekFp8) set_deepseek_scales();
    set_byte_scales();
    set_epilogue(pointers == nullptr);
    set_tables();
  }

  [[nodiscard]] const int32_t* batch_rows() const {
    return options_.staticBatch ? shape_.batchedTokens.data() : nullptr;
  }

  /** The caller vouches for its size. */
  void set_workspace(void* workspace) {
    if (workspace == nullptr || !recipe_of(activation_type())) return;
    const size_t bytes = gemm_workspace_size(activations, weights, output, batch_rows(), config);
    add(TILECAST_CONFIG_WORKSPACE, workspace, TILECAST_DTYPE_UINT8, {static_cast<int64_t>(bytes)});
  }

  Tensor activations;
  Tensor weights;
  Tensor output;
  Config config;

 private:
  void count_rows() {
    const int64_t tile = options_.tileSize;
    check_at_least(shape_.numBatches, 1, "numBatches");
    check_at_least(shape_.numTokens, 0, "numTokens");
    check_at_least(shape_.n, 1, "n");
    check_at_least(shape_.k, 1, "k");
    if (!options_.staticBatch) {
      if (shape_.numTokens != 0) {
        check_at_least(shape_.maxNumCtasInBatchDim, 1, "maxNumCtasInBatchDim");
      }
      rows_ = padded_rows_ = std::max(shape_.maxNumCtasInBatchDim, 0) * tile;
    } else if (shape_.batchedTokens.size() != static_cast<size_t>(shape_.numBatches)) {
      refuse_runner(
          "batchedTokens has " + std::to_string(shape_.batchedTokens.size()) +
          " entries, but with staticBatch needs numBatches = " + std::to_string(shape_.numBatches));
    } else {
      for (const int32_t tokens : shape_.batchedTokens) {
        check_at_least(tokens, 0, "an entry of batchedTokens");
        if (tokens != 0) rows_ = padded_rows_ + tokens;
        padded_rows_ += (tokens + tile - 1) / tile * tile;
      }
    }
    source_rows_ = options_.routeAct ? shape_.numTokens : rows_;
  }

  void set_matrices() {
    const tilecast_dtype a = dtype_of(options_.dtypeA, "dtypeA");
    const tilecast_dtype b = dtype_of(options_.dtypeB, "dtypeB");
    const bool swapped = options_.transposeMmaOutput;
    set_data(activations, pointers_.a, swapped ? b : a, {source_rows_, shape_.k});
    set_data(weights, pointers_.b, swapped ? a : b, {shape_.numBatches, shape_.n, shape_.k});
    set_data(output, pointers_.c, dtype_of(options_.dtypeC, "dtypeC"), {rows_, width()});
  }

  void set_deepseek_scales() {
    const auto is_fp8 = [](Dtype dtype) { return dtype == Dtype::E4m3 || dtype == Dtype::E5m2; };
    if (!is_fp8(options_.dtypeA) || !is_fp8(options_.dtypeB)) {
      refuse_runner("deepSeekFp8 is set, so dtypeA and dtypeB must be E4m3 or E5m2");
    }
    static const int64_t block = recipe_info(TILECAST_RECIPE_BLOCK_128X128).block_columns;
    const auto blocks = [](int64_t extent) { return (extent + block - 1) / block; };
    const auto set_groups = [&](Tensor& tensor, const void* scales, int64_t columns, int64_t rows,
                                int64_t stride) {
      tensor.set_attribute(TILECAST_TENSOR_RECIPE, TILECAST_RECIPE_PER_GROUP)
          .set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, TILECAST_SCALES_COLUMN_MAJOR)
          .set_slot(TILECAST_SLOT_SCALE_INV,
                    buffer(scales, TILECAST_DTYPE_FP32, {blocks(columns), rows}, stride));
    };
    set_groups(activations, pointers_.sfA, shape_.k, source_rows_,
               options_.routeAct ? source_rows_ : padded_rows_);
    weights.set_attribute(TILECAST_TENSOR_RECIPE, TILECAST_RECIPE_BLOCK_128X128)
        .set_slot(TILECAST_SLOT_SCALE_INV,
                  buffer(pointers_.sfB, TILECAST_DTYPE_FP32,
                         {shape_.numBatches, blocks(shape_.n), blocks(shape_.k)}));
    if (is_fp8(options_.dtypeC)) set_groups(output, pointers_.outSfC, width(), rows_, padded_rows_);
    config.set_int(TILECAST_CONFIG_SCALES_FOLLOW_PADDED_ROWS, 1);
  }

  void set_byte_scales() {
    const auto describe = [](Tensor& tensor, Dtype dtype, tilecast_scale_layout layout) {
      const std::optional<tilecast_recipe> recipe = recipe_of(dtype);
      if (recipe) {
        tensor.set_attribute(TILECAST_TENSOR_RECIPE, *recipe)
            .set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, layout);
      }
      return recipe.has_value();
    };
    const tilecast_scale_layout tiled =
        options_.tileSize < 128 ? TILECAST_SCALES_SWIZZLED_8X4 : TILECAST_SCALES_SWIZZLED_128X4;
    if (describe(
            activations, activation_type(),
            options_.layoutSfA.value_or(options_.routeAct ? TILECAST_SCALES_ROW_MAJOR : tiled))) {
      activations.set_planned_slot(TILECAST_SLOT_SCALE_INV, pointers_.sfA);
    }
    if (describe(output, options_.dtypeC, options_.layoutOutSfC.value_or(tiled))) {
      output.set_planned_slot(TILECAST_SLOT_SCALE_INV, pointers_.outSfC);
    }
    if (describe(weights, weight_type(),
                 options_.layoutSfB.value_or(TILECAST_SCALES_SWIZZLED_128X4))) {
      set_scales_of_each_batch();
    }
  }

  /** Each batch's are padded by themselves, which a slot of rank 3 says. */
  void set_scales_of_each_batch() {
    const Buffer all = weights.slot(TILECAST_SLOT_DATA);
    const Buffer one =
        weights.set_slot(TILECAST_SLOT_DATA, buffer(nullptr, all.dtype, {shape_.n, shape_.k}))
            .plan_slot(TILECAST_SLOT_SCALE_INV);
    weights.set_slot(TILECAST_SLOT_DATA, all)
        .set_slot(TILECAST_SLOT_SCALE_INV, buffer(pointers_.sfB, one.dtype,
                                                  {shape_.numBatches, one.shape[0], one.shape[1]}));
  }

  /** A query assumes all the vectors, so that its answer holds whichever of them a run has. */
  void set_epilogue(bool query) {
    const auto add_optional = [&](tilecast_config_option option, const void* address,
                                  std::initializer_list<int64_t> extents,
                                  tilecast_dtype dtype = TILECAST_DTYPE_FP32) {
      if (query || address != nullptr) add(option, address, dtype, extents);
    };
    const int64_t batches = shape_.numBatches;
    add_optional(TILECAST_CONFIG_TOKEN_SCALES, pointers_.perTokensSfA, {source_rows_},
                 dtype_of(options_.dtypePerTokensSfA, "dtypePerTokensSfA"));
    add_optional(TILECAST_CONFIG_CHANNEL_SCALES, pointers_.perTokensSfB, {batches, shape_.n});
    add_optional(TILECAST_CONFIG_BIAS, pointers_.bias, {batches, shape_.n});
    add_optional(TILECAST_CONFIG_RESULT_SCALE, pointers_.scaleC, {batches});
    if (!options_.fusedAct) return;
    if (options_.actType != ActType::SwiGlu) refuse_runner("actType must be SwiGlu");
    config.set_int(TILECAST_CONFIG_SWIGLU, 1)
        .set_int(TILECAST_CONFIG_GATE_LAYOUT, options_.gateLayout);
    add_optional(TILECAST_CONFIG_GATE_SCALE, pointers_.scaleGateC, {batches});
    add_optional(TILECAST_CONFIG_SWIGLU_ALPHA, pointers_.swiGluAlpha, {batches});
    add_optional(TILECAST_CONFIG_SWIGLU_BETA, pointers_.swiGluBeta, {batches});
    add_optional(TILECAST_CONFIG_SWIGLU_LIMIT, pointers_.clampLimit, {batches});
  }

  void set_tables() {
    constexpr tilecast_dtype int32 = TILECAST_DTYPE_INT32;
    if (options_.routeAct) add(TILECAST_CONFIG_ROUTE_MAP, pointers_.routeMap, int32, {rows_});
    if (options_.staticBatch) return;
    const int64_t tiles = rows_ / options_.tileSize;
    add(TILECAST_CONFIG_TILE_BATCHES, pointers_.ctaIdxXyToBatchIdx, int32, {tiles});
    add(TILECAST_CONFIG_TILE_LIMITS, pointers_.ctaIdxXyToMnLimit, int32, {tiles});
    add(TILECAST_CONFIG_LIVE_TILES, pointers_.numNonExitingCtas, int32, {1});
    add(TILECAST_CONFIG_PADDED_ROWS, pointers_.totalNumPaddedTokens, int32, {1});
  }

  [[nodiscard]] Dtype activation_type() const {
    return options_.transposeMmaOutput ? options_.dtypeB : options_.dtypeA;
  }
  [[nodiscard]] Dtype weight_type() const {
    return options_.transposeMmaOutput ? options_.dtypeA : options_.dtypeB;
  }
  [[nodiscard]] int64_t width() const { return options_.fusedAct ? shape_.n / 2 : shape_.n; }

  /** Unlike Buffer's own constructor, allocates nothing. */
  static Buffer buffer(const void* address, tilecast_dtype dtype,
                       std::initializer_list<int64_t> extents, int64_t stride = 0) {
    tilecast_buffer made{const_cast<void*>(address), dtype, 0, {}, stride};
    for (const int64_t extent : extents) made.shape[made.rank++] = extent;
    return made;
  }

  void set_data(Tensor& tensor, const void* address, tilecast_dtype dtype,
                std::initializer_list<int64_t> extents) const {
    tensor.set_attribute(TILECAST_TENSOR_DEVICE, device_)
        .set_slot(TILECAST_SLOT_DATA, buffer(address, dtype, extents));
  }

  void add(tilecast_config_option option, const void* address, tilecast_dtype dtype,
           std::initializer_list<int64_t> extents) {
    Tensor& tensor = vectors_.at(vector_count_++).emplace();
    set_data(tensor, address, dtype, extents);
    config.set_tensor(option, tensor);
  }

  const BatchedGemmRunnerOptions& options_;
  BatchedShape shape_;
  BatchedPointers pointers_;
  tilecast_device device_;
  /** Without the padding of the last static batch, which need not be allocated. */
  int64_t rows_ = 0;
  int64_t padded_rows_ = 0;
  int64_t source_rows_ = 0;
  /** The epilogue's eight, the route map, the four tables and the workspace. */
  std::array<std::optional<Tensor>, 14> vectors_;
  size_t vector_count_ = 0;
};

}  // namespace tilecast::detail

#endif
