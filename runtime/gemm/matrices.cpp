// The three matrices of a GEMM: their formats, shapes and places.
#include <algorithm>
#include <bit>

#include "runtime/gemm/gemm_call.h"
#include "runtime/gemm/programs.h"
#include "runtime/gemm/repack.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/job.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

constexpr std::int64_t max_extent = std::int64_t{1} << 24;
constexpr std::int64_t row_alignment = 16;

NamedSlot rowwise_data(NamedTensor tensor) {
  check_not_grouped(tensor);
  const NamedSlot data = tensor[TILECAST_SLOT_DATA];
  if (const NamedSlot leading = leading_data(tensor); leading.slot != data.slot) {
    fail(TILECAST_ERROR_UNSUPPORTED, "only {} is set, but a GEMM needs {}", leading.name(),
         data.name());
  }
  check_present(data);
  return data;
}

void check_rows(NamedSlot data) {
  if (data->rows > max_gemm_rows) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has {} rows, over the limit of {}", data.name(),
         data->rows, max_gemm_rows);
  }
}

bool is_fp8(NamedSlot data) { return is_fp8(format_of(data->dtype)); }

codegen::Format operand_format(NamedSlot data) {
  if (is_fp8(data)) return format_of(data->dtype);
  if (data->dtype != TILECAST_DTYPE_FP16 && data->dtype != TILECAST_DTYPE_BF16) {
    refuse("{} is {}, but must be FP16, BF16, E4M3 or E5M2, or the codes of an MX or NVFP4 recipe",
           data.name(), dtype_name(data->dtype));
  }
  return plain_format(data);
}

/// For weights that the matrix instruction takes as they are.
void describe_native_formats(GemmCall& gemm, NamedSlot activations, NamedSlot weights) {
  if (has_byte_scales(gemm.activations)) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe, so {} must be quantized too, but is {} in the {} recipe",
         gemm.activations.name, recipe_name(gemm.activations->recipe), gemm.weights.name,
         dtype_name(weights->dtype), recipe_name(gemm.weights->recipe));
  }
  gemm.spec.input = operand_format(activations);
  gemm.spec.gemm.weights = operand_format(weights);
  if (!is_fp8(activations)) {
    check_same_dtype(weights, activations);
  } else if (!is_fp8(weights)) {
    refuse("{} is {}, but must be E4M3 or E5M2, as {} is FP8", weights.name(),
           dtype_name(weights->dtype), activations.name());
  }
}

void describe_expanded_formats(GemmCall& gemm, NamedSlot activations) {
  codegen::KernelSpec& spec = gemm.spec;
  if (has_byte_scales(gemm.activations)) {
    quantized_format(activations);
    spec.input = codegen::Format::bf16;
  } else {
    spec.input = operand_format(activations);
  }
  const codegen::WeightOrder order = gemm.weights->weight_order;
  if (order != codegen::WeightOrder::standard &&
      (order == codegen::WeightOrder::for_fp8) != is_fp8(spec.input)) {
    refuse(
        "{} is repacked for {} activations, but {} is {} in the {} recipe; give it such "
        "activations, or restore the weights and repack them for these",
        gemm.weights.name, order == codegen::WeightOrder::for_fp8 ? "FP8" : "BF16 or FP16",
        activations.name(), dtype_name(activations->dtype), recipe_name(gemm.activations->recipe));
  }
  describe_repacked(gemm.weights, spec);
  spec.gemm.repacked =
      order != codegen::WeightOrder::standard || repacks_first(gemm.weights, spec.input);
}

codegen::Format output_format(NamedSlot data) {
  if (is_plain(data->dtype)) return plain_format(data);
  if (info(format_of(data->dtype)).kind != TILECAST_KIND_CODE) {
    refuse("{} is {}, but must be FP32, FP16, BF16 or the codes of its recipe", data.name(),
           dtype_name(data->dtype));
  }
  return quantized_format(data);
}

/// The elements in 16 bytes.
std::int64_t row_unit(NamedSlot data) { return row_alignment * 8 / dtype_bits(data->dtype); }

std::int64_t k_unit(NamedSlot weights) { return std::max<std::int64_t>(row_unit(weights), 16); }

void check_extent(NamedSlot weights, const char* name, std::int64_t extent, std::int64_t unit) {
  if (extent == 0 || extent % unit != 0) {
    refuse("{} has shape {}, but {} must be a positive multiple of {}, not {}", weights.name(),
           weights.shape_text(), name, unit, extent);
  }
  if (extent > max_extent) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has shape {}, so {} is over the limit of {}",
         weights.name(), weights.shape_text(), name, max_extent);
  }
}

/// The stride of a single row means nothing, and frameworks leave any value there.
Matrix matrix_of(NamedSlot data) {
  return {data, data->rows, data->width, data->dense() ? data->width : data->row_stride()};
}

/// Where an operand has k as its rows.
void measure_transposed(GemmCall& gemm, NamedSlot activations, NamedSlot weights, bool batched) {
  codegen::Gemm& kernel = gemm.spec.gemm;
  const bool by_k = kernel.transposed_weights;
  const char* option = by_k ? "config.transposed_weights" : "config.transposed_activations";
  if (kernel.expands() || is_quantized(gemm.spec.input) || kernel.gated) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} needs two BF16 or two FP16 operands, and no gate", option);
  }
  if (kernel.transposed_activations &&
      (batched || activations->shape.size() != 2 || gemm.config.token_scales != nullptr)) {
    refuse(
        "config.transposed_activations needs tilecast_gemm, activations of [k, m], and no "
        "token_scales");
  }
  const std::int64_t rows = check_weights_shape(weights, batched, by_k);
  const auto [n, k] = by_k ? std::pair(weights->width, rows) : std::pair(rows, weights->width);
  const auto [m, own_k] = kernel.transposed_activations
                              ? std::pair(activations->width, activations->rows)
                              : std::pair(activations->rows, activations->width);
  if (own_k != k) {
    refuse("{} has shape {}, but with {} needs the k = {} of {}, which has shape {}",
           activations.name(), activations.shape_text(), option, k, weights.name(),
           weights.shape_text());
  }
  if (kernel.transposed_activations) check_extent(activations, "m", m, 16);
  gemm.sizes.source_rows = static_cast<std::uint32_t>(m);
  gemm.sizes.n = static_cast<std::uint32_t>(n);
  gemm.sizes.k_bytes = static_cast<std::uint32_t>(2 * k);
  gemm.sizes.batches = static_cast<std::uint32_t>(weights->rows / rows);
}

void measure_operands(GemmCall& gemm, NamedSlot activations, NamedSlot weights, bool batched) {
  const std::int64_t n = check_weights_shape(weights, batched);
  if (activations->width != weights->width) {
    refuse("{} has shape {}, but needs the width k = {} of {}, which has shape {}",
           activations.name(), activations.shape_text(), weights->width, weights.name(),
           weights.shape_text());
  }
  codegen::GemmSizes& sizes = gemm.sizes;
  sizes.source_rows = static_cast<std::uint32_t>(activations->rows);
  sizes.n = static_cast<std::uint32_t>(n);
  sizes.k_bytes = static_cast<std::uint32_t>(bytes_of(dtype_of(gemm.spec.input), weights->width));
  sizes.batches = static_cast<std::uint32_t>(weights->rows / n);
}

}  // namespace

std::int64_t check_weights_shape(NamedSlot weights, bool batched, bool transposed) {
  const std::size_t rank = batched ? 3 : 2;
  if (weights->shape.size() != rank) {
    refuse("{} has shape {}, but must be {}", weights.name(), weights.shape_text(),
           batched ? "[batches, n, k]; tilecast_gemm takes [n, k]"
                   : "[n, k]; tilecast_batched_gemm takes [batches, n, k]");
  }
  const std::int64_t n = weights->shape[rank - 2];
  check_extent(weights, transposed ? "k" : "n", n, 16);
  check_extent(weights, transposed ? "n" : "k", weights->width, k_unit(weights));
  if (weights->rows == 0) {
    refuse("{} has shape {}, but needs at least one batch", weights.name(), weights.shape_text());
  }
  if (weights->rows > max_weight_rows) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has shape {}, so batches * n is over the limit of {}",
         weights.name(), weights.shape_text(), max_weight_rows);
  }
  return n;
}

void bind_operand(Call& call, codegen::Operand operand, NamedSlot data, Access access) {
  const Matrix matrix = matrix_of(data);
  call.bind_aligned(operand, matrix, access, row_alignment);
  if (matrix.stride % row_unit(data) != 0) {
    refuse("{} has row_stride {}, but its rows must be a multiple of {} bytes apart", data.name(),
           data->row_stride(), row_alignment);
  }
}

void bind_operands(GemmCall& gemm, bool batched) {
  const NamedSlot activations = rowwise_data(gemm.activations);
  const NamedSlot weights = rowwise_data(gemm.weights);
  const bool repacked = gemm.weights->weight_order != codegen::WeightOrder::standard;
  const codegen::Format operand =
      has_byte_scales(gemm.activations) ? codegen::Format::bf16 : format_of(activations->dtype);
  if (decoder_of(gemm.config) != nullptr) {
    if (repacked) {
      refuse("{} is repacked, but the config's decoder takes the standard order",
             gemm.weights.name);
    }
    describe_decoded_formats(gemm);
  } else if (repacked || is_decoded(weights_format(gemm.weights), operand)) {
    describe_expanded_formats(gemm, activations);
  } else {
    describe_native_formats(gemm, activations, weights);
  }
  codegen::Gemm& kernel = gemm.spec.gemm;
  kernel.transposed_activations = gemm.config.transposed_activations;
  kernel.transposed_weights = gemm.config.transposed_weights;
  (kernel.has_transposed() ? measure_transposed : measure_operands)(gemm, activations, weights,
                                                                    batched);
  check_rows(activations);
  if (!has_byte_scales(gemm.activations)) {
    bind_operand(gemm.call, operands::activations, activations);
  }
  bind_operand(gemm.call, operands::weights, weights);
  gemm.spec.gemm.fast_accumulation = gemm.config.fast_accumulation;
}

void bind_output(GemmCall& gemm) {
  const NamedSlot data = rowwise_data(gemm.output);
  for (const tilecast_slot which :
       {TILECAST_SLOT_COLUMNWISE_DATA, TILECAST_SLOT_AMAX, TILECAST_SLOT_COLUMNWISE_AMAX}) {
    const bool is_read =
        which == TILECAST_SLOT_AMAX && gemm.output->recipe == TILECAST_RECIPE_NVFP4;
    if (const NamedSlot slot = gemm.output[which]; slot->present() && !is_read) {
      fail(TILECAST_ERROR_UNSUPPORTED, "{} is set, but a GEMM cannot write it: empty the slot",
           slot.name());
    }
  }
  gemm.spec.output = output_format(data);

  codegen::GemmSizes& sizes = gemm.sizes;
  sizes.width = gemm.spec.gemm.gated ? sizes.n / 2 : sizes.n;
  if (data->width != sizes.width) {
    refuse("{} has shape {}, but needs the width {} = {}", data.name(), data.shape_text(),
           gemm.spec.gemm.gated ? "of a gated activation, n / 2" : "n", sizes.width);
  }
  check_rows(data);
  const Matrix matrix = matrix_of(data);
  if (is_paired(gemm.spec.output) && matrix.stride % 2 != 0) {
    refuse("{} is E2M1, stored two to a byte, so its row stride must be even, but is {}",
           data.name(), matrix.stride);
  }
  gemm.call.bind(operands::output, matrix, Access::write);
  gemm.spec.align = alignment_of(matrix);
  describe_output_width(gemm.spec, data->width);
}

void leave_out_padding(GemmCall& gemm) {
  const Config& config = gemm.config;
  if (config.valid_n == 0 && config.valid_k == 0) return;
  codegen::Gemm& kernel = gemm.spec.gemm;
  if (kernel.has_transposed() || config.grouped_along_k || config.programs ||
      gemm.weights->weight_order != codegen::WeightOrder::standard) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "config.{} is set, but is not for transposed or repacked operands, grouped_along_k, an "
         "epilogue or a decoder; fill the padding with zeros instead",
         config.valid_n != 0 ? "valid_n" : "valid_k");
  }
  const NamedSlot weights = gemm.weights[TILECAST_SLOT_DATA];
  codegen::GemmSizes& sizes = gemm.sizes;
  const auto check = [&](char axis, std::int64_t valid, std::int64_t extent, std::int64_t unit) {
    if (valid > extent) {
      refuse("config.valid_{0} is {1}, but must be at most {0} = {2}", axis, valid, extent);
    }
    if (valid % unit != 0) {
      refuse("config.valid_{} is {}, but must be a multiple of {}", axis, valid, unit);
    }
  };
  const std::int64_t rows_per_column = kernel.gated ? 2 : 1;
  check('n', config.valid_n, sizes.n, rows_per_column);
  check('k', config.valid_k, weights->width, k_unit(weights));
  if (config.valid_n != 0) {
    sizes.padding_columns =
        sizes.width - static_cast<std::uint32_t>(config.valid_n / rows_per_column);
    kernel.padded_n = sizes.padding_columns != 0;
  }
  // Kernels find rows and scales by their pitches, so to them this is only a shorter k.
  sizes.k_bytes = static_cast<std::uint32_t>(bytes_of(dtype_of(gemm.spec.input), gemm.valid_k()));
}

void describe_output_width(codegen::KernelSpec& spec, std::int64_t width) {
  spec.align = std::min(spec.align, alignment_of(width));
  spec.gemm.width_unit = 1U << std::countr_zero(static_cast<std::uint64_t>(width) | 256U);
}

}  // namespace tilecast::runtime
