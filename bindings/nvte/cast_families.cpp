// The exported functions that are a quantization with some fusion.
#include "bindings/nvte/cast.h"
#include "bindings/nvte/error.h"

using namespace tilecast::nvte;

namespace {

void run(const char* call, NVTETensor input, NVTETensor output, const Fusion& fusion,
         cudaStream_t stream, NVTETensor noop = nullptr) {
  guard(call, [&] { quantize(input, output, {.noop = noop}, fusion, stream); });
}

void run_group(const char* call, NVTEGroupedTensor input, NVTEGroupedTensor output,
               const Fusion& fusion, cudaStream_t stream, NVTEQuantizationConfig config = nullptr) {
  guard(call, [&] { quantize_group(input, output, settings_of(config), fusion, stream); });
}

}  // namespace

// `runner` is one of those two, and the rest of each macro's arguments are the fields of a Fusion.

#define FORWARD(runner, name, ...)                                      \
  void name(NVTETensor input, NVTETensor output, cudaStream_t stream) { \
    runner(__func__, input, output, {__VA_ARGS__}, stream);             \
  }

#define BACKWARD(runner, name, ...)                                                      \
  void name(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream) { \
    runner(__func__, input, output, {__VA_ARGS__, .gradient = grad}, stream);            \
  }

#define BACKWARD_WITH_SUMS(runner, name, ...)                                                      \
  void name(NVTETensor grad, NVTETensor input, NVTETensor output, NVTETensor dbias,                \
            NVTETensor workspace, cudaStream_t stream) {                                           \
    runner(__func__, input, output, {__VA_ARGS__, .gradient = grad, .bias = {{dbias, workspace}}}, \
           stream);                                                                                \
  }

#define WITH_SUMS(name)                                                                  \
  void name(NVTETensor input, NVTETensor output, NVTETensor dbias, NVTETensor workspace, \
            cudaStream_t stream) {                                                       \
    run(__func__, input, output, {.bias = {{dbias, workspace}}}, stream);                \
  }

// The output's slots choose the directions, so a name with "transpose" is only another name.
#define ACTIVATION(plain, glu, native)                                                    \
  FORWARD(run, nvte_##plain, .activation = native)                                        \
  BACKWARD(run, nvte_d##plain, .activation = native)                                      \
  BACKWARD_WITH_SUMS(run, nvte_quantize_dbias_d##plain, .activation = native)             \
  BACKWARD_WITH_SUMS(run, nvte_cast_transpose_dbias_d##plain, .activation = native)       \
  FORWARD(run_group, nvte_group_##plain, .activation = native)                            \
  BACKWARD(run_group, nvte_group_d##plain, .activation = native)                          \
  BACKWARD_WITH_SUMS(run_group, nvte_group_quantize_dbias_d##plain, .activation = native) \
  FORWARD(run, nvte_##glu, .activation = native, .gated = true)                           \
  BACKWARD(run, nvte_d##glu, .activation = native, .gated = true)                         \
  BACKWARD(run, nvte_d##glu##_cast_transpose, .activation = native, .gated = true)

ACTIVATION(gelu, geglu, TILECAST_ACTIVATION_GELU)
ACTIVATION(silu, swiglu, TILECAST_ACTIVATION_SILU)
ACTIVATION(relu, reglu, TILECAST_ACTIVATION_RELU)
ACTIVATION(qgelu, qgeglu, TILECAST_ACTIVATION_QGELU)
ACTIVATION(srelu, sreglu, TILECAST_ACTIVATION_SRELU)

FORWARD(run, nvte_glu, .sigmoid = true, .gated = true)
BACKWARD(run, nvte_dglu, .sigmoid = true, .gated = true)
FORWARD(run, nvte_quantize, .activation = TILECAST_ACTIVATION_NONE)
FORWARD(run, nvte_cast_transpose, .activation = TILECAST_ACTIVATION_NONE)
WITH_SUMS(nvte_quantize_dbias)
WITH_SUMS(nvte_cast_transpose_dbias)

void nvte_clamped_swiglu(NVTETensor input, NVTETensor output, float limit, float alpha,
                         cudaStream_t stream) {
  run(__func__, input, output, clamped_swiglu(limit, alpha, 1), stream);
}

void nvte_clamped_dswiglu(NVTETensor grad, NVTETensor input, NVTETensor output, float limit,
                          float alpha, cudaStream_t stream) {
  run(__func__, input, output, backward(clamped_swiglu(limit, alpha, 1), grad), stream);
}

void nvte_clamped_swiglu_v2(NVTETensor input, NVTETensor output, float limit, float alpha,
                            float offset, cudaStream_t stream) {
  run(__func__, input, output, clamped_swiglu(limit, alpha, offset), stream);
}

void nvte_clamped_dswiglu_v2(NVTETensor grad, NVTETensor input, NVTETensor output, float limit,
                             float alpha, float offset, cudaStream_t stream) {
  run(__func__, input, output, backward(clamped_swiglu(limit, alpha, offset), grad), stream);
}

void nvte_situglu(NVTETensor input, NVTETensor output, float beta1, float beta2,
                  cudaStream_t stream) {
  run(__func__, input, output, situ_glu(beta1, beta2), stream);
}

void nvte_dsituglu(NVTETensor grad, NVTETensor input, NVTETensor output, float beta1, float beta2,
                   cudaStream_t stream) {
  run(__func__, input, output, backward(situ_glu(beta1, beta2), grad), stream);
}

void nvte_quantize_noop(NVTETensor input, NVTETensor output, NVTETensor noop, cudaStream_t stream) {
  run(__func__, input, output, {}, stream, noop);
}

void nvte_cast_transpose_with_noop(NVTETensor input, NVTETensor noop, NVTETensor output,
                                   cudaStream_t stream) {
  run(__func__, input, output, {}, stream, noop);
}

void nvte_quantize_v2(NVTETensor input, NVTETensor output, NVTEQuantizationConfig config,
                      cudaStream_t stream) {
  guard(__func__, [&] { quantize(input, output, settings_of(config), {}, stream); });
}

void nvte_multi_tensor_quantize(const NVTETensor* inputs, NVTETensor* outputs,
                                NVTEQuantizationConfig config, size_t count, cudaStream_t stream) {
  guard(__func__, [&] { quantize_many(inputs, outputs, count, settings_of(config), stream); });
}

void nvte_multi_cast_transpose(size_t count, const NVTETensor* inputs, NVTETensor* outputs,
                               cudaStream_t stream) {
  guard(__func__, [&] { quantize_many(inputs, outputs, count, {}, stream); });
}

void nvte_dequantize(NVTETensor input, NVTETensor output, cudaStream_t stream) {
  guard(__func__, [&] { dequantize(input, output, stream); });
}

void nvte_group_quantize(NVTEGroupedTensor input, NVTEGroupedTensor output,
                         NVTEQuantizationConfig config, cudaStream_t stream) {
  run_group(__func__, input, output, {}, stream, config);
}

void nvte_group_quantize_dbias(NVTEGroupedTensor input, NVTEGroupedTensor output,
                               NVTEGroupedTensor dbias, NVTETensor workspace,
                               NVTEQuantizationConfig config, cudaStream_t stream) {
  run_group(__func__, input, output, {.bias = {{dbias, workspace}}}, stream, config);
}

void nvte_group_scaled_swiglu(NVTEGroupedTensor input, NVTETensor scales, NVTEGroupedTensor output,
                              cudaStream_t stream) {
  guard(__func__, [&] { quantize_scaled_group(input, scales, output, swiglu, stream); });
}

void nvte_group_scaled_clamped_swiglu(NVTEGroupedTensor input, NVTETensor scales,
                                      NVTEGroupedTensor output, float limit, float alpha,
                                      float offset, cudaStream_t stream) {
  guard(__func__, [&] {
    quantize_scaled_group(input, scales, output, clamped_swiglu(limit, alpha, offset), stream);
  });
}
