#include "tools/cli/subprocess.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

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

void open_pipe(Descriptor& reader, Descriptor& writer) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("create", "a pipe");
  reader.reset(ends[0]);
  writer.reset(ends[1]);
}

/// Runs after fork(), so it allocates nothing. Returns only if it fails, with errno set.
void become_program(char** arguments, char** environment, int output, pid_t parent) {
  // posix_spawn() cannot ask for this. The parent may have died before it took effect.
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) return;
  // Ctrl-C reaches both processes. It ends this one through the parent, with no traceback.
  std::signal(SIGINT, SIG_IGN);
  if (dup2(output, STDOUT_FILENO) < 0 || dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0)
    return;
  // For those that the parent inherited. Its own are marked already.
  close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  execvpe(arguments[0], arguments, environment);
}

}  // namespace

Subprocess::Subprocess(std::vector<std::string> arguments, std::vector<std::string> settings) {
  inherit_environment(settings);
  std::vector<char*> c_arguments = as_c_array(arguments);
  std::vector<char*> c_settings = as_c_array(settings);
  Descriptor output_writer, error_reader, error_writer;
  open_pipe(output_, output_writer);
  open_pipe(error_reader, error_writer);
  // If it was inherited as ignored, the exit status would be lost.
  std::signal(SIGCHLD, SIG_DFL);

  const pid_t parent = getpid();
  id_ = fork();
  if (id_ < 0) fail_with_errno("start", arguments.front());
  int error = 0;
  if (id_ == 0) {
    become_program(c_arguments.data(), c_settings.data(), output_writer.get(), parent);
    error = errno;
    [[maybe_unused]] const ssize_t sent = write(error_writer.get(), &error, sizeof error);
    _exit(127);
  }
  error_writer.reset();
  if (read(error_reader.get(), &error, sizeof error) > 0) {
    reap();
    fail("cannot start {}: {}", arguments.front(), std::strerror(error));
  }
}

Subprocess::~Subprocess() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  reap();
}

std::optional<std::string> Subprocess::read_line() {
  size_t end = unread_.find('\n');
  std::array<char, 4096> piece{};
  while (end == std::string::npos) {
    const ssize_t count = read(output_.get(), piece.data(), piece.size());
    if (count < 0) fail_with_errno("read from", "a child process");
    if (count == 0)
      return unread_.empty() ? std::nullopt : std::optional(std::exchange(unread_, {}));
    unread_.append(piece.data(), count);
    end = unread_.find('\n', unread_.size() - count);
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return line;
}

int Subprocess::reap() {
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return status;
}

std::optional<std::string> Subprocess::wait() {
  const int status = reap();
  if (status == 0) return std::nullopt;
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  return fmt::format("died of signal {} ({}){}", signal, strsignal(signal),
                     signal == SIGKILL ? ", perhaps because the host ran out of memory" : "");
}

}  // namespace tilecast::cli
