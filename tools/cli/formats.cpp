#include "tools/cli/formats.h"

#include <fmt/format.h>

#include <cmath>

#include "tilecast/tilecast.hpp"

namespace tilecast::cli {

std::vector<InputType> input_types() {
  std::vector<InputType> types = table_rows(tilecast_dtype_table);
  std::erase_if(types, [](const InputType& type) { return type.kind != TILECAST_KIND_PLAIN; });
  return types;
}

std::vector<Format> formats() {
  std::vector<Format> all;
  for (const auto& row : table_rows(tilecast_recipe_table)) {
    all.push_back({row, dtype_info(row.codes[0]), row.block_columns});
  }
  return all;
}

std::string Format::summary() const {
  std::string block = fmt::format("each block of {} x {}", block_rows, block_columns);
  if (block_columns == whole) block = has_one_scale() ? "the tensor" : "each row";
  if (has_integers())
    return fmt::format("{}, one scale of the input's type for {}", output.label, block);
  return fmt::format("{}, one {} scale for {}{}", output.label, dtype_info(scale_dtype).label,
                     block, keeps_amax() ? ", and the tensor's amax" : "");
}

std::vector<std::string> Format::group_options() const {
  std::vector<std::string> words;
  if (block_width != block_columns) words.push_back(fmt::format("--group-size={}", block_width));
  if (has_zero_points()) words.emplace_back("--zero-point");
  return words;
}

int64_t Format::band_rows() const {
  for (size_t i = 0; i < variants.size(); ++i) {
    if (chosen_variants.at(i) && variants.at(i).option == TILECAST_CONFIG_NVFP4_2D) {
      return block_columns;
    }
  }
  return has_one_scale() ? 1 : block_rows;
}

double Format::rounding_error() const {
  // Half a step is a fifteenth of the largest value, and the scale is rounded too.
  return has_integers() ? 1.0 / 14 : std::ldexp(0.5, -output.mantissa_bits);
}

double Format::least_magnitude() const {
  // No such value passes 6, and a scale may be rounded up to a power of two.
  constexpr double largest_value = 6;
  if (has_integers()) return largest_value;
  const double largest_scale = std::exp2(std::ceil(std::log2(largest_value / output.largest)));
  const int least_exponent = 2 - (1 << (output.exponent_bits - 1));
  return std::ldexp(largest_scale, least_exponent);
}

}  // namespace tilecast::cli
