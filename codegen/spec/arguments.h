// The values that a call hands to its kernels. A launch description picks those that it needs.
//
// The rows and width of a launch are those of the quantized matrix, except where noted:
//
//   quantize         input -> output, scale_inv, columnwise_data, columnwise_scale_inv; whatever
//                    else the spec's flags name. Per-tensor FP8 writes both inverse scales, which
//                    may be one. UINT4 codes come with zero_point, here and in dequantize.
//                    With gather_rows, the input has `count` rows.
//   dequantize       input and scale_inv, or (if not rowwise) columnwise_data and
//                    columnwise_scale_inv -> output. NVFP4 reads amax, if the spec has it.
//   amax             input -> amax, columnwise_amax. `recipe` says whether a prologue's result is
//                    rounded first. Always launched right after clear_amax.
//   clear_amax       amax, columnwise_amax; scale_from_amax: amax, epsilon -> scale. A row for each
//                    member, so the pitch counts; width 1.
//   transpose        input -> output, in the shape of the input.
//   convert_scales   input -> output, the scale slots of one direction.
//   sum_rows         bias_partials, whose rows the launch has -> output.
//   update_scales    input (history), scale, factor, amax (reduced, optional) -> output, new_scale.
//                    S rows, and the history's length as width. Vectors have a pitch of 4.
//   reserve_random   input (generator), count -> output. One row of width 1.
//   combine          input (`count` rows), offsets (the inverse map), scale (routing weights) ->
//                    output, whose rows the launch has.
//   program          the kernel's arguments, by position.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tilecast::codegen {

/// A view or scalar of a kernel. Each skeleton numbers its own; users' programs go by position.
struct Operand {
  std::uint8_t number;
  const char* name = "";
  constexpr operator std::size_t() const { return number; }  // NOLINT(google-explicit-constructor)
};

// clang-format off
namespace operands {
// Each member has its own.
inline constexpr Operand input{0, "input"}, output{1, "output"}, scale_inv{2, "scale_inv"},
    scale{3, "scale"}, amax{4, "amax"}, columnwise_data{5, "columnwise_data"},
    columnwise_scale_inv{6, "columnwise_scale_inv"}, columnwise_amax{7, "columnwise_amax"};
// No recipe has both this and `scale`.
inline constexpr Operand zero_point{scale.number, "zero_point"};
// All members share these views. `gate` is the second half of the input's rows.
inline constexpr Operand noop{8, "noop"}, random_state{9, "random_state"},
    first_dims{10, "first_dims"}, last_dims{11, "last_dims"}, offsets{12, "offsets"},
    gate{13, "gate"}, gradient{14, "gradient"}, bias_partials{15, "bias_partials"},
    residual{16, "residual"}, residual_output{17, "residual_output"}, gamma{18, "gamma"},
    beta{19, "beta"}, mean{20, "mean"}, rsigma{21, "rsigma"}, new_scale{22, "new_scale"};
// A norm's backward form has no gate and no residual.
inline constexpr Operand gamma_partials{gate.number, "gamma_partials"},
    beta_partials{residual_output.number, "beta_partials"};
// A kernel that gathers has no members.
inline constexpr Operand gather_rows{offsets.number, "gather_rows"};
// Of f32. `factor` is the FP8 maximum times 2^-margin.
inline constexpr Operand epsilon{23, "epsilon"}, fp8_min{24, "fp8_min"}, fp8_max{25, "fp8_max"},
    norm_epsilon{26, "norm_epsilon"}, alpha{27, "alpha"}, limit{28, "limit"}, factor{29, "factor"};
// Of i32.
inline constexpr Operand signs{30, "signs"}, count{31, "count"};
}  // namespace operands
// clang-format on

inline constexpr std::size_t max_operands = 32;
inline constexpr std::size_t member_operands = operands::noop;

/// With members whose sizes are read on the device, these two are bounds on them.
inline constexpr std::size_t rows_argument = 0;
inline constexpr std::size_t width_argument = 1;
inline constexpr std::size_t members_argument = 2;
/// A view's address, or a scalar's bits.
constexpr std::size_t value_argument(std::size_t operand) { return 3 + 2 * operand; }
/// The bytes from one row of a view in memory to the next. For the data and scales of a grouped
/// tensor, whose kernels work out each member's pitch, the buffer's size in bytes.
constexpr std::size_t pitch_argument(std::size_t operand) { return value_argument(operand) + 1; }

using Arguments = std::array<std::uint64_t, value_argument(max_operands)>;

// A grouped kernel may have any number of blocks, and loops if it has too few. A list's kernel has
// its members' blocks one after the other, and takes a table that follows the arguments. A member's
// record is the start of its own arguments, with its first block in place of the member count.
inline constexpr std::size_t max_list_members = 64;
inline constexpr std::size_t record_words = value_argument(member_operands);
inline constexpr std::size_t first_block_argument = members_argument;
inline constexpr std::size_t table_argument = std::tuple_size_v<Arguments>;
/// Kernels are told the member their table starts at, which keys their random bits, as `count`.
using ListArguments = std::array<std::uint64_t, table_argument + max_list_members * record_words>;

}  // namespace tilecast::codegen
