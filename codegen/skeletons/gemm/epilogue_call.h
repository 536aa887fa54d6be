// How a main loop calls its epilogue, which may be any tile program.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tilecast::codegen {

/// How the kernel finds an operand for the expert and the tile that it works on.
enum class EpilogueRole : std::uint8_t {
  whole,          ///< As the call gave it.
  up_channels,    ///< A vector with an entry for each row of the weights: the expert's up rows.
  gate_channels,  ///< Likewise its gate rows.
  expert_number,  ///< An f32 for each expert, which the program gets as a scalar.
  expert_row,     ///< A matrix with a row for each expert; a pitch of 0 gives all the same.
  output_scales,  ///< Their pitch may follow the rows in use.
};

struct EpilogueParameter {
  std::string name;
  std::string type;  ///< In C.
  /// Its index among the call's arguments; nothing if the main loop has a value of this name.
  std::optional<std::size_t> argument;
  EpilogueRole role = EpilogueRole::whole;
  float absent = 0;  ///< The expert's number, where the call gives none.
};

/// The lowered tile program: a function called `epilogue`.
struct Epilogue {
  std::string source;
  std::vector<EpilogueParameter> parameters;
  std::int64_t shared_bytes = 0;
};

/// Defines `EpilogueOperands`, which is read once for each tile, and `run_epilogue` for each step.
std::string epilogue_call(const Epilogue& epilogue);

}  // namespace tilecast::codegen
