#include "runtime/ops/program_sections.h"

#include <algorithm>

#include "codegen/user/plain_text.h"
#include "runtime/plan/plan.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// Each part but the first starts with as many blank lines as came before it.
std::vector<std::string> section_texts(std::string_view text) {
  std::vector<std::string> parts;
  std::size_t start = 0;
  const auto cut = [&](std::size_t end) {
    parts.emplace_back(std::ranges::count(text.substr(0, start), '\n'), '\n')
        .append(text.substr(start, end - start));
    start = end;
  };
  bool has_function = false;
  std::size_t ruler = 0;
  for (std::size_t at = 0; at < text.size() && parts.size() <= max_sections;) {
    const std::string_view line = text.substr(at, text.find('\n', at) - at);
    const std::size_t comment = line.find("//");
    if (line.substr(0, comment).find("func.func") != std::string_view::npos) {
      if (ruler > start) cut(ruler);
      has_function = true;
    } else if (has_function && line.find("// -----") == line.find_first_not_of(" \t") &&
               comment != std::string_view::npos) {
      ruler = at;
    }
    at += line.size() + 1;
  }
  cut(text.size());
  return parts;
}

/// Adds the argument that `parameter` stands for, unless another has its name.
std::size_t position_of(const codegen::Parameter& parameter, bool is_free,
                        std::vector<Program::Argument>& arguments) {
  const std::string name =
      parameter.name.substr(0, is_free ? parameter.name.find('.') : std::string::npos);
  auto found = std::ranges::find(arguments, name, &Program::Argument::name);
  if (found == arguments.end()) found = arguments.insert(found, {name});
  found->written |= parameter.written;
  return found - arguments.begin();
}

}  // namespace

const std::shared_ptr<const codegen::UserProgram>& Program::only(const char* use) const {
  if (sections.size() != 1) {
    refuse("the program has {} sections, but {} takes one", sections.size(), use);
  }
  return sections.front().kernel;
}

Program read_sections(std::string_view text, const LoadKernel& load) {
  const std::vector<std::string> parts =
      text.size() > codegen::max_program_bytes
          ? std::vector{std::string(text.substr(0, codegen::max_program_bytes + 1))}
          : section_texts(text);
  if (parts.size() > max_sections) {
    refuse("line 1, column 1: the program is over the limit of {} sections", max_sections);
  }
  Program program;
  std::size_t steps = parts.size();
  for (const std::string& part : parts) {
    Program::Section& section = program.sections.emplace_back(load(part));
    const codegen::UserProgram& kernel = *section.kernel;
    const auto require = [&](bool condition, std::string_view reason) {
      if (!condition)
        refuse("line {}, column {}: {}", kernel.start.line, kernel.start.column, reason);
    };
    const bool is_free = !kernel.needs.has_tile();
    for (const codegen::Parameter& view : kernel.views) {
      section.tensors.push_back(position_of(view, is_free, program.tensors));
      steps += view.partial ? 1 : 0;
      require(!view.slice || parts.size() == 1, "a program with a tile.slice has only one section");
    }
    for (const codegen::Parameter& scalar : kernel.scalars) {
      section.scalars.push_back(position_of(scalar, is_free, program.scalars));
    }
    require(steps <= max_steps,
            fmt::format("sections and totals are over the limit of {} in all", max_steps));
    require(program.tensors.size() <= codegen::max_operands,
            fmt::format("the sections' tensors are over the limit of {} in all",
                        codegen::max_operands));
  }
  return program;
}

}  // namespace tilecast::runtime
