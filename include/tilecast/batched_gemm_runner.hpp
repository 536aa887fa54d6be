/**
 * The interface of TensorRT-LLM's batched GEMM runner, over tilecast_batched_gemm(). C++17.
 * docs/c-api.md gives the arguments' shapes, and lists what differs.
 */
#ifndef TILECAST_BATCHED_GEMM_RUNNER_HPP
#define TILECAST_BATCHED_GEMM_RUNNER_HPP

#include <set>
#include <sstream>

#include "tilecast/batched_gemm_options.hpp"
#include "tilecast/detail/batched_gemm_call.hpp"

namespace tilecast {

/**
 * Holds only its options, so any number of threads may use one. Every failure throws Error.
 *
 * A config index is a value of TILECAST_CONFIG_GEMM_SCHEDULE; -1 stands for the default. The
 * queries launch and compile nothing.
 *
 * `n` and `k` give the layout of all memory, and `validN` and `validK` how much of it is not
 * padding, as TILECAST_CONFIG_VALID_N and TILECAST_CONFIG_VALID_K do. The batches give the rows, so
 * `m` and `validM` are only compared. A valid size of 0 or less is the whole extent.
 */
class BatchedGemmRunner {
 public:
  /** Throws if no kernel has these options. */
  explicit BatchedGemmRunner(const BatchedGemmRunnerOptions& options) : options_(options) {
    probe(512);
  }

  /**
   * The general form. Enqueues the GEMM on `stream`; unused pointers are null. `workspace` has
   * getWorkspaceSizeInBytes() bytes at any address, or is null for the library's own memory.
   */
  void run(int32_t m, int32_t n, int32_t k, int32_t validM, int32_t validN, int32_t validK,
           const std::vector<int32_t>& batchedTokens, int32_t numTokens, int32_t numBatches,
           int32_t maxNumCtasInBatchDim, const void* a, const void* sfA, const void* b,
           const void* sfB, const void* perTokensSfA, const void* perTokensSfB, const float* scaleC,
           const float* scaleGateC, const float* bias, const float* swiGluAlpha,
           const float* swiGluBeta, const float* clampLimit, void* c, void* outSfC,
           const int32_t* routeMap, const int32_t* totalNumPaddedTokens,
           const int32_t* ctaIdxXyToBatchIdx, const int32_t* ctaIdxXyToMnLimit,
           const int32_t* numNonExitingCtas, void* workspace, tilecast_stream stream, int device,
           int32_t configIndex) const {
    if (!options_.staticBatch) {
      constexpr const char* why = "staticBatch is false";
      require(totalNumPaddedTokens, "totalNumPaddedTokens", why);
      require(ctaIdxXyToBatchIdx, "ctaIdxXyToBatchIdx", why);
      require(ctaIdxXyToMnLimit, "ctaIdxXyToMnLimit", why);
      require(numNonExitingCtas, "numNonExitingCtas", why);
    }
    if (options_.routeAct) {
      require(routeMap, "routeMap", "routeAct is set");
      detail::check_at_least(numTokens, 1, "with routeAct, numTokens");
    }
    // clang-format off
    const detail::BatchedPointers pointers{
        a, sfA, b, sfB, perTokensSfA, perTokensSfB,
        scaleC, scaleGateC, bias, swiGluAlpha, swiGluBeta, clampLimit, c, outSfC,
        routeMap, totalNumPaddedTokens, ctaIdxXyToBatchIdx, ctaIdxXyToMnLimit, numNonExitingCtas};
    // clang-format on
    detail::BatchedCall call(
        options_,
        detail::BatchedShape{n, k, batchedTokens, numTokens, numBatches, maxNumCtasInBatchDim}
            .valid(m, validM, validN, validK),
        &pointers, device);
    call.config.set_int(TILECAST_CONFIG_GEMM_SCHEDULE, configIndex);
    call.set_workspace(workspace);
    batched_gemm(call.activations, call.weights, call.output, call.batch_rows(), call.config,
                 stream);
  }

  /** The same with no padding, as TensorRT-LLM had it before the valid sizes. */
  void run(int32_t m, int32_t n, int32_t k, const std::vector<int32_t>& batchedTokens,
           int32_t numTokens, int32_t numBatches, int32_t maxNumCtasInBatchDim, const void* a,
           const void* sfA, const void* b, const void* sfB, const void* perTokensSfA,
           const void* perTokensSfB, const float* scaleC, const float* scaleGateC,
           const float* bias, const float* swiGluAlpha, const float* swiGluBeta,
           const float* clampLimit, void* c, void* outSfC, const int32_t* routeMap,
           const int32_t* totalNumPaddedTokens, const int32_t* ctaIdxXyToBatchIdx,
           const int32_t* ctaIdxXyToMnLimit, const int32_t* numNonExitingCtas, void* workspace,
           tilecast_stream stream, int device, int32_t configIndex) const {
    run(m, n, k, -1, -1, -1, batchedTokens, numTokens, numBatches, maxNumCtasInBatchDim, a, sfA, b,
        sfB, perTokensSfA, perTokensSfB, scaleC, scaleGateC, bias, swiGluAlpha, swiGluBeta,
        clampLimit, c, outSfC, routeMap, totalNumPaddedTokens, ctaIdxXyToBatchIdx,
        ctaIdxXyToMnLimit, numNonExitingCtas, workspace, stream, device, configIndex);
  }

  /** Static batches, with block scales or none. */
  void run(int32_t m, int32_t n, int32_t k, const std::vector<int32_t>& batchedTokens,
           const void* a, const void* sfA, const void* b, const void* sfB, void* c, void* outSfC,
           void* workspace, tilecast_stream stream, int device, int32_t configIndex,
           int32_t validM = -1, int32_t validN = -1, int32_t validK = -1) const {
    run(m, n, k, batchedTokens, a, sfA, b, sfB, nullptr, nullptr, nullptr, nullptr, c, outSfC,
        workspace, stream, device, configIndex, validM, validN, validK);
  }

  /** The same with a bias, and the parameters of SwiGLU. */
  void run(int32_t m, int32_t n, int32_t k, const std::vector<int32_t>& batchedTokens,
           const void* a, const void* sfA, const void* b, const void* sfB, const float* bias,
           const float* swiGluAlpha, const float* swiGluBeta, const float* clampLimit, void* c,
           void* outSfC, void* workspace, tilecast_stream stream, int device, int32_t configIndex,
           int32_t validM = -1, int32_t validN = -1, int32_t validK = -1) const {
    run(m, n, k, validM, validN, validK, batchedTokens, 0,
        static_cast<int32_t>(batchedTokens.size()), 0, a, sfA, b, sfB, nullptr, nullptr, nullptr,
        nullptr, bias, swiGluAlpha, swiGluBeta, clampLimit, c, outSfC, nullptr, nullptr, nullptr,
        nullptr, nullptr, workspace, stream, device, configIndex);
  }

  /** Static batches in per-tensor FP8. */
  void run(int32_t m, int32_t n, int32_t k, const std::vector<int32_t>& batchedTokens,
           const void* a, const void* b, const float* scaleC, const float* scaleGateC, void* c,
           void* workspace, tilecast_stream stream, int device, int32_t configIndex,
           int32_t validM = -1, int32_t validN = -1, int32_t validK = -1) const {
    run(m, n, k, validM, validN, validK, batchedTokens, 0,
        static_cast<int32_t>(batchedTokens.size()), 0, a, nullptr, b, nullptr, nullptr, nullptr,
        scaleC, scaleGateC, nullptr, nullptr, nullptr, nullptr, c, nullptr, nullptr, nullptr,
        nullptr, nullptr, nullptr, workspace, stream, device, configIndex);
  }

  /** Enough for any valid sizes. Throws if the config cannot run the shape. */
  [[nodiscard]] size_t getWorkspaceSizeInBytes(int32_t /*m*/, int32_t n, int32_t k,
                                               const std::vector<int32_t>& batchedTokens,
                                               int32_t numTokens, int32_t numBatches,
                                               int32_t maxNumCtasInBatchDim,
                                               int32_t configIndex) const {
    return workspace_size({n, k, batchedTokens, numTokens, numBatches, maxNumCtasInBatchDim},
                          configIndex);
  }

  /** The configs that suit the options, in ascending order. */
  [[nodiscard]] std::vector<int64_t> getPassingConfigIndices() const {
    // Of a shape, only the width's alignment decides which are listed; the rest orders them.
    std::set<int64_t> passing;
    for (int32_t n = 16; n <= 512; n *= 2) {
      const std::vector<int64_t> listed = probe(n);
      passing.insert(listed.begin(), listed.end());
    }
    return {passing.begin(), passing.end()};
  }

  /**
   * For logs: the fields of the kernel's spec (docs/deployment.md) that no shape changes, as in
   * "gemm in=bf16 by=bf16 out=bf16 loop=hopper ...". Throws unless the config suits the options.
   */
  [[nodiscard]] std::string getKernelNameFromConfigIndex(int32_t configIndex) const {
    detail::check_at_least(configIndex, 0, "the default kernel follows the shape: configIndex");
    const std::vector<int32_t> one_token{1};
    detail::BatchedCall call(options_, {512, 128, one_token, 1, 1, 1}, nullptr,
                             options_.queryDevice);
    call.config.set_int(TILECAST_CONFIG_GEMM_SCHEDULE, configIndex);
    std::istringstream spec(
        gemm_spec(call.activations, call.weights, call.output, call.batch_rows(), call.config));
    std::string name = "gemm";
    bool in_schedule = false;
    for (std::string word; spec >> word;) {
      const std::string field = word.substr(0, word.find('='));
      in_schedule = in_schedule || field == "loop";
      if (in_schedule || field == "in" || field == "by" || field == "out") name += " " + word;
    }
    return name;
  }

  /** The configs that are worth trying on a shape, by estimated time. Never empty. */
  [[nodiscard]] std::vector<int64_t> getValidConfigIndices(
      int32_t m, int32_t n, int32_t k, const std::vector<int32_t>& batchedTokens, int32_t numTokens,
      int32_t numBatches, int32_t maxNumCtasInBatchDim, int32_t validM = -1, int32_t validN = -1,
      int32_t validK = -1) const {
    return schedules(
        detail::BatchedShape{n, k, batchedTokens, numTokens, numBatches, maxNumCtasInBatchDim}
            .valid(m, validM, validN, validK));
  }

  [[nodiscard]] int64_t getDefaultValidConfigIndex(int32_t m, int32_t n, int32_t k,
                                                   const std::vector<int32_t>& batchedTokens,
                                                   int32_t numTokens, int32_t numBatches,
                                                   int32_t maxNumCtasInBatchDim,
                                                   int32_t validM = -1, int32_t validN = -1,
                                                   int32_t validK = -1) const {
    return getValidConfigIndices(m, n, k, batchedTokens, numTokens, numBatches,
                                 maxNumCtasInBatchDim, validM, validN, validK)
        .front();
  }

  /** Whether run() would accept the config for this shape; it may do so without listing it. */
  [[nodiscard]] bool isValidConfigIndex(int32_t configIndex, int32_t m, int32_t n, int32_t k,
                                        const std::vector<int32_t>& batchedTokens,
                                        int32_t numTokens, int32_t numBatches,
                                        int32_t maxNumCtasInBatchDim, int32_t validM = -1,
                                        int32_t validN = -1, int32_t validK = -1) const {
    try {
      workspace_size(
          detail::BatchedShape{n, k, batchedTokens, numTokens, numBatches, maxNumCtasInBatchDim}
              .valid(m, validM, validN, validK),
          configIndex);
      return true;
    } catch (const Error& error) {
      if (error.status() != TILECAST_ERROR_INVALID_ARGUMENT &&
          error.status() != TILECAST_ERROR_UNSUPPORTED) {
        throw;
      }
      return false;
    }
  }

 private:
  static void require(const void* pointer, const char* name, const char* why) {
    if (pointer != nullptr) return;
    detail::refuse_runner(std::string(name) + " is null, but is needed, because " + why);
  }

  size_t workspace_size(const detail::BatchedShape& shape, int32_t configIndex) const {
    detail::BatchedCall call(options_, shape, nullptr, options_.queryDevice);
    call.config.set_int(TILECAST_CONFIG_GEMM_SCHEDULE, configIndex);
    return gemm_workspace_size(call.activations, call.weights, call.output, call.batch_rows(),
                               call.config);
  }

  std::vector<int64_t> schedules(const detail::BatchedShape& shape) const {
    const detail::BatchedCall call(options_, shape, nullptr, options_.queryDevice);
    return gemm_schedules(call.activations, call.weights, call.output, call.batch_rows(),
                          call.config);
  }

  /** The configs for one batch of one token. */
  std::vector<int64_t> probe(int32_t n) const { return schedules({n, 128, {1}, 1, 1, 1}); }

  BatchedGemmRunnerOptions options_;
};

}  // namespace tilecast

#endif
