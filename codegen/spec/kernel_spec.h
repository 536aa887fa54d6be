// What identifies a kernel. Row counts and addresses are run-time arguments, never part of it.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace tilecast::codegen {

/// A spec that cannot be parsed, or that describes no kernel.
struct SpecError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class Operation : std::uint8_t { quantize, dequantize, amax, clear_amax, scale_from_amax };
enum class Format : std::uint8_t { fp32, fp16, bf16, e4m3, e5m2 };
enum class Recipe : std::uint8_t { tensor, group, row, block_1x128, block_128x128 };
enum class ScaleLayout : std::uint8_t { row_major, column_major, packed_ue8m0, padded };

/// Where per-tensor scaling gets its scale. `current` derives it from the amax, and `current_kept`
/// also stores it.
enum class ScaleSource : std::uint8_t { one, given, current, current_kept };

/// Whether the job is too small to fill a GPU, so that latency counts for more than throughput.
enum class JobSize : std::uint8_t { large, small };

constexpr bool is_quantized(Format format) { return format >= Format::e4m3; }
constexpr bool is_current(ScaleSource source) { return source >= ScaleSource::current; }

/// The most elements in a tensor: with more, the blocks might not fit in one grid.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 37;

/// Whether an index, padding included, might not fit in 32 bits.
constexpr bool needs_wide_indices(std::int64_t rows, std::int64_t width) {
  return rows >= 1 << 24 || width >= 1 << 24 || rows * width >= std::int64_t{1} << 31;
}

struct Target {
  std::uint8_t sm = 90;  ///< 10 * major + minor, or 0 for the emulator.
  char suffix = 'a';     ///< 'a', 'f' or 0.

  static constexpr Target emulator() { return {0, 0}; }
  [[nodiscard]] bool is_emulator() const { return sm == 0; }
  /// "sm_90a" or "emulator".
  [[nodiscard]] std::string name() const;
  bool operator==(const Target&) const = default;
};

/// How the threads that share a tile are spread along one of its axes, innermost first.
struct AxisSchedule {
  std::uint8_t vector = 1;  ///< Adjacent elements in one thread.
  std::uint8_t lanes = 1;
  std::uint8_t warps = 1;
  std::uint8_t repeats = 1;

  [[nodiscard]] std::int64_t extent() const {
    return std::int64_t{vector} * lanes * warps * repeats;
  }
  bool operator==(const AxisSchedule&) const = default;
};

/// How a program is mapped to threads. A team of threads works on a tile, and a thread block holds
/// one or more teams, which take consecutive tiles.
struct Schedule {
  AxisSchedule rows;
  AxisSchedule columns;
  std::uint16_t threads = 0;  ///< In a block; 0 leaves the whole schedule to the cost model.

  [[nodiscard]] std::int64_t team() const {
    return std::int64_t{rows.lanes} * rows.warps * columns.lanes * columns.warps;
  }
  bool operator==(const Schedule&) const = default;
};

/// Has no padding, so that a warm call can hash and compare its bytes.
struct KernelSpec {
  std::int64_t width = 0;
  std::int64_t group = 0;  ///< Elements in a group of Recipe::group.
  Schedule schedule;
  Target target;
  Operation operation = Operation::quantize;
  Recipe recipe = Recipe::tensor;
  Format input = Format::bf16;
  Format output = Format::e4m3;
  ScaleLayout scales = ScaleLayout::row_major;
  ScaleSource scale = ScaleSource::one;
  JobSize size = JobSize::large;
  /// The most elements, up to 16, at whose multiples every row of data starts and ends.
  std::uint8_t align = 16;
  bool power_of_two = false;
  bool amax = false;  ///< Also raises the tensor's amax.
  bool noop = false;  ///< Reads the no-op flag.
  bool wide = false;  ///< Counts rows, columns and tiles in 64 bits.

  bool operator==(const KernelSpec&) const = default;
};
static_assert(std::has_unique_object_representations_v<KernelSpec>);

/// Checks `spec` and fills in its schedule if it has none. Throws SpecError.
KernelSpec resolve(KernelSpec spec);

/// The canonical line of a resolved spec, such as "quantize recipe=group in=bf16 out=e4m3 ...".
std::string to_text(const KernelSpec& spec);

/// Reads a line, in any letter case and field order, and resolves it. Throws SpecError.
KernelSpec parse_spec(std::string_view line);

}  // namespace tilecast::codegen
