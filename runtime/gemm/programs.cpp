#include "runtime/gemm/programs.h"

#include <algorithm>

#include "runtime/ops/checks.h"
#include "runtime/ops/program_arguments.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::epilogue_operands;
using codegen::Parameter;
using codegen::ProgramKind;

/// A stage's first two slices are multiplied wherever k ends.
constexpr std::int64_t whole_stage_k = 256;

void replace_programs(Config& config, const auto& change) {
  GemmPrograms programs = config.programs ? *config.programs : GemmPrograms();
  change(programs);
  config.programs = programs.epilogue || programs.decoder
                        ? std::make_shared<const GemmPrograms>(std::move(programs))
                        : nullptr;
}

/// Of a view that all rows share: one row for all experts, which has stride 0, or one for each.
Matrix expert_rows(NamedSlot slot, Parameter view, tile::Extents domain) {
  const std::int64_t columns = codegen::stored_shape(view.view, domain).columns;
  const bool shared = view.first_column >= 0 ? slot->rows == 1 : slot->elements() == columns;
  if (shared) domain.rows = 1;
  view.view.per.rows = 1;
  return matrix_of(slot, view, domain);
}

}  // namespace

NamedSlot GemmPrograms::Tensor::data() const {
  const NamedTensor tensor(handle, view->name.c_str());
  check_not_grouped(tensor);
  return tensor[TILECAST_SLOT_DATA];
}

void set_epilogue(Config& config, const Program* program, std::span<const tilecast_tensor> tensors,
                  std::span<const double> scalars) {
  replace_programs(config, [&](GemmPrograms& programs) {
    programs = {.epilogue = nullptr,
                .tensors = {},
                .scalars = {},
                .scalar_positions = {},
                .decoder = programs.decoder};
    if (program == nullptr) return;
    programs.epilogue = program->only("an epilogue");
    const std::vector<Parameter>& views = programs.epilogue->views;
    if (programs.epilogue->slot.kind != ProgramKind::epilogue) {
      refuse("the program is no epilogue, which needs a tile.accumulator and a tile.result");
    }
    const Program::Section& section = program->sections.front();
    // Several views may see one tensor.
    std::vector<std::size_t> positions;
    for (std::size_t i = 0; i < views.size(); ++i) {
      if (views[i].supplied != codegen::Supplied::nothing) continue;
      const std::size_t number =
          std::ranges::find(positions, section.tensors[i]) - positions.begin();
      if (number == positions.size()) positions.push_back(section.tensors[i]);
      programs.tensors.push_back({&views[i], number < tensors.size() ? tensors[number] : nullptr});
    }
    if (tensors.size() != positions.size() || scalars.size() != program->scalars.size()) {
      refuse(
          "the call has {} tensor(s) and {} scalar(s), but beside its accumulator and result the "
          "epilogue takes {} and {}",
          tensors.size(), scalars.size(), positions.size(), program->scalars.size());
    }
    for (const GemmPrograms::Tensor& tensor : programs.tensors) {
      find_tensor(tensor.handle, tensor.view->name.c_str());
    }
    programs.scalars.assign(scalars.begin(), scalars.end());
    programs.scalar_positions = section.scalars;
  });
}

void set_decoder(Config& config, const Program* program) {
  replace_programs(config, [&](GemmPrograms& programs) {
    programs.decoder = program == nullptr ? nullptr : program->only("a decoder");
    if (programs.decoder && programs.decoder->slot.kind != ProgramKind::decoder) {
      refuse("the program is no decoder, which takes codes, scales and a tile.result");
    }
  });
}

void bind_epilogue_arguments(GemmCall& gemm) {
  const GemmPrograms& programs = *gemm.config.programs;
  const std::vector<Parameter>& scalars = programs.epilogue->scalars;
  const auto scalar_operands = std::span(epilogue_operands).subspan(programs.tensors.size());
  fill_slot(gemm.spec, *programs.epilogue);
  check_swaps(*programs.epilogue, gemm.sizes.width);
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    bind_scalar(gemm.call, scalar_operands[i], *programs.epilogue, i, programs.scalars,
                programs.scalar_positions[i]);
  }
  for (std::size_t i = 0; i < programs.tensors.size(); ++i) {
    const Parameter& view = *programs.tensors[i].view;
    const NamedSlot slot = programs.tensors[i].data();
    const bool shared_by_rows = view.view.per.rows == 0;
    tile::Extents domain{
        shared_by_rows ? gemm.sizes.batches : gemm.output[TILECAST_SLOT_DATA]->rows,
        view.view.wrap != 0 ? view.view.wrap : gemm.sizes.width};
    if (view.count >= 0) {
      const auto count = std::ranges::find(scalars, std::size_t(view.count), &Parameter::operand);
      domain.rows = static_cast<std::int64_t>(
          gemm.call.place(scalar_operands[count - scalars.begin()]).address);
    }
    const Matrix matrix =
        shared_by_rows ? expert_rows(slot, view, domain) : matrix_of(slot, view, domain);
    gemm.call.bind(epilogue_operands.at(i), matrix, view.written ? Access::write : Access::read);
    if (shared_by_rows && matrix.rows == 1)
      gemm.call.arguments.set_pitch(epilogue_operands.at(i), 0);
    if (has_vector_accesses(view.view) && view.view.wrap % 2 == 0 && alignment_of(matrix) == 1) {
      gemm.spec.gemm.odd_operands = true;
    }
  }
}

void describe_decoded_formats(GemmCall& gemm) {
  const codegen::UserProgram& decoder = *decoder_of(gemm.config);
  const NamedSlot activations = gemm.activations[TILECAST_SLOT_DATA];
  if (activations->dtype != TILECAST_DTYPE_BF16) {
    fail(TILECAST_ERROR_UNSUPPORTED, "the config has a decoder, so {} must be BF16, but is {}",
         activations.name(), dtype_name(activations->dtype));
  }
  gemm.spec.input = plain_format(activations);
  check_dtype(gemm.weights[TILECAST_SLOT_DATA], decoder.views[0]);
  fill_slot(gemm.spec, decoder);
}

void bind_decoded_scales(GemmCall& gemm) {
  const NamedSlot codes = gemm.weights[TILECAST_SLOT_DATA];
  if (gemm.weights->scale_layout != TILECAST_SCALES_ROW_MAJOR) {
    fail(TILECAST_ERROR_UNSUPPORTED, "the config has a decoder, so {} needs row-major scales",
         gemm.weights.name);
  }
  const Matrix scales = matrix_of(gemm.weights[TILECAST_SLOT_SCALE_INV],
                                  decoder_of(gemm.config)->views[1], {codes->rows, codes->width});
  // The kernel copies aligned words.
  gemm.call.bind_aligned(operands::weight_scales, scales, Access::read, 4);
  gemm.sizes.scale_batch_rows = gemm.sizes.n;
  gemm.sizes.scale_tile_rows = 1;
  gemm.spec.gemm.odd_scales = gemm.call.place(operands::weight_scales).pitch % 4 != 0 ||
                              bytes_of(scales.slot->dtype, scales.width) % 4 != 0 ||
                              codes->width % whole_stage_k != 0;
}

}  // namespace tilecast::runtime
