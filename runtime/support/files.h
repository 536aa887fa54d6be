// The little file handling that the JIT needs. Failures throw std::system_error.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace tilecast::runtime {

/// Throws errno as a std::system_error about `subject`.
[[noreturn]] void throw_errno(const std::string& subject);

class File {
 public:
  /// Opens `path` with the flags of open(2). A new file is private to the user.
  File(const std::filesystem::path& path, int flags);
  /// Takes over `descriptor`, the result of a call that may have failed.
  File(int descriptor, std::string name);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] struct stat status() const;
  [[nodiscard]] std::size_t size() const { return status().st_size; }
  /// Reads the first `limit` bytes, or all of a shorter file.
  [[nodiscard]] std::string read(std::size_t limit = std::string::npos) const;
  /// Gives fewer than `count` bytes only at the end of the file.
  [[nodiscard]] std::string read_at(std::size_t offset, std::size_t count) const;
  void write(std::string_view bytes) const;

 private:
  int descriptor_;
  std::string name_;
};

/// 32 hexadecimal digits.
std::string hash_text(std::string_view bytes);

/// Tells builds of a program or library apart, whatever their paths and times, in microseconds.
std::string fingerprint_binary(const std::filesystem::path& path);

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
