// The exported functions that are a quantization with some fusion.
#include "bindings/nvte/cast.h"
#include "bindings/nvte/error.h"

using namespace tilecast::nvte;

namespace {

void run(const char* call, NVTETensor input, NVTETensor output, const Fusion& fusion,
         cudaStream_t stream, NVTETensor noop = nullptr) {
  guard(call, [&] { quantize(input, output, {.noop = noop}, fusion, stream); });
}

}  // namespace

// The rest of each macro's arguments are the fields of a Fusion.

#define FORWARD(name, ...)                                              \
  void name(NVTETensor input, NVTETensor output, cudaStream_t stream) { \
    run(__func__, input, output, {__VA_ARGS__}, stream);                \
  }

#define BACKWARD(name, ...)                                                              \
  void name(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream) { \
    run(__func__, input, output, {__VA_ARGS__, .gradient = grad}, stream);               \
  }

#define BACKWARD_WITH_SUMS(name, ...)                                                           \
  void name(NVTETensor grad, NVTETensor input, NVTETensor output, NVTETensor dbias,             \
            NVTETensor workspace, cudaStream_t stream) {                                        \
    run(__func__, input, output, {__VA_ARGS__, .gradient = grad, .bias = {{dbias, workspace}}}, \
        stream);                                                                                \
  }

#define WITH_SUMS(name)                                                                  \
  void name(NVTETensor input, NVTETensor output, NVTETensor dbias, NVTETensor workspace, \
            cudaStream_t stream) {                                                       \
    run(__func__, input, output, {.bias = {{dbias, workspace}}}, stream);                \
  }

// The output's slots choose the directions, so a name with "transpose" is only another name.
#define ACTIVATION(plain, glu, native)                                         \
  FORWARD(nvte_##plain, .activation = native)                                  \
  BACKWARD(nvte_d##plain, .activation = native)                                \
  BACKWARD_WITH_SUMS(nvte_quantize_dbias_d##plain, .activation = native)       \
  BACKWARD_WITH_SUMS(nvte_cast_transpose_dbias_d##plain, .activation = native) \
  FORWARD(nvte_##glu, .activation = native, .gated = true)                     \
  BACKWARD(nvte_d##glu, .activation = native, .gated = true)                   \
  BACKWARD(nvte_d##glu##_cast_transpose, .activation = native, .gated = true)

ACTIVATION(gelu, geglu, TILECAST_ACTIVATION_GELU)
ACTIVATION(silu, swiglu, TILECAST_ACTIVATION_SILU)
ACTIVATION(relu, reglu, TILECAST_ACTIVATION_RELU)
ACTIVATION(qgelu, qgeglu, TILECAST_ACTIVATION_QGELU)
ACTIVATION(srelu, sreglu, TILECAST_ACTIVATION_SRELU)

FORWARD(nvte_quantize, .activation = TILECAST_ACTIVATION_NONE)
FORWARD(nvte_cast_transpose, .activation = TILECAST_ACTIVATION_NONE)
WITH_SUMS(nvte_quantize_dbias)
WITH_SUMS(nvte_cast_transpose_dbias)

void nvte_clamped_swiglu(NVTETensor input, NVTETensor output, float limit, float alpha,
                         cudaStream_t stream) {
  run(__func__, input, output,
      {.activation = TILECAST_ACTIVATION_CLAMPED_SWIGLU, .gated = true, .clamp = {{limit, alpha}}},
      stream);
}

void nvte_clamped_dswiglu(NVTETensor grad, NVTETensor input, NVTETensor output, float limit,
                          float alpha, cudaStream_t stream) {
  run(__func__, input, output,
      {.activation = TILECAST_ACTIVATION_CLAMPED_SWIGLU,
       .gated = true,
       .gradient = grad,
       .clamp = {{limit, alpha}}},
      stream);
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
