#include "tools/cli/measure/driver.h"

#include <dlfcn.h>

#include "tools/cli/terminal.h"

namespace tilecast::cli::driver {

void* find_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("cannot open the CUDA driver, libcuda.so.1");
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail("the CUDA driver is too old: it has no {}", name);
  return symbol;
}

void fail_call(const char* name, CUresult result) {
  const char* text = nullptr;
  Function<decltype(cuGetErrorString)>("cuGetErrorString").address()(result, &text);
  fail("{} failed: {} ({})", name, text != nullptr ? text : "unknown", static_cast<int>(result));
}

Owned<CUstream> open_stream(int gpu) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  get_device(&device, gpu);
  retain_context(&context, device);
  set_context(context);
  return own(destroy_stream,
             [](CUstream* stream) { create_stream(stream, CU_STREAM_NON_BLOCKING); });
}

}  // namespace tilecast::cli::driver
