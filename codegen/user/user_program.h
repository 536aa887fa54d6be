// Users' own programs, as the runtime sees them. docs/kernels.md says what they may contain.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/spec/signature.h"

namespace tilecast::codegen {

using ProgramHash = std::array<std::uint64_t, 2>;

/// A place in a program's text. Both count from 1, columns in bytes.
struct TextPlace {
  unsigned line = 1;
  unsigned column = 1;
};

/// Whether a view's adjacent entries are accessed together, so that its alignment matters. The
/// spec's `row_align` then holds for it if it is transposed, and its `align` if not.
constexpr bool has_vector_accesses(const ViewShape& view) {
  return view.packing == Packing::none && view.per.columns == 1 &&
         (!view.transposed || view.per.rows == 1);
}

struct UserProgram : Signature {
  ProgramHash hash{};
  std::string text;
  TextPlace start;  ///< Of the function.
};

/// Parses and verifies `text`. While the result lives, specs with its hash can be generated.
/// Throws SpecError, with a line and column.
std::shared_ptr<const UserProgram> load_program(std::string_view text);

/// Keeps a program that is already verified, or gives the live one with the same text.
std::shared_ptr<const UserProgram> share_program(UserProgram program);

/// Throws SpecError unless such a program is alive.
std::shared_ptr<const UserProgram> find_program(const ProgramHash& hash);

/// The resolved spec of `program` with `fields`, such as "width=7168 target=sm_90a".
KernelSpec parse_program_spec(const UserProgram& program, std::string_view fields);

}  // namespace tilecast::codegen
