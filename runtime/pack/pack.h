// What the blocks of a pack mean. docs/deployment.md describes them.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/spec/kernel_spec.h"
#include "runtime/jit/hooks.h"
#include "runtime/pack/archive.h"

namespace tilecast::runtime {

/// A reader passes over kinds that it does not know.
namespace block_kind {

// These have only a name.
inline constexpr std::string_view generator = "generator";
inline constexpr std::string_view release = "release";
inline constexpr std::string_view compiler = "compiler";

// Text that every later release reads.
inline constexpr std::string_view manifest = "manifest";  ///< Named "TARGET,TARGET... HASH".
inline constexpr std::string_view tuning = "tuning";

// Only the same generator reads the content of these.
inline constexpr std::string_view kernel = "kernel";        ///< Named by its resolved spec.
inline constexpr std::string_view signature = "signature";  ///< Named by its program's hash.

}  // namespace block_kind

/// Of the content of all blocks but the kernels, which is held in memory at once.
inline constexpr std::uint64_t max_pack_text_bytes = max_block_bytes;

/// Thread-safe. Failures throw Error, with TILECAST_ERROR_FILE.
class Pack : public KernelSource {
 public:
  explicit Pack(Archive archive);

  [[nodiscard]] const Archive& archive() const { return archive_; }
  [[nodiscard]] const std::string& name() const override { return archive_.name(); }
  [[nodiscard]] std::string_view generator() const;
  /// Whether this library's generator made its kernels. No others may be launched.
  [[nodiscard]] bool is_current() const;
  /// For a pack that is not current: what that means, and what to do.
  [[nodiscard]] std::string staleness() const;

  /// These two see nothing in a pack that is not current.
  [[nodiscard]] bool has_kernel(std::string_view spec) const;
  [[nodiscard]] std::optional<CompiledKernel> kernel(std::string_view spec) const override;
  /// Those of its kernels.
  [[nodiscard]] std::set<std::string> targets() const;
  [[nodiscard]] std::string tuning_text() const;

  /// Checks and decompresses every block, one at a time.
  void verify() const;

 private:
  Archive archive_;
};

Block kernel_block(const std::string& spec, const CompiledKernel& kernel);

/// A manifest as a pack holds it.
struct PackedManifest {
  std::string text;
  std::vector<std::string> targets;
};

Block manifest_block(const PackedManifest& manifest);
std::vector<PackedManifest> manifests_of(const Pack& pack);

/// As JSON.
std::string describe_pack(const Pack& pack);

/// The target that a device asks for, from the ways in which people name it: "sm_90a", "SM90", "90"
/// and "9.0" are all the same. Also takes "emulator".
codegen::Target parse_card_target(std::string_view text);

}  // namespace tilecast::runtime
