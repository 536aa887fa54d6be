#include "tools/cli/checkpoint/safetensors.h"

#include <sys/mman.h>

#include <stdexcept>

#include "tests/fuzz/target.h"

namespace {

using namespace tilecast;

bool is_checkpoint(std::string_view bytes) {
  const runtime::File memory(memfd_create("input", 0), "memfd_create");
  memory.write(bytes);
  const cli::InputFile file("/proc/self/fd/" + std::to_string(memory.descriptor()));
  cli::Header header;
  try {
    header = cli::read_header(file);
  } catch (const std::runtime_error&) {
    return false;
  }
  for (const cli::StoredTensor& tensor : header.tensors) {
    fuzz::require(tensor.offset <= bytes.size() && tensor.bytes <= bytes.size() - tensor.offset,
                  "a tensor lies in the file");
  }
  return true;
}

}  // namespace

bool tilecast::fuzz::accepts(std::string_view input) {
  // A header that changes needs a new length, so its first line is also tried as one.
  const std::uint64_t length = std::min(input.find('\n'), input.size() - 1) + 1;
  const std::string prefix(reinterpret_cast<const char*>(&length), sizeof length);
  return is_checkpoint(input) || is_checkpoint(prefix + std::string(input));
}
