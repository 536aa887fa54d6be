// Attributes of a kernel and its arguments that say where their values lie.
#pragma once

namespace tilecast::tile {

/// The view's memory holds only a run of the dense domain's elements. The operand after the
/// kernel's last has the run's first element as its value, and its length as its pitch.
inline constexpr const char* slice_name = "tile.slice";

/// The view starts at this column of its tensor, which may be wider.
inline constexpr const char* first_column_name = "tile.first_column";

/// Of a function: its tile is only nominal, and an extent of 1 stands for a whole axis.
inline constexpr const char* free_name = "tile.free";

/// Of a function: the order of its strips is open. So each sweep starts where the one before ended,
/// on what the caches still hold, and one down the rows fetches ahead.
inline constexpr const char* any_order_name = "tile.any_order";

/// Of a function that gathers each row several times: its tiles go down one band of columns after
/// another, so that L2 holds what they read.
inline constexpr const char* in_bands_name = "tile.in_bands";

/// In a user's epilogue or decoder: the GEMM supplies the view's values, or takes them.
inline constexpr const char* accumulator_name = "tile.accumulator";
inline constexpr const char* result_name = "tile.result";

/// The rows of the domain in each partial sum of a tile.total. With fewer, the partial sums' bytes
/// count; with more, a few thousand rows leave SMs idle.
inline constexpr int total_rows = 64;

/// The view holds the partial sums of a tile.total, whose result has this attribute's element type.
inline constexpr const char* total_name = "tile.total";

/// The i32, which holds the signs of a Hadamard transform, is read from the first column of the
/// transform's BF16 matrix. Its operand is that matrix's address.
inline constexpr const char* sign_matrix_name = "tile.sign_matrix";

/// The members of a launch share the view. Otherwise each has its own.
inline constexpr const char* shared_name = "tile.shared";
/// In a grouped tensor the members' entries follow each other, whatever the offsets say.
inline constexpr const char* back_to_back_name = "tile.back_to_back";

}  // namespace tilecast::tile
