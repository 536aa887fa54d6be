#include "tools/cli/measure/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "tools/cli/descriptor.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

std::vector<char*> as_c_array(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1, nullptr);
  std::ranges::transform(strings, pointers.begin(), [](std::string& each) { return each.data(); });
  return pointers;
}

void inherit_environment(std::vector<std::string>& settings) {
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string_view entry = *each;
    const std::string_view name = entry.substr(0, entry.find('=') + 1);
    if (std::ranges::none_of(settings, [&](auto& given) { return given.starts_with(name); })) {
      settings.emplace_back(entry);
    }
  }
}

std::string read_to_end(const Descriptor& file) {
  std::string text;
  std::array<char, 4096> piece{};
  while (const ssize_t count = read(file.get(), piece.data(), piece.size())) {
    if (count < 0) fail_with_errno("read from", "the measuring process");
    text.append(piece.data(), count);
  }
  return text;
}

}  // namespace

std::string run_self(std::vector<std::string> arguments, std::vector<std::string> settings) {
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  arguments.insert(arguments.begin(), program);
  inherit_environment(settings);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("create", "a pipe");
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, writer.get(), STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr,
                                as_c_array(arguments).data(), as_c_array(settings).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start {}: {}", program, std::strerror(error));
  writer.reset();

  std::string output = read_to_end(reader);
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) fail("the measuring process died: {}", strsignal(WTERMSIG(status)));
  if (status != 0) fail("the measuring process failed, for the reason above");
  return output;
}

}  // namespace tilecast::cli
