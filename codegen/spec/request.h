// What a call asks for, whichever schedule then runs it.
#pragma once

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// The same for a spec before and after resolve(), and for all its schedules. Takes a spec that
/// resolve() would accept, and allocates nothing.
KernelSpec unscheduled(const KernelSpec& spec);

/// Takes only the fields that the kernel depends on.
KernelSpec used_part_of_gemm(const KernelSpec& from);
/// unscheduled(), for Operation::gemm.
KernelSpec unscheduled_gemm(const KernelSpec& spec);

/// resolve(), for Operation::gemm.
KernelSpec resolve_gemm(const KernelSpec& spec);

}  // namespace tilecast::codegen
