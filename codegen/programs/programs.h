// The built-in programs.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <utility>

#include "codegen/dialect/tile.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// The domain and schedule of a resolved `spec`, built in or a user's.
std::pair<tile::DomainAttr, tile::ScheduleAttr> attributes_of(const KernelSpec& spec,
                                                              mlir::MLIRContext* context);

/// Adds the kernel of a resolved `spec` to `module`.
void build_program(const KernelSpec& spec, mlir::ModuleOp module);

}  // namespace tilecast::codegen
