#include "tilecast/manifest.h"

#include "runtime/api/kernels.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/manifest/manifest.h"
#include "runtime/pack/pack.h"
#include "runtime/plan/hooks.h"
#include "runtime/support/error.h"
#include "runtime/support/parallel.h"
#include "runtime/tuning/candidates.h"

using namespace tilecast::runtime;
namespace codegen = tilecast::codegen;

namespace {

std::string_view text_of(const char* text, size_t size) {
  return {array_of(text, size, "text").data(), size};
}

void compile_ahead(std::string_view text, std::string_view name, tilecast_device id, int threads) {
  if (threads < 0) refuse("threads is {}, but must be at least 1, or 0 for every core", threads);
  Device& device = get_device(id);
  const ManifestKernels kernels = expand_manifest(text, name, device, threads);
  const std::vector<codegen::KernelSpec>& specs = kernels.specs;
  parallel_for(specs.size(), threads, [&](size_t i) {
    explain_misses({&specs[i], 1}, nullptr, [&] { prepare_kernel(device, specs[i]); });
  });
  const std::vector<codegen::KernelSpec>& winners = kernels.winners;
  parallel_for(winners.size(), threads,
               [&](size_t i) { schedule_builds([&] { prepare_kernel(device, winners[i]); }); });
  // Loading is for this thread, which may have a context of its own.
  for (const codegen::KernelSpec& spec : specs) {
    const Kernel* kernel = nullptr;
    find_kernels(device, {&spec, 1}, {&kernel, 1});
  }
  for (const codegen::KernelSpec& winner : winners) try_loading(device, winner);
}

}  // namespace

tilecast_status tilecast_manifest_compile(const char* text, size_t size, tilecast_device device,
                                          int threads) {
  return guard(__func__, [&] { compile_ahead(text_of(text, size), "manifest", device, threads); });
}

tilecast_status tilecast_manifest_compile_file(const char* path, tilecast_device device,
                                               int threads) {
  return guard(__func__, [&] {
    compile_ahead(read_manifest(&required(path, "path")), path, device, threads);
  });
}

tilecast_status tilecast_manifest_begin_recording() { return guard(__func__, begin_recording); }

tilecast_status tilecast_manifest_end_recording(int64_t most_rows, char** text) {
  return guard(__func__, [&] {
    const std::string manifest = end_recording(most_rows);
    hand_over(manifest, &required(text, "text"), nullptr);
  });
}

tilecast_status tilecast_manifest_expand(const char* text, size_t size, const char* target,
                                         char** specs) {
  return guard(__func__, [&] {
    char*& result = required(specs, "specs");
    const ManifestKernels kernels = expand_manifest(text_of(text, size), "manifest",
                                                    parse_card_target(&required(target, "target")));
    std::string lines;
    for (const codegen::KernelSpec& spec : kernels.specs) lines += codegen::to_text(spec) + '\n';
    hand_over(lines, &result, nullptr);
  });
}
