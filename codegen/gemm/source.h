// Puts a product's kernel together from its main loop and its epilogue.
#pragma once

#include <string>
#include <vector>

#include "codegen/codegen.h"

namespace tilecast::codegen {

/// The lowered tile program: a function called `epilogue`.
struct Epilogue {
  std::string source;
  std::vector<std::string> parameters;
  std::int64_t shared_bytes = 0;
};

/// The source lacks its heading and the primitives.
GeneratedKernel gemm_kernel(const KernelSpec& spec, const Epilogue& epilogue);

}  // namespace tilecast::codegen
