// Which version of NVRTC a kernel needs.
#pragma once

#include <string_view>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::runtime {

struct NvrtcNeed {
  int version = 0;  ///< 1000 * major + 10 * minor.
  std::string_view cause;
};

/// The newest version that anything in `source`, or the target itself, needs.
NvrtcNeed nvrtc_need(std::string_view source, codegen::Target target);

}  // namespace tilecast::runtime
