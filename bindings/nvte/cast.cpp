#include "bindings/nvte/cast.h"

#include <algorithm>

#include "bindings/nvte/activation.h"
#include "bindings/nvte/describe.h"
#include "bindings/nvte/list.h"

namespace tilecast::nvte {
namespace {

Matrix values_of(Argument input, Argument output, bool gated) {
  const Matrix values = input.data().values();
  // Transformer Engine's other quantizers do not look, so programs may have scales left there.
  if (gated || output->mode == NVTE_DELAYED_TENSOR_SCALING ||
      output->mode == NVTE_NVFP4_1D_SCALING) {
    check_unscaled(input);
  }
  if (gated && values.size.width % 2 != 0) {
    refuse("{} has width {}, but a gated activation needs an even one", input.data().name(),
           values.size.width);
  }
  return values;
}

/// Takes each 128 columns, and each 128 rows, as a matrix whose scales are one line of the grid.
void quantize_unpadded(const Matrix& values, Argument output, const Description& whole,
                       const Options& options, cudaStream_t stream) {
  const auto [rows, width] = values.size;
  const auto columns_of = [](Matrix matrix, std::int64_t first) {
    matrix.stride = matrix.size.width;
    return matrix.at(first, {matrix.size.rows, std::min(fp8_block, matrix.size.width - first)});
  };
  const auto line_of = [](const Matrix& scales, std::int64_t first, std::int64_t length) {
    Matrix line = scales.at(first / fp8_block * scales.stride, {length, 1});
    line.stride = 0;
    return line;
  };
  List list;
  const auto add = [&](const Matrix& part, const Description& described) {
    list.add(output.stage(Role::source, part), part.dtype, output.stage(Role::member, described),
             std::nullopt);
  };
  for (std::int64_t first = 0; whole[TILECAST_SLOT_DATA].present() && first < width;
       first += fp8_block) {
    Description part{.recipe = whole.recipe, .slots = {}};
    part[TILECAST_SLOT_DATA] = columns_of(whole[TILECAST_SLOT_DATA], first);
    part[TILECAST_SLOT_SCALE_INV] = line_of(whole[TILECAST_SLOT_SCALE_INV], first, rows);
    add(columns_of(values, first), part);
  }
  const Matrix& transposed = whole[TILECAST_SLOT_COLUMNWISE_DATA];
  for (std::int64_t first = 0; transposed.present() && first < rows; first += fp8_block) {
    Description part{.recipe = whole.recipe, .slots = {}};
    part[TILECAST_SLOT_COLUMNWISE_DATA] = columns_of(transposed, first);
    part[TILECAST_SLOT_COLUMNWISE_SCALE_INV] =
        line_of(whole[TILECAST_SLOT_COLUMNWISE_SCALE_INV], first, width);
    add(values.at(first * width, {std::min(fp8_block, rows - first), width}), part);
  }
  list.run(tilecast_quantize_list, options, stream);
}

/// Such outputs all write one spare number, which the members of a native list may not share.
bool discards_inverse(Argument output, const Description& described) {
  const auto discards = [&](tilecast_slot slot, NVTETensorParam param) {
    return described[slot].present() && output[param].pointer() == nullptr;
  };
  return discards(TILECAST_SLOT_SCALE_INV, kNVTERowwiseScaleInv) ||
         discards(TILECAST_SLOT_COLUMNWISE_SCALE_INV, kNVTEColumnwiseScaleInv);
}

bool has_square_mx(Argument output, const Settings& settings) {
  return settings.mxfp8_2d != 0 && output->mode == NVTE_MXFP8_1D_SCALING;
}

bool is_query(const BiasGradient& bias) {
  return Argument(bias.workspace, "workspace").data().pointer() == nullptr;
}

void quantize_with_sums(const Staged& source, const Staged& target, std::int64_t width,
                        const BiasGradient& bias, Options& options, cudaStream_t stream) {
  const Argument workspace(bias.workspace, "workspace");
  const Argument dbias(bias.sums, "dbias");
  dbias.data().check_elements({1, width});
  const Staged sums = width == 0 ? Staged() : dbias.stage();
  options.set_tensor(TILECAST_CONFIG_BIAS_GRADIENT, sums.handle());
  if (is_query(bias)) {
    std::size_t bytes = 0;
    check(tilecast_quantize_workspace_size(source.handle(), target.handle(), target.config(options),
                                           &bytes));
    const std::int64_t row_bytes = std::max<std::int64_t>(width, 1) * sizeof(float);
    return workspace.request(kNVTEFloat32,
                             {ceil_div(static_cast<std::int64_t>(bytes), row_bytes), width});
  }
  const Staged scratch = workspace.stage();
  options.set_tensor(TILECAST_CONFIG_WORKSPACE, scratch.handle());
  check(tilecast_quantize(source.handle(), target.handle(), target.config(options), stream));
}

}  // namespace

void quantize(NVTETensor input_handle, NVTETensor output_handle, const Settings& settings,
              const Fusion& fusion, cudaStream_t stream) {
  const Argument input(input_handle, "input");
  const Argument output(output_handle, "output");
  const Matrix values = values_of(input, output, fusion.gated);
  Matrix result = values;
  if (fusion.gated && !fusion.gradient) result.size.width /= 2;
  const Staged target = fusion.bias && is_query(*fusion.bias)
                            ? output.stage(Role::planned, describe_planned(output, result.size))
                            : stage_output(output, result, settings, fusion.gated);

  if (const bool square = has_square_mx(output, settings); square || !fusion.is_native()) {
    Activation job{.fusion = fusion, .input = values, .noop = noop_flag(settings.noop)};
    if (fusion.gradient) {
      const NamedSlot grad = Argument(*fusion.gradient, "grad").data();
      grad.check_dtype({input.data().dtype()});
      job.gradient = grad.exactly({values.size.rows, values.size.width / 2});
    }
    return job.quantize(target->described(), square, stream);
  }
  check_numbers(fusion);
  CallOptions options(settings);
  if (lacks_padding(target->described()) && fusion.activation == TILECAST_ACTIVATION_NONE &&
      !fusion.bias) {
    return quantize_unpadded(values, output, target->described(), options, stream);
  }
  options.set_int(TILECAST_CONFIG_ACTIVATION, fusion.activation);
  options.set_int(TILECAST_CONFIG_GATED, fusion.gated);
  if (fusion.numbers) {
    options.set_float(TILECAST_CONFIG_LIMIT, fusion.numbers->limit);
    options.set_float(TILECAST_CONFIG_ALPHA, fusion.numbers->alpha);
  }
  const Staged gradient = fusion.gradient ? Argument(*fusion.gradient, "grad").stage() : Staged();
  options.set_tensor(TILECAST_CONFIG_GRADIENT, gradient.handle());
  const Staged source = input.stage();
  if (fusion.bias) {
    return quantize_with_sums(source, target, result.size.width, *fusion.bias, options, stream);
  }
  check(tilecast_quantize(source.handle(), target.handle(), target.config(options), stream));
}

void quantize_many(const NVTETensor* inputs, const NVTETensor* outputs, std::size_t count,
                   const Settings& settings, cudaStream_t stream) {
  if (count == 0) return;
  required(inputs, "inputs");
  required(outputs, "outputs");
  List list;
  std::vector<std::size_t> singles;
  for_each_member(count, [&](std::size_t i) {
    const Argument output(outputs[i], "output");
    const Argument input(inputs[i], "input");
    const Matrix values = values_of(input, output, false);
    Staged target = stage_output(output, values, settings, false);
    if (values.size.elements() == 0) return;
    // A native list gives each member other random bits than a call of its own would.
    if (settings.stochastic != 0 || has_square_mx(output, settings) ||
        lacks_padding(target->described()) || discards_inverse(output, target->described())) {
      return singles.push_back(i);
    }
    list.add(input.stage(), values.dtype, std::move(target), i);
  });
  const CallOptions options(settings);
  const std::size_t lists = list.empty() ? 0 : 1;
  all_or_none(lists + singles.size(), [&](std::size_t step) {
    if (step < lists) return list.run(tilecast_quantize_list, options, stream);
    visit_member(singles[step - lists],
                 [&](std::size_t i) { quantize(inputs[i], outputs[i], settings, {}, stream); });
  });
}

void dequantize(NVTETensor input_handle, NVTETensor output_handle, cudaStream_t stream) {
  const Argument input(input_handle, "input");
  const Argument output(output_handle, "output");
  const Matrix values = output.data().values();
  check_unscaled(output);
  const Staged source = input.stage(Role::dequantized, {values.size.rows, values.size.width},
                                    [&] { return describe_input(input, values.size); });
  const Staged target = output.stage();
  check(tilecast_dequantize(source.handle(), target.handle(), stream));
}

}  // namespace tilecast::nvte
