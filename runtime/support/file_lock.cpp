#include "runtime/support/file_lock.h"

#include <sys/file.h>

#include <cerrno>
#include <thread>

namespace tilecast::runtime {

FileLock::FileLock(const File& file, std::chrono::milliseconds patience)
    : descriptor_(file.descriptor()) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!(held_ = flock(descriptor_, LOCK_EX | LOCK_NB) == 0) && errno == EWOULDBLOCK &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

// Closing the file would not release it in a child that was forked meanwhile.
FileLock::~FileLock() { flock(descriptor_, LOCK_UN); }

}  // namespace tilecast::runtime
