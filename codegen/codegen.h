// The generator as the runtime sees it: a kernel spec in, source and a launch description out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// A pass rejected a program.
struct GenerationError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline constexpr std::size_t max_parameters = 80;

/// All that the runtime must know to launch a kernel.
struct LaunchDescription {
  std::string entry;  ///< The `extern "C"` kernel's name.
  std::uint32_t threads = 0;
  std::uint32_t shared_bytes = 0;  ///< Dynamic shared memory.
  std::uint32_t cluster = 1;       ///< Blocks in a cluster: up to 8. The source declares it too.
  std::int64_t tile_rows = 1;
  std::int64_t tile_columns = 1;
  std::uint32_t tiles_per_block = 1;
  /// For each parameter in order, the index of its value among the call's arguments.
  std::vector<std::uint16_t> parameters;

  [[nodiscard]] std::int64_t blocks(std::int64_t rows, std::int64_t width) const {
    const std::int64_t tiles =
        (rows + tile_rows - 1) / tile_rows * ((width + tile_columns - 1) / tile_columns);
    return (tiles + tiles_per_block - 1) / tiles_per_block;
  }
};

struct GeneratedKernel {
  /// Includes no header. For the emulator it has the host versions of the primitives, and must
  /// follow the emulator's prelude.
  std::string source;
  LaunchDescription launch;
  /// Its time goes into a loop, so it is worth optimizing however long the source is.
  bool has_main_loop = false;
};

enum class IrLevel : std::uint8_t { tile, thread };

/// These take a resolved spec, are thread-safe, and throw GenerationError.
GeneratedKernel generate(const KernelSpec& spec);
std::string print_ir(const KernelSpec& spec, IrLevel level);

/// A hash of the generator's own sources, for cache keys. Does not touch MLIR.
std::string_view generator_identity();

}  // namespace tilecast::codegen
