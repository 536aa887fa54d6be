#include "tilecast/formats.h"

#include "codegen/programs/activations.h"

using namespace tilecast::codegen;

namespace {

auto* row_or_null(const auto& table, size_t index) {
  return index < table.size() ? &table[index] : nullptr;
}

}  // namespace

const tilecast_dtype_info* tilecast_dtype_table(size_t index) {
  return row_or_null(dtype_table, index);
}

const tilecast_recipe_info* tilecast_recipe_table(size_t index) {
  return row_or_null(recipe_table, index);
}

const tilecast_scale_layout_info* tilecast_scale_layout_table(size_t index) {
  return row_or_null(scale_layout_table, index);
}

const tilecast_activation_info* tilecast_activation_table(size_t index) {
  return row_or_null(activation_table, index);
}
