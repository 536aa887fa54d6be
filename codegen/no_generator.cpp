// Takes the place of all that needs MLIR, in a pack-only library.
#include "codegen/codegen.h"
#include "codegen/mlir_version.h"
#include "codegen/user/user_program.h"

namespace tilecast::codegen {

std::string_view mlir_version() { return {}; }

GeneratedKernel generate(const KernelSpec& /*spec*/) { throw NoGenerator(); }

std::string print_ir(const KernelSpec& /*spec*/, IrLevel /*level*/) { throw NoGenerator(); }

Signature signature_of(const KernelSpec& /*spec*/) { throw NoGenerator(); }
std::shared_ptr<const UserProgram> load_program(std::string_view /*text*/) { throw NoGenerator(); }

}  // namespace tilecast::codegen
