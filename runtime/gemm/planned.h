// A call's kernels before a device is known, for manifests.
#pragma once

#include "codegen/gemm/schedules.h"

namespace tilecast::runtime {

struct Product;

struct PlannedKernel {
  /// Not resolved. A product's has a schedule only if its config names one.
  codegen::KernelSpec spec;
  codegen::GemmProblem problem = {};  ///< Of a product.

  bool operator==(const PlannedKernel&) const = default;
};

PlannedKernel plan_kernel(const Product& product);

/// Sets what follows from the width of a product's output.
void describe_output_width(codegen::KernelSpec& spec, std::int64_t width);

}  // namespace tilecast::runtime
