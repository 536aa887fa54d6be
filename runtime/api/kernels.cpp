#include "runtime/api/kernels.h"

#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

#include "codegen/codegen.h"
#include "codegen/user/user_program.h"
#include "runtime/device/nvrtc.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;
namespace codegen = tilecast::codegen;

namespace {

std::string compile(const codegen::KernelSpec& spec, NvrtcOutput output) {
  if (spec.target.is_emulator()) {
    refuse("the emulator has no PTX or cubin; choose a GPU target, such as sm_90a");
  }
  return nvrtc_compile(codegen::generate(spec), spec.target, output);
}

std::string emit(const codegen::KernelSpec& spec, tilecast_stage stage) {
  switch (stage) {
    case TILECAST_STAGE_SPEC:
      return codegen::to_text(spec);
    case TILECAST_STAGE_TILE_IR:
      return codegen::print_ir(spec, codegen::IrLevel::tile);
    case TILECAST_STAGE_THREAD_IR:
      return codegen::print_ir(spec, codegen::IrLevel::thread);
    case TILECAST_STAGE_CUDA:
      return codegen::generate(spec).source;
    case TILECAST_STAGE_PTX:
      return compile(spec, NvrtcOutput::ptx);
    case TILECAST_STAGE_CUBIN:
      return compile(spec, NvrtcOutput::cubin);
  }
  refuse("stage is {}, which is not a tilecast_stage", static_cast<int>(stage));
}

std::int64_t read_counter(tilecast_counter which) {
  if (which < 0 || which >= counter_count) {
    refuse("counter is {}, which is not a tilecast_counter", static_cast<int>(which));
  }
  return counter(which);
}

}  // namespace

void tilecast::runtime::hand_over(const std::string& text, char** bytes, size_t* size) {
  void* copy = std::malloc(text.size() + 1);
  if (copy == nullptr) throw std::bad_alloc();
  *bytes = static_cast<char*>(std::memcpy(copy, text.c_str(), text.size() + 1));
  if (size != nullptr) *size = text.size();
}

void tilecast::runtime::emit_kernel(const codegen::KernelSpec& spec, tilecast_stage stage,
                                    char** bytes, size_t* size) {
  required(bytes, "bytes");
  hand_over(emit(spec, stage), bytes, size);
}

tilecast_status tilecast_emit(const char* spec, tilecast_stage stage, char** bytes, size_t* size) {
  return guard(__func__, [&] {
    const codegen::KernelSpec parsed = codegen::parse_spec(&required(spec, "spec"));
    // The first stage would not look the program up by itself.
    for (const codegen::ProgramHash& hash : programs_of(parsed)) codegen::find_program(hash);
    emit_kernel(parsed, stage, bytes, size);
  });
}

void tilecast_bytes_free(char* bytes) { std::free(bytes); }

tilecast_status tilecast_get_counter(tilecast_counter counter, int64_t* value) {
  return guard(__func__, [&] { required(value, "value") = read_counter(counter); });
}
