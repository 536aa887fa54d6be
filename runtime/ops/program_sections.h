// A user's text: one or more functions, which run in order and share arguments by their names.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/user/user_program.h"

namespace tilecast::runtime {

inline constexpr std::size_t max_sections = 6;

struct Program {
  struct Section {
    std::shared_ptr<const codegen::UserProgram> kernel;
    /// For each of its views, and of its scalars, the position among the launch's.
    std::vector<std::size_t> tensors;
    std::vector<std::size_t> scalars;
  };
  struct Argument {
    std::string name;
    bool written = false;
  };

  /// The one function, for `use`, such as "an epilogue". Refuses a text that has several.
  [[nodiscard]] const std::shared_ptr<const codegen::UserProgram>& only(const char* use) const;

  std::vector<Section> sections;
  std::vector<Argument> tensors;
  std::vector<Argument> scalars;
};

using LoadKernel = std::function<std::shared_ptr<const codegen::UserProgram>(std::string_view)>;

/// Parts `text` at the lines "// -----" between its functions. Errors count lines in all of it.
Program read_sections(std::string_view text, const LoadKernel& load);

}  // namespace tilecast::runtime
