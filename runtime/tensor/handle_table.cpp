#include "runtime/tensor/handle_table.h"

#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

const char* kind_name(HandleKind kind) {
  switch (kind) {
    case HandleKind::tensor:
      return "tensor";
    case HandleKind::config:
      return "config";
    case HandleKind::program:
      return "program";
    case HandleKind::plan:
      return "plan";
  }
  return nullptr;
}

}  // namespace

void refuse_handle(HandleBits handle, HandleKind kind, const char* name,
                   std::uint32_t latest_generation) {
  constexpr tilecast_status status = TILECAST_ERROR_INVALID_HANDLE;
  if (handle.value == 0) fail(status, "{} is null, but must be a {}", name, kind_name(kind));
  if (handle.kind() == kind) {
    if (handle.generation() != 0 && handle.generation() <= latest_generation) {
      fail(status, "{} is a {} that has been destroyed", name, kind_name(kind));
    }
  } else if (const char* found = kind_name(handle.kind())) {
    fail(status, "{} is a {}, but must be a {}", name, found, kind_name(kind));
  }
  fail(status, "{} is {:#x}, which was never issued as a {}", name, handle.value, kind_name(kind));
}

}  // namespace tilecast::runtime
