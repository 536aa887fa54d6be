#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include "runtime/manifest/manifest.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"

namespace tilecast::runtime {

std::string read_manifest(const std::filesystem::path& path) try {
  const File file(path, O_RDONLY);
  std::string text;
  std::array<char, 4096> block;
  while (text.size() <= max_manifest_bytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.descriptor(), block.data(), block.size()));
    if (count < 0) throw_errno(path.string());
    if (count == 0) return text;
    text.append(block.data(), count);
  }
  refuse("{}: the manifest is over the limit of {} bytes", path.string(), max_manifest_bytes);
} catch (const std::system_error& error) {
  fail(TILECAST_ERROR_FILE, "cannot read the manifest {}", error.what());
}

}  // namespace tilecast::runtime
