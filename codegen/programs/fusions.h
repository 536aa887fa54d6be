// What happens to the input before it is quantized, as docs/formats.md states it.
#pragma once

#include "codegen/programs/builder.h"

namespace tilecast::codegen {

/// Where an activation of activations.h is used.
struct ActivationSite {
  [[nodiscard]] Tile alpha() const {
    return own_alpha.value ? own_alpha : p.scalar(operands::alpha);
  }
  [[nodiscard]] Tile limit() const { return p.scalar(operands::limit); }
  /// Of rate * x.
  [[nodiscard]] Tile sigmoid(Tile x, Tile rate) const;
  [[nodiscard]] Curve<Tile> f(Activation activation, Tile x) const;
  [[nodiscard]] Curve<Tile> h(Activation activation, Tile x) const;
  [[nodiscard]] Tile gated(Activation activation, Tile gate, Tile up) const;
  /// The gradient of x, or those of the gate and of up, from that of the result.
  [[nodiscard]] Tile gradient(Activation activation, Tile x, Tile of_result) const;
  [[nodiscard]] std::pair<Tile, Tile> gated_gradients(Activation activation, Tile gate, Tile up,
                                                      Tile of_result) const;

  Program& p;
  bool hides_nan = false;
  /// Takes the hardware's exponential, where each instruction keeps the tensor cores waiting.
  bool rough = false;
  Tile own_alpha = {};
};

/// Loads the input and applies the spec's prologue, with its stores. The result is in f32.
Tile fused_input(Program& p, const KernelSpec& spec);

}  // namespace tilecast::codegen
