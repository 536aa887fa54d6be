#include "tests/cli/command.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <sstream>

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void become_command(std::vector<std::string>& arguments,
                                 const Conditions& conditions) {
  umask(022);
  setenv("TILECAST_TUNING_FILE", "/dev/null", 1);
  for (const auto& [name, value] : conditions.environment) setenv(name.c_str(), value.c_str(), 1);
  const rlimit limit{conditions.file_size_limit, conditions.file_size_limit};
  setrlimit(RLIMIT_FSIZE, &limit);
  const rlimit memory{conditions.memory_limit, conditions.memory_limit};
  if (dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") == nullptr)
    setrlimit(RLIMIT_AS, &memory);
  // A shell's background jobs inherit some signals as ignored.
  if (conditions.signal != 0) std::signal(conditions.signal, SIG_DFL);
  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  execv(pointers[0], pointers.data());
  _exit(127);
}

testing::AssertionResult judge(bool passed, const Outcome& outcome) {
  return testing::AssertionResult(passed)
         << "status " << outcome.status << ", standard error: " << outcome.errors;
}

}  // namespace

std::string read_file(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

CommandTest::CommandTest() {
  std::string name = fs::temp_directory_path() / "tilecast-cli-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot create " + name);
  folder = name;
}

CommandTest::~CommandTest() { fs::remove_all(folder); }

Outcome CommandTest::run(std::vector<std::string> arguments, const Conditions& conditions) const {
  arguments.insert(arguments.begin(),
                   fs::read_symlink("/proc/self/exe").parent_path() / "tilecast");
  std::array<int, 2> output{};
  if (pipe2(output.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot create a pipe");
  const int errors = memfd_create("errors", MFD_CLOEXEC);
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child == 0) {
    dup2(output[1], STDOUT_FILENO);
    dup2(errors, STDERR_FILENO);
    fs::current_path(folder);
    become_command(arguments, conditions);
  }
  close(output[1]);

  Outcome outcome{};
  std::array<char, 4096> piece{};
  for (ssize_t count = 0; (count = ::read(output[0], piece.data(), piece.size())) > 0;) {
    if (outcome.output.empty() && conditions.signal != 0) kill(child, conditions.signal);
    if (outcome.output.empty() && conditions.meanwhile) conditions.meanwhile();
    outcome.output.append(piece.data(), count);
  }
  int status = 0;
  waitpid(child, &status, 0);
  outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  outcome.errors = read_file("/proc/self/fd/" + std::to_string(errors));
  close(output[0]);
  close(errors);
  return outcome;
}

void CommandTest::write(const std::string& name, const std::string& bytes) const {
  std::ofstream(folder / name, std::ios::binary) << bytes;
}

std::set<std::string> CommandTest::files() const {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename());
  return names;
}

int CommandTest::mode_of(const std::string& name) const {
  return static_cast<int>(fs::status(folder / name).permissions() & fs::perms::all);
}

void CommandTest::set_mode(const std::string& name, int mode) const {
  fs::permissions(folder / name, static_cast<fs::perms>(mode));
}

testing::AssertionResult failed(const Outcome& outcome, int status, const std::string& cause) {
  return judge(outcome.status == status && outcome.errors.find(cause) != std::string::npos, outcome)
         << "expected status " << status << " and: " << cause;
}

testing::AssertionResult succeeded(const Outcome& outcome) {
  return judge(outcome.status == 0, outcome);
}

}  // namespace tilecast::test
