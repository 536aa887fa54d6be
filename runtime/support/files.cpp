#include "runtime/support/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>
#include <utility>

namespace tilecast::runtime {

void throw_errno(const std::string& subject) {
  throw std::system_error(errno, std::generic_category(), subject);
}

File::File(const std::filesystem::path& path, int flags)
    : File(open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR), path.string()) {}

File::File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {
  if (descriptor_ < 0) throw_errno(name_);
}

File::~File() { close(descriptor_); }

struct stat File::status() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw_errno(name_);
  return status;
}

std::string File::read(std::size_t limit) const { return read_at(0, std::min(size(), limit)); }

std::string File::read_at(std::size_t offset, std::size_t count) const {
  std::string bytes(count, '\0');
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t got = TEMP_FAILURE_RETRY(
        pread(descriptor_, bytes.data() + done, count - done, static_cast<off_t>(offset + done)));
    if (got < 0) throw_errno(name_);
    if (got == 0) break;
    done += static_cast<std::size_t>(got);
  }
  bytes.resize(done);
  return bytes;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) throw_errno(name_);
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

std::string hash_text(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string fingerprint_binary(const std::filesystem::path& path) {
  // An ELF file starts with its build ID, and with the sizes and addresses of its code.
  constexpr std::size_t head_bytes = std::size_t{32} << 10;
  const File file(path, O_RDONLY);
  return fmt::format("{}-{}", hash_text(file.read(head_bytes)), file.size());
}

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
