#include "tools/cli/checkpoint/temporary_path.h"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <random>

namespace tilecast::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* partial_start = ".tilecast-";
constexpr const char* partial_end = ".partial";

std::atomic<const TemporaryPath*> newest = nullptr;

}  // namespace

TemporaryPath::TemporaryPath(const fs::path& path) : path_(path), older_(newest) {
  newest = this;
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE}) {
    // A signal that is ignored, as under nohup, stays so.
    struct sigaction present{};
    sigaction(signal, nullptr, &present);
    if (present.sa_handler != SIG_IGN) std::signal(signal, remove_all_and_die);
  }
}

TemporaryPath::~TemporaryPath() {
  remove();
  newest = older_;
}

void TemporaryPath::remove() const {
  if (unlink(path_.c_str()) != 0) rmdir(path_.c_str());
}

void TemporaryPath::remove_all_and_die(int signal) {
  for (const TemporaryPath* each = newest; each != nullptr; each = each->older_) each->remove();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

fs::path partial_name(const fs::path& folder) {
  return folder /
         fmt::format("{}{}-{:08x}{}", partial_start, getpid(), std::random_device{}(), partial_end);
}

bool is_partial_name(const fs::path& path) {
  return path.filename().native().starts_with(partial_start) && path.extension() == partial_end;
}

}  // namespace tilecast::cli
