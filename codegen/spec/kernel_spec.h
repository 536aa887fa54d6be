// What identifies a kernel. Row counts and addresses are run-time arguments, never part of it.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "codegen/formats/formats.h"
#include "codegen/programs/activations.h"

namespace tilecast::codegen {

/// A spec that cannot be parsed, or that describes no kernel.
struct SpecError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// arguments.h lists the operands of each.
enum class Operation : std::uint8_t {
  quantize,
  dequantize,
  amax,
  clear_amax,
  scale_from_amax,
  transpose,
  convert_scales,
  sum_rows,
  update_scales,
  reserve_random,
  combine,
  program,
  gemm,
  route,
  repack,
};

enum class Norm : std::uint8_t {
  none = TILECAST_NORM_NONE,
  rms = TILECAST_NORM_RMS,
  layer = TILECAST_NORM_LAYER,
};

/// Whether there is columnwise data, and how it is stored.
enum class Columnwise : std::uint8_t { no, transposed, untransposed };

/// How many matrices a launch works on: one, those of a grouped tensor, or a table of them.
enum class Members : std::uint8_t { one, grouped, list };

/// Where per-tensor scaling gets its scale. `current` derives it from the amax, and `current_kept`
/// also stores it. For NVFP4, `current` says that the amax kernel runs just before.
enum class ScaleSource : std::uint8_t { one, given, current, current_kept };

/// Whether the job is too small to fill a GPU, so that latency counts for more than throughput.
enum class JobSize : std::uint8_t { large, small };

constexpr bool is_current(ScaleSource source) {
  return source == ScaleSource::current || source == ScaleSource::current_kept;
}

/// The most elements in a tensor: with more, the blocks might not fit in one grid.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 37;

inline constexpr std::int64_t max_narrow_extent = 1 << 24;

/// Whether an index, padding included, might not fit in 32 bits.
constexpr bool needs_wide_indices(std::int64_t rows, std::int64_t width) {
  return rows >= max_narrow_extent || width >= max_narrow_extent ||
         rows * width >= std::int64_t{1} << 31;
}

struct Target {
  std::uint8_t sm = 90;  ///< 10 * major + minor, or 0 for the emulator.
  char suffix = 'a';     ///< 'a', 'f' or 0.

  static constexpr int oldest_sm = 80;

  static constexpr Target emulator() { return {0, 0}; }
  [[nodiscard]] bool is_emulator() const { return sm == 0; }
  /// Conversions and MMAs, which Ampere lacks.
  [[nodiscard]] bool has_fp8() const { return is_emulator() || sm >= 89; }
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

/// What happens to the input before it is quantized, in this order.
struct Prologue {
  bool gathered =
      false;  ///< A table names the input's row for each row. It goes with no other step.
  bool residual = false;
  bool residual_output = false;
  Norm norm = Norm::none;
  Format weights = Format::bf16;  ///< Of gamma and beta.
  bool zero_centered = false;
  bool beta = false;
  bool mean = false;    ///< Stores it.
  bool rsigma = false;  ///< Stores it.
  Activation activation = Activation::none;
  bool gated = false;
  bool backward = false;
  // These three store sums of each `bias_partial_rows` rows.
  bool bias_gradient = false;
  bool gamma_gradient = false;
  bool beta_gradient = false;

  [[nodiscard]] constexpr bool any() const {
    return residual || norm != Norm::none || activation != Activation::none || bias_gradient;
  }
  [[nodiscard]] constexpr int column_sums() const {
    return int{bias_gradient} + int{gamma_gradient} + int{beta_gradient};
  }
  bool operator==(const Prologue&) const = default;
};

inline constexpr std::int64_t bias_partial_rows = 32;

/// Where a GEMM learns its batches' rows; or that tables on the device give each a range of k. With
/// `few` it is one of a layer's two, and routes the tokens itself, as the spec's `moe` says.
enum class Batches : std::uint8_t { one, host, device, along_k, few };
enum class MainLoop : std::uint8_t {
  any = TILECAST_MAIN_LOOP_AUTO,
  hopper = TILECAST_MAIN_LOOP_HOPPER,
  portable = TILECAST_MAIN_LOOP_PORTABLE,
};
/// Which operand takes the M side of the matrix instruction.
enum class Orientation : std::uint8_t {
  any = TILECAST_ORIENTATION_AUTO,
  tokens = TILECAST_ORIENTATION_TOKENS_ON_M,
  channels = TILECAST_ORIENTATION_CHANNELS_ON_M,
};
/// The format of a vector that the epilogue may have.
enum class Vector : std::uint8_t {
  none = 0,
  fp32 = TILECAST_DTYPE_FP32,
  fp16 = TILECAST_DTYPE_FP16,
  bf16 = TILECAST_DTYPE_BF16,
};
constexpr Format format_of(Vector vector) { return static_cast<Format>(vector); }

/// A Format that may also be an integer.
enum class Element : std::uint8_t {};

/// How a GEMM is divided among blocks, and fed to them.
struct GemmSchedule {
  std::uint16_t tokens = 0;    ///< Rows of activations in a tile; 0 leaves all to the cost model.
  std::uint16_t channels = 0;  ///< Rows of weights in a tile, up and gate rows both.
  MainLoop loop = MainLoop::any;
  Orientation orientation = Orientation::any;
  std::uint8_t slices = 1;   ///< Of 128 bytes of k, in a stage.
  std::uint8_t stages = 0;   ///< In the ring of shared memory.
  std::uint8_t cluster = 1;  ///< Blocks that share their loads.
  std::uint8_t splits = 1;   ///< Blocks that divide a tile's k among them.

  bool operator==(const GemmSchedule&) const = default;
};

/// What Operation::gemm adds to a spec, whose `input` is the activations' format, and whose
/// `output`, `recipe`, `group`, `scales`, `scale`, `power_of_two` and `align` describe the output.
/// Sizes are run-time arguments, so `width` is 0.
struct Gemm {
  GemmSchedule schedule;
  /// The largest power of two, from 8 to 256, that divides the output's width.
  std::uint16_t width_unit = 256;
  Format weights = Format::bf16;
  Batches batches = Batches::one;
  bool routed = false;
  /// FP32 scales for 1x128 activations, and 128x128 weights that are not decoded.
  bool block_scaled = false;
  bool channel_blocks = false;  ///< The blocks of those weights are 1x128 too.
  Activation activation = Activation::none;
  bool gated = false;
  bool interleaved = false;  ///< Up and gate rows alternate.
  Vector token_scales = Vector::none;
  bool channel_scales = false;
  Vector bias = Vector::none;
  bool scale_inv = false;  ///< Stores the inverse scale of a per-tensor output.
  bool scalars = false;    ///< Reads any number that a batch may have, such as a scale or alpha.
  /// The recipe of weights that are decoded to the activations' format; `row` is per-tensor too.
  /// Unless they are repacked, they are MX or NVFP4, and that format is BF16.
  Recipe expanded = Recipe::tensor;
  /// Rows of their scales may start or end inside a word; or with a decoder, k inside a stage.
  bool odd_scales = false;
  bool accumulate = false;  ///< Adds to the output.
  /// An operand of a user's epilogue has rows that do not start at an even element.
  bool odd_operands = false;
  // These follow from users' programs, and spare schedules a look at those.
  std::uint8_t epilogue_block = 0;      ///< The most columns that the epilogue combines.
  std::uint8_t epilogue_exchanges = 0;  ///< How often it combines more than `warp_columns`.
  std::uint8_t decoder_block = 0;       ///< The k that share a scale; 0 without a decoder.
  Element decoder_scales{};             ///< Also those of INT4.
  bool decoder_table = false;  ///< It multiplies a function of a 4-bit code by one of the scale.
  /// The expanded weights are in the order that tilecast_repack() gives for these activations.
  bool repacked = false;
  std::uint8_t integer_group = 0;  ///< INT4: the k that share a scale, at most 128.
  bool fast_accumulation = false;
  /// These 16-bit operands lie with k as their rows.
  bool transposed_activations = false;
  bool transposed_weights = false;
  bool restores = false;  ///< Operation::repack: back to the standard order.
  bool padded_n = false;  ///< The accumulator's last columns count as zeros.
  /// The activations lie in this format, and the kernel quantizes them in groups of 128. It is then
  /// block-scaled, and its weights are in FP8.
  Vector quantizes = Vector::none;
  bool quantizes_to_powers = false;  ///< With scales that are powers of two.
  /// Batches::few: it is the second GEMM, and also writes the layer's output, in this format.
  Vector combines = Vector::none;

  [[nodiscard]] constexpr bool has_row_batches() const {
    return batches != Batches::one && batches != Batches::along_k;
  }
  /// Whether warps of their own bring the activations, of which there are then few rows.
  [[nodiscard]] constexpr bool is_fed() const {
    return batches == Batches::few || quantizes != Vector::none;
  }
  [[nodiscard]] constexpr bool has_transposed() const {
    return transposed_activations || transposed_weights;
  }
  [[nodiscard]] constexpr bool has_decoder() const { return decoder_block != 0; }
  [[nodiscard]] constexpr bool expands() const {
    return expanded != Recipe::tensor || has_decoder();
  }
  /// These two are of weights that are expanded.
  [[nodiscard]] constexpr int weight_block() const {
    if (expanded == Recipe::int4) return integer_group;
    return has_decoder()             ? decoder_block
           : expanded == Recipe::row ? 128
                                     : info(expanded).block_columns;
  }
  [[nodiscard]] constexpr Format weight_scales() const {
    return has_decoder() || expanded == Recipe::int4 ? static_cast<Format>(decoder_scales)
                                                     : format_of(info(expanded).scale_dtype);
  }
  [[nodiscard]] constexpr bool has_zero_points() const {
    return expanded == Recipe::int4 && weights == Format::uint4;
  }
  /// Only this activation has numbers for each expert.
  [[nodiscard]] constexpr bool is_swiglu() const { return gated && activation == Activation::silu; }
  bool operator==(const Gemm&) const = default;
};

/// Where routing learns each expert's rows. From logits, a route kernel writes only ids and
/// weights.
enum class RouteSource : std::uint8_t { ids, counts, offsets, logits };
/// Very many ids are first counted by one kernel, and then placed by another.
enum class RouteStep : std::uint8_t { whole, count, place };

/// What Operation::route, Operation::combine and Batches::few add to a spec.
struct Moe {
  std::uint16_t experts = 0;  ///< Route: the most that the kernel has room for.
  RouteSource source = RouteSource::ids;
  RouteStep step = RouteStep::whole;
  bool int64 = false;             ///< Route: its source is INT64, not INT32.
  std::uint8_t top_k = 0;         ///< Combine.
  Format weights = Format::fp32;  ///< Of the routing weights, or else the logits.
  /// Quantize: the kernel before it has waited for all earlier ones, and shares no memory with it.
  bool independent = false;

  bool operator==(const Moe&) const = default;
};

/// Has no padding, so that a warm call can hash and compare its bytes.
struct KernelSpec {
  /// Of the matrix that is quantized. 0 only with members whose widths differ.
  std::int64_t width = 0;
  std::int64_t group = 0;  ///< Elements in a group of Recipe::group.
  /// The hashes of users' texts: an Operation::program or a GEMM's epilogue, and its decoder.
  std::array<std::uint64_t, 2> program{};
  std::array<std::uint64_t, 2> decoder{};
  /// A user's program over members: a bit for each of its views that they all share.
  std::int64_t shared_views = 0;
  Moe moe;
  Gemm gemm;
  Schedule schedule;
  Target target;
  Prologue prologue;
  Operation operation = Operation::quantize;
  Recipe recipe = Recipe::tensor;
  Format input = Format::bf16;
  Format output = Format::e4m3;
  ScaleLayout scales = ScaleLayout::row_major;
  ScaleSource scale = ScaleSource::one;
  JobSize size = JobSize::large;
  bool rowwise = true;
  Columnwise columnwise = Columnwise::no;
  /// The most elements, up to 16, at whose multiples every row of untransposed data, gamma and
  /// beta starts and ends.
  std::uint8_t align = 16;
  /// The same for transposed data, so it also divides the row count.
  std::uint8_t row_align = 16;
  bool power_of_two = false;
  bool mx_floor = false;
  bool nvfp4_2d = false;
  bool nvfp4_reciprocal = false;
  bool stochastic = false;
  bool seeded = false;  ///< Stochastic rounding reads a state.
  bool hadamard = false;
  bool sign_matrix = false;  ///< The transform's signs are read from its matrix.
  bool amax = false;         ///< Uses the amax: NVFP4 reads it, and the others raise it.
  bool columnwise_amax = false;
  bool noop = false;  ///< Reads the no-op flag.
  bool wide = false;  ///< Counts rows, columns and tiles in 64 bits.
  Members members = Members::one;
  bool first_dims = false;  ///< Grouped: reads each member's rows.
  bool offsets = false;     ///< Grouped: reads each member's offset.
  /// Operation::convert_scales: the input's layout, and whether its columnwise data is transposed.
  ScaleLayout from_scales = ScaleLayout::row_major;
  Columnwise from_columnwise = Columnwise::no;
  bool most_recent = false;  ///< Operation::update_scales.
  bool clamp = false;      ///< Groups and rows take their limits as arguments, not from the format.
  bool hides_nan = false;  ///< TILECAST_CONFIG_HIDE_NAN.
  Format integer_scales = Format::bf16;  ///< Of Recipe::int4.
  std::uint8_t unused = 0;

  bool operator==(const KernelSpec&) const = default;
};
static_assert(std::has_unique_object_representations_v<KernelSpec>);

constexpr bool has_epilogue(const KernelSpec& spec) {
  return spec.operation == Operation::gemm && spec.program != decltype(spec.program){};
}
constexpr bool has_schedule(const KernelSpec& spec) {
  return spec.schedule != Schedule() || spec.gemm.schedule.tokens != 0;
}
/// Whether it reads or writes elements that share their bytes.
constexpr bool has_pairs(const KernelSpec& spec) {
  return is_paired(spec.input) || is_paired(spec.output);
}

/// Whether columnwise blocks are too long, or too odd, to share a tile with rowwise ones. Then each
/// direction needs a kernel of its own.
constexpr bool columnwise_runs_alone(const KernelSpec& spec) {
  return spec.columnwise != Columnwise::no &&
         (spec.recipe == Recipe::row || (spec.recipe == Recipe::group && 128 % spec.group != 0));
}

/// Whether no tile can hold both what the prologue needs and a block. Then one kernel must write
/// the prologue's result in the input's format, and others quantize that, with the same outcome.
constexpr bool prologue_runs_alone(const KernelSpec& spec) {
  const bool long_groups = spec.recipe == Recipe::group && spec.group > 1024;
  return (spec.prologue.any() && columnwise_runs_alone(spec)) ||
         (spec.prologue.norm != Norm::none && long_groups && spec.group < spec.width);
}

/// Checks `spec` and fills in its schedule if it has none. Throws SpecError.
KernelSpec resolve(KernelSpec spec);

/// The canonical line of a resolved spec, such as "quantize recipe=group in=bf16 out=e4m3 ...".
std::string to_text(const KernelSpec& spec);

/// Reads a line, in any letter case and field order, and resolves it. Throws SpecError.
KernelSpec parse_spec(std::string_view line);

}  // namespace tilecast::codegen
