// Taking turns at a file that many processes write.
#pragma once

#include <chrono>

#include "runtime/support/files.h"

namespace tilecast::runtime {

/// An exclusive lock that gives up on a holder that is stopped, and on a file system with no locks.
class FileLock {
 public:
  static constexpr std::chrono::milliseconds usual_patience{5000};

  explicit FileLock(const File& file, std::chrono::milliseconds patience = usual_patience);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  [[nodiscard]] bool held() const { return held_; }

 private:
  int descriptor_;
  bool held_ = false;
};

}  // namespace tilecast::runtime
