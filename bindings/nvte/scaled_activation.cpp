// Activations times a scale for each token, and their gradients.
#include "bindings/nvte/activation.h"
#include "bindings/nvte/argument.h"

using namespace tilecast::nvte;

namespace {

constexpr Fusion squared_relu{.activation = TILECAST_ACTIVATION_SRELU};

struct ScaledTensors {
  NVTETensor input;
  NVTETensor scales;
  NVTETensor output;
  NVTETensor grad_scales = nullptr;
};

Matrix values_shaped(NVTETensor handle, const char* name, Extents size) {
  const NamedSlot data = Argument(handle, name).data();
  (void)data.values();
  return size.width == 1 ? data.reshaped(size) : data.exactly(size);
}

void activate_scaled(const Fusion& fusion, const ScaledTensors& given, std::int64_t interleave,
                     cudaStream_t stream) {
  const NamedSlot data = Argument(given.input, "input").data();
  const Matrix input = data.values();
  const std::int64_t parts = fusion.gated ? 2 : 1;
  const Extents result{input.size.rows, input.size.width / parts};
  if (input.size.width % parts != 0) {
    refuse("{} has width {}, but a gated activation needs an even one", data.name(),
           input.size.width);
  }
  if (interleave < 0 || (interleave > 0 && result.width % interleave != 0)) {
    refuse("interleave is {}, but must be 0 or divide the result's width, {}", interleave,
           result.width);
  }
  const bool backward = fusion.gradient.has_value();
  const Extents each{result.rows, 1};
  const Matrix scales = values_shaped(given.scales, "scales", each);
  const Matrix grad = backward ? values_shaped(*fusion.gradient, "grad", result) : Matrix();
  const Matrix output = values_shaped(given.output, backward ? "grad_input" : "output",
                                      backward ? input.size : result);
  const Matrix sums = given.grad_scales == nullptr
                          ? Matrix()
                          : values_shaped(given.grad_scales, "grad_scales", each);
  if (result.elements() == 0) return;

  const std::int64_t length = interleave == 0 ? result.width : interleave;
  const std::int64_t chunks = result.width / length;
  const auto span = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(chunks));
  if (result.rows * span > INT32_MAX) {
    refuse("{} rows in {} chunks each are over the limit of 2^31 - 1", result.rows, span);
  }
  // The chunks of one of a matrix's `count` parts.
  const auto part = [&](Matrix matrix, std::int64_t which, std::int64_t count) {
    if (!matrix.present() || which >= count) return Matrix();
    matrix.stride = count * length;
    return matrix.at(which * length, {result.rows * chunks, length});
  };
  const std::int64_t written = backward ? parts : 1;
  Blanks blanks;
  add_curve(blanks, fusion);
  blanks.insert(blanks.end(), {{"rows", 2 * span},
                               {"span", span},
                               {"chunks", chunks},
                               {"in", element_type(input.dtype)},
                               {"widen", conversion(input.dtype)},
                               {"grad", element_type(grad.dtype)},
                               {"widen_grad", conversion(grad.dtype)},
                               {"weight", element_type(scales.dtype)},
                               {"widen_weight", conversion(scales.dtype)},
                               {"out", element_type(output.dtype)},
                               {"narrow", conversion(output.dtype)},
                               {"sum", element_type(sums.dtype)},
                               {"narrow_sum", conversion(sums.dtype)},
                               lines("if_backward", backward),
                               lines("if_halves", written == 2),
                               lines("if_sums", sums.present())});
  Program(programs::scaled_activation, blanks)
      .run({result.rows * span, length},
           {part(input, 0, parts), part(input, 1, parts), part(grad, 0, 1), scales,
            part(output, 0, written), part(output, 1, written), sums},
           {static_cast<double>(result.rows * chunks)}, stream);
}

void run_scaled(const char* call, const Fusion& fusion, const ScaledTensors& given,
                std::int64_t interleave, cudaStream_t stream) {
  guard(call, [&] { activate_scaled(fusion, given, interleave, stream); });
}

}  // namespace

void nvte_scaled_srelu(NVTETensor input, NVTETensor scales, NVTETensor output,
                       cudaStream_t stream) {
  run_scaled(__func__, squared_relu, {input, scales, output}, 0, stream);
}

void nvte_scaled_dsrelu(NVTETensor grad, NVTETensor input, NVTETensor scales, NVTETensor grad_input,
                        NVTETensor grad_scales, cudaStream_t stream) {
  run_scaled(__func__, backward(squared_relu, grad), {input, scales, grad_input, grad_scales}, 0,
             stream);
}

void nvte_scaled_swiglu(NVTETensor input, NVTETensor scales, NVTETensor output, int64_t interleave,
                        cudaStream_t stream) {
  run_scaled(__func__, swiglu, {input, scales, output}, interleave, stream);
}

void nvte_scaled_dswiglu(NVTETensor grad, NVTETensor input, NVTETensor scales,
                         NVTETensor grad_input, NVTETensor grad_scales, int64_t interleave,
                         cudaStream_t stream) {
  run_scaled(__func__, backward(swiglu, grad), {input, scales, grad_input, grad_scales}, interleave,
             stream);
}

void nvte_scaled_situglu(NVTETensor input, NVTETensor scales, NVTETensor output, float beta1,
                         float beta2, int64_t interleave, cudaStream_t stream) {
  run_scaled(__func__, situ_glu(beta1, beta2), {input, scales, output}, interleave, stream);
}

void nvte_scaled_dsituglu(NVTETensor grad, NVTETensor input, NVTETensor scales,
                          NVTETensor grad_input, NVTETensor grad_scales, float beta1, float beta2,
                          int64_t interleave, cudaStream_t stream) {
  run_scaled(__func__, backward(situ_glu(beta1, beta2), grad),
             {input, scales, grad_input, grad_scales}, interleave, stream);
}

void nvte_scaled_clamped_swiglu(NVTETensor input, NVTETensor scales, NVTETensor output, float limit,
                                float alpha, float offset, int64_t interleave,
                                cudaStream_t stream) {
  run_scaled(__func__, clamped_swiglu(limit, alpha, offset), {input, scales, output}, interleave,
             stream);
}

void nvte_scaled_clamped_dswiglu(NVTETensor grad, NVTETensor input, NVTETensor scales,
                                 NVTETensor grad_input, NVTETensor grad_scales, float limit,
                                 float alpha, float offset, int64_t interleave,
                                 cudaStream_t stream) {
  run_scaled(__func__, backward(clamped_swiglu(limit, alpha, offset), grad),
             {input, scales, grad_input, grad_scales}, interleave, stream);
}
