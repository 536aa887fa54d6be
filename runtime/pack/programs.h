// Users' programs in packs. A pack holds their signatures, so that calling one needs no MLIR.
#pragma once

#include <memory>
#include <string_view>

#include "codegen/user/user_program.h"
#include "runtime/pack/archive.h"

namespace tilecast::runtime {

Block signature_block(const codegen::UserProgram& program);

/// As codegen::load_program(), but a program that a loaded pack has is not parsed again.
std::shared_ptr<const codegen::UserProgram> obtain_program(std::string_view text);

}  // namespace tilecast::runtime
