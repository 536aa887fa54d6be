// The manifest lines that list a call for all its row counts, on any target.
#pragma once

#include <string>
#include <vector>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::runtime {

struct LayerRequest;
struct Product;

/// Each is whole by itself, and lacks its end. A program's has the program's text after it.
using ManifestLines = std::vector<std::string>;

/// For any operation but a product.
std::string line_of(const codegen::KernelSpec& spec);
ManifestLines lines_of(const Product& product);
ManifestLines lines_of(const LayerRequest& layer);

}  // namespace tilecast::runtime
