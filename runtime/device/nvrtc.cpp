#include "runtime/device/nvrtc.h"

#include <nvrtc.h>

#include <array>
#include <filesystem>
#include <memory>
#include <system_error>
#include <vector>

#include "runtime/device/cuda_driver.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/log.h"
#include "runtime/support/shared_library.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;

struct Option {
  const char* text;
  int since_version;
};

constexpr std::array options{
    Option{"--std=c++17", 0},
    // Results are bit-exact only if no GEMM is fused with a sum behind the program's back.
    Option{"--fmad=false", 0},
    // Leaves out the declarations of textures and the CUDA runtime, which take time to parse.
    Option{"--minimal", 12040},
    // NVRTC's own cache would repeat ours, and it initializes the driver, spoiling a later fork.
    Option{"--no-cache", 12090},
};

// Halves the compile time. Only the longest fusions get it, which would take over half a second.
constexpr Option hurry{"--Ofast-compile=mid", 12090};
constexpr std::size_t hurried_source_bytes = 44'000;

const fs::path& nvrtc_path() {
  static const auto* const path = [] {
    const auto found = find_nvrtc();
    if (!found) {
      fail(TILECAST_ERROR_UNAVAILABLE,
           "NVRTC (libnvrtc.so.13 or .12) was not found; install the CUDA toolkit or NVIDIA's "
           "nvidia-cuda-nvrtc wheel, or set TILECAST_NVRTC to the library's path");
    }
    return new fs::path(*found);
  }();
  return *path;
}

struct Nvrtc {
  SharedLibrary library{nvrtc_path(), "NVRTC"};
  TILECAST_IMPORT(nvrtcVersion);
  TILECAST_IMPORT(nvrtcGetErrorString);
  TILECAST_IMPORT(nvrtcCreateProgram);
  TILECAST_IMPORT(nvrtcDestroyProgram);
  TILECAST_IMPORT(nvrtcCompileProgram);
  TILECAST_IMPORT(nvrtcGetProgramLogSize);
  TILECAST_IMPORT(nvrtcGetProgramLog);
  TILECAST_IMPORT(nvrtcGetPTXSize);
  TILECAST_IMPORT(nvrtcGetPTX);
  TILECAST_IMPORT(nvrtcGetCUBINSize);
  TILECAST_IMPORT(nvrtcGetCUBIN);
  int version = 0;

  Nvrtc() {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    version = 1000 * major + 10 * minor;
    // NVRTC asks the loader for this by name, which finds it in a wheel only if it is loaded.
    const fs::path builtins =
        fs::canonical(nvrtc_path())
            .replace_filename("libnvrtc-builtins.so." + cuda_version_text(version));
    dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);
    log(LogLevel::info, "using {}", name());
  }

  [[nodiscard]] std::string name() const {
    return fmt::format("NVRTC {} ({})", cuda_version_text(version), nvrtc_path().string());
  }

  void check(nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return;
    fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? TILECAST_ERROR_OUT_OF_MEMORY
                                             : TILECAST_ERROR_COMPILATION,
         "{} failed: {}", name(), nvrtcGetErrorString(result));
  }

  std::string read(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                   nvrtcResult (*get)(nvrtcProgram, char*)) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }
};

const Nvrtc& nvrtc() {
  static const auto* const api = new Nvrtc;
  return *api;
}

std::string without_terminator(std::string text) {
  while (text.ends_with('\0') || text.ends_with('\n')) text.pop_back();
  return text;
}

std::string driver_text() {
  const int version = installed_driver_version();
  return version == 0 ? "there is no driver"
                      : "the driver is for CUDA " + cuda_version_text(version);
}

void require_recent_nvrtc(const std::string& source, codegen::Target target) {
  const auto [version, cause] = nvrtc_need(source, target);
  if (nvrtc().version >= version) return;
  fail(TILECAST_ERROR_UNSUPPORTED,
       "{} is too old: on {}, {} need NVRTC {} or newer ({}); install a newer CUDA toolkit or "
       "nvidia-cuda-nvrtc wheel, or set TILECAST_NVRTC to one",
       nvrtc().name(), target.name(), cause, cuda_version_text(version), driver_text());
}

[[noreturn]] void fail_to_compile(nvrtcResult result, const std::string& messages,
                                  codegen::Target target) {
  const std::string name = nvrtc().name();
  // The target is the one option that we cannot tell from the version to be valid.
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} cannot compile for {} ({}); set TILECAST_NVRTC to one that can: {}", name,
         target.name(), driver_text(), messages);
  }
  fail(result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE ? TILECAST_ERROR_UNAVAILABLE
                                                       : TILECAST_ERROR_COMPILATION,
       "{} did not compile a kernel for {}: {}\n{}", name, target.name(),
       nvrtc().nvrtcGetErrorString(result), messages);
}

}  // namespace

int nvrtc_version() try { return nvrtc().version; } catch (const Error& error) {
  log(LogLevel::info, "{}", error.what());
  return 0;
}

std::string nvrtc_identity() try {
  static const auto* const identity = [] {
    std::string text = "nvrtc " + fingerprint_binary(nvrtc_path());
    for (const Option& option : options) text += fmt::format(" {}", option.text);
    return new std::string(text + fmt::format(" {} {}", hurry.text, hurried_source_bytes));
  }();
  return *identity;
} catch (const std::system_error& error) {
  fail(TILECAST_ERROR_UNAVAILABLE, "cannot read NVRTC: {}", error.what());
}

void require_loadable_cubins(codegen::Target target, int driver_version) {
  const int driver_major = driver_version / 1000;
  if (nvrtc().version / 1000 <= driver_major) return;
  fail(TILECAST_ERROR_UNAVAILABLE,
       "{} is too new: the driver, which is for CUDA {}, cannot load its code for {}; install "
       "NVRTC {} or update the driver",
       nvrtc().name(), cuda_version_text(driver_version), target.name(), driver_major);
}

std::string nvrtc_compile(const codegen::GeneratedKernel& kernel, codegen::Target target,
                          NvrtcOutput output) {
  const std::string& source = kernel.source;
  const Nvrtc& api = nvrtc();
  require_recent_nvrtc(source, target);
  const std::string architecture = "--gpu-architecture=" + target.name();
  std::vector<const char*> arguments{architecture.c_str()};
  for (const Option& option : options) {
    if (api.version >= option.since_version) arguments.push_back(option.text);
  }

  if (!kernel.has_main_loop && source.size() >= hurried_source_bytes &&
      api.version >= hurry.since_version) {
    arguments.push_back(hurry.text);
  }

  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  if (result != NVRTC_SUCCESS) {
    const std::string messages =
        api.read(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    fail_to_compile(result, without_terminator(messages), target);
  }
  if (output == NvrtcOutput::cubin) {
    return api.read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  }
  return without_terminator(api.read(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)) + '\n';
}

}  // namespace tilecast::runtime
