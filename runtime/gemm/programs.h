// A user's epilogue and decoder: how a config holds them, and a GEMM binds them.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/gemm/gemm_call.h"
#include "runtime/ops/program_sections.h"

namespace tilecast::runtime {

/// Never changes, so that plans can share it.
struct GemmPrograms {
  struct Tensor {
    const codegen::Parameter* view;
    tilecast_tensor handle;

    [[nodiscard]] NamedSlot data() const;
  };

  std::shared_ptr<const codegen::UserProgram> epilogue;
  /// For each of its views that the GEMM does not supply.
  std::vector<Tensor> tensors;
  /// As they were given, and for each of the epilogue's own its position among those.
  std::vector<double> scalars;
  std::vector<std::size_t> scalar_positions;
  std::shared_ptr<const codegen::UserProgram> decoder;
};

/// A null `program` removes the config's.
void set_epilogue(Config& config, const Program* program, std::span<const tilecast_tensor> tensors,
                  std::span<const double> scalars);
void set_decoder(Config& config, const Program* program);

/// These two are null if the config has none.
inline const codegen::UserProgram* epilogue_of(const Config& config) {
  return config.programs ? config.programs->epilogue.get() : nullptr;
}
inline const codegen::UserProgram* decoder_of(const Config& config) {
  return config.programs ? config.programs->decoder.get() : nullptr;
}

void bind_epilogue_arguments(GemmCall& gemm);
void describe_decoded_formats(GemmCall& gemm);
void bind_decoded_scales(GemmCall& gemm);

}  // namespace tilecast::runtime
