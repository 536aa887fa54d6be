#include "tests/runtime/process.h"

#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <system_error>

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* scenario_variable = "TILECAST_TEST_SCENARIO";
constexpr std::string_view counters_label = "counters:";

std::map<std::string, void (*)()>& scenarios() {
  static std::map<std::string, void (*)()> by_name;
  return by_name;
}

/// In a child, takes the place of the tests.
class ScenarioRunner : public testing::Environment {
  void SetUp() override {
    const char* name = std::getenv(scenario_variable);
    if (name == nullptr) return;
    try {
      scenarios().at(name)();
    } catch (const Error& error) {
      ADD_FAILURE() << "status " << error.status() << ": " << error.what();
    }
    std::cout << counters_label << ' ' << compiles() << ' ' << disk_hits() << '\n';
    std::exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }
};

const auto* const runner = testing::AddGlobalTestEnvironment(new ScenarioRunner);

int64_t read_counter(tilecast_counter counter) {
  int64_t value = 0;
  check(tilecast_get_counter(counter, &value));
  return value;
}

Outcome wait_for(pid_t child, const std::string& stem) {
  Outcome outcome;
  waitpid(child, &outcome.status, 0);
  outcome.output = read_file(stem + ".out");
  outcome.errors = read_file(stem + ".err");
  if (const size_t at = outcome.output.rfind(counters_label); at != std::string::npos) {
    std::istringstream(outcome.output.substr(at + counters_label.size())) >> outcome.compiles >>
        outcome.disk_hits;
  }
  return outcome;
}

}  // namespace

int64_t compiles() { return read_counter(TILECAST_COUNTER_COMPILES); }
int64_t disk_hits() { return read_counter(TILECAST_COUNTER_DISK_HITS); }

Case group_case(int64_t rows, int64_t width) {
  return {.scheme = {.recipe = TILECAST_RECIPE_PER_GROUP}, .shape = {rows, width}};
}

Scenario::Scenario(const char* scenario_name, void (*body)()) : name(scenario_name) {
  scenarios()[name] = body;
}

const Scenario quantize_once("quantize_once", [] {
  const QuantizeJob job(group_case());
  check(job.run());
  EXPECT_TRUE(job.matches_reference());
});

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "wait status " << outcome.status << '\n' << outcome.output << outcome.errors;
}

std::string read_file(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

int count_of(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

fs::path loaded_library(const std::string& prefix) {
  std::vector<fs::path> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* list) {
        static_cast<std::vector<fs::path>*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &paths);
  for (const fs::path& path : paths) {
    if (path.filename().string().starts_with(prefix)) return fs::absolute(path);
  }
  return {};
}

ProcessTest::ProcessTest() {
  std::string name = fs::temp_directory_path() / "tilecast test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category());
  root_ = name;
  cache_ = root_ / "cache";
  environment_ = {{"TILECAST_CACHE_DIR", cache_},
                  {"TILECAST_CACHE_LIMIT", std::nullopt},
                  {"TILECAST_DEVICE", "emulator"},
                  {"TILECAST_LOG", std::nullopt},
                  {"CUDA_VISIBLE_DEVICES", "-1"}};
}

ProcessTest::~ProcessTest() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

void ProcessTest::use_test_device() {
  if (!on_gpu()) return;
  environment_.erase("TILECAST_DEVICE");
  environment_.erase("CUDA_VISIBLE_DEVICES");
}

void ProcessTest::wrap_compiler(const std::string& commands) {
  const fs::path script = root_ / "compiler";
  write_file(script, "#!/bin/sh\n" + commands + "\nexec c++ \"$@\"\n");
  fs::permissions(script, fs::perms::owner_all);
  environment_["TILECAST_HOST_CXX"] = script;
}

pid_t ProcessTest::start(const Scenario& scenario, const std::string& stem) {
  std::vector<std::string> variables{std::string(scenario_variable) + '=' + scenario.name};
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const std::string variable = *inherited;
    const std::string name = variable.substr(0, variable.find('='));
    if (!name.starts_with("GTEST_") && !environment_.contains(name)) variables.push_back(variable);
  }
  for (const auto& [name, value] : environment_) {
    if (value) variables.push_back(name + '=' + *value);
  }
  std::vector<char*> pointers(variables.size() + 1);
  std::ranges::transform(variables, pointers.begin(), [](std::string& v) { return v.data(); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  constexpr int flags = O_WRONLY | O_CREAT | O_TRUNC;
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (stem + ".out").c_str(), flags, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (stem + ".err").c_str(), flags, 0600);
  std::string program = fs::read_symlink("/proc/self/exe");
  const std::array<char*, 2> arguments{program.data(), nullptr};
  pid_t child = 0;
  const int error =
      posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), pointers.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), program);
  return child;
}

std::vector<Outcome> ProcessTest::run_together(int count, const Scenario& scenario) {
  const auto stem = [&](int i) { return root_ / ("child" + std::to_string(i)); };
  std::vector<pid_t> children(count);
  for (int i = 0; i < count; ++i) children[i] = start(scenario, stem(i));
  std::vector<Outcome> outcomes(count);
  for (int i = 0; i < count; ++i) outcomes[i] = wait_for(children[i], stem(i));
  return outcomes;
}

Outcome ProcessTest::run(const Scenario& scenario) { return run_together(1, scenario).front(); }

std::vector<fs::path> ProcessTest::cache_files() const {
  std::error_code missing;
  std::vector<fs::path> files(fs::directory_iterator(cache_, missing), {});
  std::erase(files, tally());
  return files;
}

fs::path ProcessTest::tally() const {
  return cache_ / (".tilecast-tally-" + std::to_string(geteuid()));
}

}  // namespace tilecast::test
