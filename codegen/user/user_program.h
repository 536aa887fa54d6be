// Users' own programs, as the runtime sees them. docs/kernels.md says what they may contain.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/spec/arguments.h"
#include "codegen/spec/signature.h"

namespace tilecast::codegen {

using ProgramHash = std::array<std::uint64_t, 2>;

inline constexpr std::size_t member_tables = operands::offsets + 1 - operands::first_dims;

/// A place in a program's text. Both count from 1, columns in bytes.
struct TextPlace {
  unsigned line = 1;
  unsigned column = 1;
};

/// Whether a grouped tensor holds the view as it does data, at its members' offsets.
constexpr bool has_each_element(const ViewShape& view) {
  return view.per == tile::Extents{1, 1} && view.pad == view.per && view.packing == Packing::none;
}

/// The operand of the argument at `position`. Those of members' dims and offsets are passed over.
constexpr Operand operand_at(std::size_t position, const KernelSpec& spec) {
  const bool after = spec.members == Members::grouped && position >= operands::first_dims;
  return {static_cast<std::uint8_t>(position + (after ? member_tables : 0))};
}

/// A kernel, or what it is in a GEMM.
enum class ProgramKind : std::uint8_t { kernel, epilogue, decoder };

/// What a GEMM's schedule needs to know of a program, beside its signature.
struct SlotFacts {
  ProgramKind kind = ProgramKind::kernel;
  std::uint8_t exchanges = 0;  ///< Gemm::epilogue_exchanges.
  bool table = false;          ///< Gemm::decoder_table.
};

struct UserProgram : Signature {
  SlotFacts slot;
  ProgramHash hash{};
  std::string text;
  TextPlace start;  ///< Of the function.

  /// The text has no comments.
  [[nodiscard]] bool asserts() const { return text.find("tile.assert") != std::string::npos; }
};

/// Parses and verifies `text`. While the result lives, specs with its hash can be generated.
/// Throws SpecError, with a line and column.
std::shared_ptr<const UserProgram> load_program(std::string_view text);

/// Keeps a program that is already verified, or gives the live one with the same text.
std::shared_ptr<const UserProgram> share_program(UserProgram program);

bool is_alive(const ProgramHash& hash);
/// Throws SpecError unless such a program is alive.
std::shared_ptr<const UserProgram> find_program(const ProgramHash& hash);

/// Throws SpecError unless the program can run over members that share the views which `spec` says.
/// Gives the number of the first view that has their capacity.
std::size_t check_members(const UserProgram& program, const KernelSpec& spec);

/// Makes an epilogue or a decoder that of a GEMM, and sets the fields that follow from it.
void fill_slot(KernelSpec& gemm, const UserProgram& program);

/// The hashes of the users' programs that `spec` runs.
std::vector<ProgramHash> programs_of(const KernelSpec& spec);

/// The resolved spec of `program` with `fields`, such as "width=7168 target=sm_90a".
KernelSpec parse_program_spec(const UserProgram& program, std::string_view fields);

}  // namespace tilecast::codegen
