// All that a product reads, on the host. Tests may change it before they make a job of it.
#pragma once

#include <optional>
#include <vector>

#include "tests/gemm/product.h"

namespace tilecast::test::products {

/// The largest E2M1 times the largest E4M3. An amax over this is a global scale.
inline constexpr float nvfp4_range = 2688;

/// Every product has these, since the reference follows them, but only some pass them on.
struct Tables {
  std::vector<int32_t> tile_batches;
  std::vector<int32_t> tile_limits;
  int32_t live_tiles = 0;
  int32_t padded_rows = 0;
  /// Empty without routing.
  std::vector<int32_t> route_map;
};

/// Entries of padding rows and of spare tiles are garbage.
Tables make_tables(const Product& product);

/// Elements, and their inverse scales as a grid, which is empty if there are none.
struct ScaledMatrix {
  Matrix data;
  Matrix scales;
  /// NVFP4's: a column with one number, one for each batch, or none.
  Matrix amax = {};
  // These two are INT4's.
  Matrix zero_points = {};
  int64_t group = 0;

  /// The elements of a row that share a scale, if it has several.
  int64_t block_size() const { return group != 0 ? group : block_width(scales.dtype); }
};

struct Operands {
  /// Padding rows and their scales hold NaNs and arbitrary codes.
  explicit Operands(const Product& product);

  Tables tables;
  ScaledMatrix activations;
  /// The batches lie one under another, as do their scales.
  ScaledMatrix weights;
  std::optional<Matrix> token_scales;
  std::optional<Matrix> channel_scales;
  std::optional<Matrix> bias;
  std::optional<Matrix> limit;
  std::optional<Matrix> gate_scale;
  std::optional<Matrix> alpha;
  std::optional<Matrix> beta;
  std::optional<Matrix> result_scale;
};

/// What the tables make of one row of the output.
struct Role {
  enum Kind { real, padding, skipped };
  Kind kind = skipped;
  int64_t batch = 0;
  /// The row of the activations, unless the route leads outside them.
  std::optional<int64_t> source = std::nullopt;
};

std::vector<Role> roles_of(const Product& product, const Tables& tables);

}  // namespace tilecast::test::products
