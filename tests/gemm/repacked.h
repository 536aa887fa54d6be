// Weights in a GEMM's own order, and the formats that have one.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tests/gemm/product.h"

namespace tilecast::test::products {

/// A tensor for `standard` once it is repacked. It shares the amax, and has null addresses.
Tensor repacked_like(const Tensor& standard, tilecast_weight_order order);

/// Gives such a tensor memory, which is returned, and repacks `standard` into it.
std::array<DeviceMatrix, 2> fill_repacked(Tensor& repacked, const Tensor& standard);

struct NamedFormat {
  std::string name;
  Format format;

  friend void PrintTo(const NamedFormat& named, std::ostream* stream) { *stream << named.name; }
};

/// Every recipe and code. Each of INT4's groups comes with and without zero points.
const std::vector<NamedFormat>& repackable_formats();

/// BF16 and FP16, and for all but FP8 weights E4M3 per row, in groups and per tensor.
std::vector<Format> activations_for(const Format& weights);

}  // namespace tilecast::test::products
