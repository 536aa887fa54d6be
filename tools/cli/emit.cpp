#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "tilecast/tilecast.hpp"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

void write_all(std::ostream& stream, const std::string& bytes, const std::string& name) {
  if (!(stream << bytes << std::flush)) fail_with_errno("write to", name);
}

}  // namespace

void run_emit(const EmitOptions& options) {
  const bool binary = options.stage == TILECAST_STAGE_CUBIN;
  const bool to_standard_output = options.output.empty() || options.output == "-";
  if (binary && to_standard_output && isatty(STDOUT_FILENO) != 0) {
    fail("a cubin is not text; give a file for it with -o");
  }
  std::string spec = fmt::format("{}", fmt::join(options.words, " "));
  if (!options.target.empty()) spec += " target=" + options.target;

  std::string bytes = emit(spec, options.stage);
  if (!binary && !bytes.ends_with('\n')) bytes += '\n';
  if (to_standard_output) {
    write_all(std::cout, bytes, "standard output");
  } else {
    std::ofstream file(options.output, std::ios::binary);
    write_all(file, bytes, options.output);
  }
}

}  // namespace tilecast::cli
