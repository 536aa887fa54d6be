/** The options of BatchedGemmRunner, under the names that TensorRT-LLM gives them. */
#ifndef TILECAST_BATCHED_GEMM_OPTIONS_HPP
#define TILECAST_BATCHED_GEMM_OPTIONS_HPP

#include <cstdint>
#include <optional>

#include "tilecast/config.h"

namespace tilecast {

/** The last three are MXFP8, MXFP4 and NVFP4, and have scales in sfA, sfB or outSfC. */
enum class Dtype { Bfloat16, Fp16, Fp32, E4m3, E5m2, MxE4m3, MxE2m1, E2m1 };

enum class ActType { SwiGlu };

struct BatchedGemmRunnerOptions {
  /** The activations' type; with transposeMmaOutput, the weights'. */
  Dtype dtypeA = Dtype::Bfloat16;
  /** The other operand's. */
  Dtype dtypeB = Dtype::Bfloat16;
  Dtype dtypeC = Dtype::Bfloat16;
  ActType actType = ActType::SwiGlu;
  /** FP32 scales for each 1x128 of the activations and of an FP8 output, and 128x128 of weights. */
  bool deepSeekFp8 = false;
  /** SwiGLU: the output is n / 2 wide. */
  bool fusedAct = false;
  /** routeMap picks the activations' rows. */
  bool routeAct = false;
  /** batchedTokens gives the batches' rows, and not the four tables on the device. */
  bool staticBatch = false;
  /**
   * Channels take the M side of the matrix instruction, unless the types leave no choice. The
   * arguments of run() stay the same.
   */
  bool transposeMmaOutput = false;
  /** The rows of a tile, and the unit of padding: a multiple of 8, up to 256. */
  int32_t tileSize = 8;
  /** Has no effect, since weights are not shuffled. */
  int32_t epilogueTileM = 128;

  // TensorRT-LLM has none of the rest.

  /** The cost model picks the orientation; transposeMmaOutput then only says what dtypeA means. */
  bool anyOrientation = false;
  tilecast_gate_layout gateLayout = TILECAST_GATE_INTERLEAVED_UP_FIRST;
  /** Fp32, Fp16 or Bfloat16. */
  Dtype dtypePerTokensSfA = Dtype::Fp32;
  /**
   * The layouts of MX and NVFP4 scales. By default sfB is swizzled 128x4 and a routed sfA
   * row-major; the rest are swizzled 8x4 if tileSize is under 128, and else 128x4.
   */
  std::optional<tilecast_scale_layout> layoutSfA = std::nullopt;
  std::optional<tilecast_scale_layout> layoutSfB = std::nullopt;
  std::optional<tilecast_scale_layout> layoutOutSfC = std::nullopt;
  tilecast_main_loop mainLoop = TILECAST_MAIN_LOOP_AUTO;
  /** The device that the constructor and the queries answer for. run() is told its own. */
  tilecast_device queryDevice = TILECAST_DEVICE_AUTO;
};

}  // namespace tilecast

#endif
