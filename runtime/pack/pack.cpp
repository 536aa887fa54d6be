#include "runtime/pack/pack.h"

#include <utility>

#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// Is stored with the launch description, so that no index can pass a kernel off as another.
std::string entry_key(std::string_view spec) {
  return fmt::format("{}\n{}", spec, codegen::generator_identity());
}

}  // namespace

Pack::Pack(Archive archive) : archive_(std::move(archive)) {
  if (archive_.entries(block_kind::generator).size() != 1 ||
      archive_.entries(block_kind::release).empty()) {
    archive_.fail_as_damaged("it does not name one generator and its release");
  }
  std::uint64_t text_bytes = 0;
  for (const Archive::Entry& entry : archive_.entries()) {
    if (entry.kind != block_kind::kernel) text_bytes += entry.size;
  }
  if (text_bytes > max_pack_text_bytes) {
    fail(TILECAST_ERROR_FILE, "{} has {} bytes of manifests and other text, over the limit of {}",
         name(), text_bytes, max_pack_text_bytes);
  }
}

std::string_view Pack::generator() const {
  return archive_.entries(block_kind::generator).front().name;
}

bool Pack::is_current() const { return generator() == codegen::generator_identity(); }

std::string Pack::staleness() const {
  return fmt::format(
      "{} was built by tilecast {:.32} with another generator ({:.8}, not {:.8}), so its kernels "
      "are not used; 'tilecast pack build OLD.pack -o NEW.pack' rebuilds it",
      name(), archive_.entries(block_kind::release).front().name, generator(),
      codegen::generator_identity());
}

bool Pack::has_kernel(std::string_view spec) const {
  return is_current() && archive_.find(block_kind::kernel, spec) != nullptr;
}

std::optional<CompiledKernel> Pack::kernel(std::string_view spec) const {
  if (!has_kernel(spec)) return std::nullopt;
  const std::string bytes = archive_.content(*archive_.find(block_kind::kernel, spec));
  if (auto kernel = decode_entry(entry_key(spec), bytes)) return kernel;
  archive_.fail_as_damaged(fmt::format("the block of '{:.1000}' is not that kernel", spec));
}

std::set<std::string> Pack::targets() const {
  std::set<std::string> names;
  for (const Archive::Entry& entry : archive_.entries(block_kind::kernel)) {
    // A spec ends with "target=NAME".
    names.emplace(entry.name.substr(entry.name.rfind('=') + 1));
  }
  return names;
}

std::string Pack::tuning_text() const {
  const Archive::Entry* entry = archive_.find(block_kind::tuning, "");
  return entry == nullptr ? "" : archive_.content(*entry);
}

void Pack::verify() const {
  for (const Archive::Entry& entry : archive_.entries()) {
    const bool decoded = entry.kind == block_kind::kernel && kernel(entry.name);
    if (!decoded) std::ignore = archive_.content(entry);
  }
}

Block kernel_block(const std::string& spec, const CompiledKernel& kernel) {
  return compress_block(block_kind::kernel, spec, encode_entry(entry_key(spec), kernel));
}

}  // namespace tilecast::runtime
