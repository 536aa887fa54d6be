#include "codegen/mlir_version.h"

#include <llvm/Config/llvm-config.h>

namespace tilecast::codegen {

std::string_view mlir_version() { return LLVM_VERSION_STRING; }

}  // namespace tilecast::codegen
