#include "runtime/device/host_compiler.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <system_error>
#include <vector>

#include "runtime/support/environment.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/sanitizer.h"
#include "runtime/support/work_folder.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::array compiler_options{
    "-std=c++17",
    // Results must equal a GPU's bit for bit, and kernels read memory through several types.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fvisibility=hidden",
    "-fPIC",
    "-shared",
    "-pipe",
    "-w",
#if TILECAST_ADDRESS_SANITIZER
    "-fsanitize=address",
    // Guarded globals would record the temporary source's path, so no two builds would be equal.
    "--param=asan-globals=0",
#endif
    // Reading the C++ library would take the linker longer than all the rest.
    "-nodefaultlibs",
    "-lm",
    "-lc",
    "-lgcc",
};

// Optimizing a longer source takes more time than it saves on the small tensors that people
// emulate.
constexpr std::size_t optimized_source_bytes = 24'000;

bool is_program(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

fs::path find_compiler() {
  const auto chosen = environment_path("TILECAST_HOST_CXX");
  const fs::path name = chosen.value_or("c++");
  std::vector<fs::path> directories = environment_paths("PATH");
  if (name.has_parent_path()) directories = {"."};
  for (const fs::path& directory : directories) {
    if (is_program(directory / name)) return fs::absolute(directory / name);
  }
  if (chosen) {
    fail(TILECAST_ERROR_UNAVAILABLE,
         "TILECAST_HOST_CXX is '{}', but must be the name or path of a C++ compiler, with no "
         "arguments",
         name.string());
  }
  fail(TILECAST_ERROR_UNAVAILABLE,
       "the emulator needs a C++ compiler, and there is no c++ on PATH; install g++ or clang++, or "
       "set TILECAST_HOST_CXX");
}

const fs::path& compiler() {
  static const auto* const path = new fs::path(find_compiler());
  return *path;
}

WorkFolder temporary_folder() try {
  return WorkFolder(fs::absolute(environment_path("TMPDIR").value_or("/tmp")));
} catch (const std::system_error& error) {
  fail(TILECAST_ERROR_UNAVAILABLE,
       "the emulator cannot run its compiler in {} (TMPDIR chooses the place)", error.what());
}

/// Runs a null-terminated command, and gives its status as waitpid() does.
int run(const std::vector<const char*>& command, const File& output, const fs::path& folder) {
  // The compiler hands its own temporaries to the linker by name, where one in a relative TMPDIR
  // could pass for an option. In `folder` they are also removed if it is killed.
  const std::string temporaries = "TMPDIR=" + folder.native();
  std::vector<const char*> environment{temporaries.c_str()};
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
    if (!std::string_view(*each).starts_with("TMPDIR=")) environment.push_back(*each);
  }
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDERR_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, command[0], &actions, nullptr, const_cast<char* const*>(command.data()),
                  const_cast<char* const*>(environment.data()));
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), command[0]);
  // A program that ignores SIGCHLD loses the status. The wait still lasts until the child ends.
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return status;
}

}  // namespace

std::string host_compiler_identity() {
  static const auto* const identity = new std::string(
      fmt::format("c++ {} {}", fingerprint_binary(compiler()), fmt::join(compiler_options, " ")));
  return *identity;
}

std::string compile_host_library(std::string_view source, bool has_main_loop) try {
  const WorkFolder work = temporary_folder();
  const fs::path& directory = work.path();
  const fs::path input = directory / "kernel.cpp";
  const fs::path library = directory / "kernel.so";
  File(input, O_WRONLY | O_CREAT).write(source);
  const File messages(directory / "messages", O_RDWR | O_CREAT);

  std::vector<const char*> command{compiler().c_str(), input.c_str(), "-o", library.c_str()};
  command.push_back(has_main_loop || source.size() <= optimized_source_bytes ? "-O1" : "-O0");
  command.insert(command.end(), compiler_options.begin(), compiler_options.end());
  command.push_back(nullptr);
  if (run(command, messages, directory) != 0 || !fs::exists(library)) {
    constexpr std::size_t message_limit = 4096;
    fail(TILECAST_ERROR_COMPILATION, "{} did not compile an emulator kernel:\n{}",
         compiler().string(), messages.read(message_limit));
  }
  return File(library, O_RDONLY).read();
} catch (const std::system_error& error) {
  fail(TILECAST_ERROR_UNAVAILABLE, "the emulator cannot run its compiler: {}", error.what());
}

}  // namespace tilecast::runtime
