#include "tools/cli/checkpoint/temporary_path.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <system_error>

#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

namespace fs = std::filesystem;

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
  // A child process may make a file anew before its folder is gone.
  for (int pass = 0; pass < 3; ++pass) {
    for (const TemporaryPath* each = newest; each != nullptr; each = each->older_) each->remove();
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

Staging::Staging(const fs::path& folder) try : work_(folder) {
} catch (const std::system_error& error) {
  fail("cannot create a file in {}", error.what());
}

}  // namespace tilecast::cli
