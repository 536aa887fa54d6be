#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "tilecast/tilecast.hpp"
#include "tools/cli/commands.h"
#include "tools/cli/stored_files.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

void write_all(std::ostream& stream, const std::string& bytes, const std::string& name) {
  if (!(stream << bytes << std::flush)) fail_with_errno("write to", name);
}

Program read_program(const std::filesystem::path& path) {
  // More than the library accepts, so that it refuses a file that is cut off here.
  return Program(read_start(path, std::size_t{1} << 20));
}

void write_file(const EmitOptions& options, const std::string& bytes) {
  if (std::error_code absent; is_other(options.output, absent)) {
    std::ofstream pipe_or_device(options.output, std::ios::binary);
    return write_all(pipe_or_device, bytes, options.output);
  }
  OutputFile file(options.output, bytes.size(), CommonPermissions().add(options.program),
                  unless_emitted(bytes));
  file.write(0, std::as_bytes(std::span(bytes)));
  mark_as_emitted(file, bytes);
  file.commit();
}

}  // namespace

void run_emit(const EmitOptions& options) {
  const bool binary = options.stage == TILECAST_STAGE_CUBIN;
  std::error_code absent;
  const bool to_standard_output = options.output.empty() || options.output == "-" ||
                                  equivalent(options.output, "/dev/stdout", absent);
  if (binary && to_standard_output && isatty(STDOUT_FILENO) != 0) {
    fail("a cubin is not text; give a file for it with -o");
  }
  if (!to_standard_output) check_distinct(options.program, options.output);
  std::string spec = fmt::format("{}", fmt::join(options.words, " "));
  if (options.target.find('=') != std::string::npos) {
    fail("--target is '{}', but must be one name, such as sm_90a", printable(options.target));
  }
  if (!options.target.empty()) spec += " target=" + options.target;

  std::string bytes = options.program.empty()
                          ? emit(spec, options.stage)
                          : read_program(options.program).emit(spec, options.stage);
  if (!binary && !bytes.ends_with('\n')) bytes += '\n';
  if (to_standard_output) {
    write_all(std::cout, bytes, "standard output");
  } else {
    write_file(options, bytes);
  }
}

}  // namespace tilecast::cli
