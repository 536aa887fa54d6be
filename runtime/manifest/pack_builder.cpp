#include "runtime/manifest/pack_builder.h"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "runtime/device/cuda_driver.h"
#include "runtime/device/nvrtc.h"
#include "runtime/jit/kernel_build.h"
#include "runtime/manifest/entry.h"
#include "runtime/manifest/manifest.h"
#include "runtime/pack/loaded.h"
#include "runtime/pack/pack.h"
#include "runtime/support/log.h"
#include "runtime/support/parallel.h"
#include "runtime/tuning/candidates.h"
#include "runtime/tuning/store.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;
using codegen::KernelSpec;
using Targets = std::set<std::string>;

struct Source {
  std::string name;
  Targets targets;
};

struct Inputs {
  /// By their text, so that neither the order nor the names of the files matter.
  std::map<std::string, Source> manifests;
  std::string tuning;

  void add(const std::string& text, const std::string& name, const Targets& targets) {
    Source& source = manifests[text];
    source.name = name;
    source.targets.insert(targets.begin(), targets.end());
  }
  void tune(const std::string& newer) { tuning = merge_tuning(tuning, newer); }
};

Targets canonical(const std::vector<std::string>& targets) {
  Targets names;
  for (const std::string& text : targets) names.insert(parse_card_target(text).name());
  return names;
}

/// Reading a pipe would use it up, and read_manifest() explains a file that cannot be read.
bool is_pack(const fs::path& path) try {
  return fs::is_regular_file(path) && Archive::has_signature(File(path, O_RDONLY).read(64));
} catch (const std::system_error&) {
  return false;
}

void add_old_pack(const Pack& pack, const Targets& targets, Inputs& inputs) {
  for (const PackedManifest& manifest : manifests_of(pack)) {
    inputs.add(with_plain_lists(manifest.text), "a manifest in " + pack.name(),
               targets.empty() ? canonical(manifest.targets) : targets);
  }
  const std::string tuning = pack.tuning_text();
  if (targets.empty()) inputs.tune(tuning);
  for (const std::string& name : targets) {
    inputs.tune(tuning_for_target(tuning, parse_card_target(name)));
  }
}

Inputs read_inputs(const PackRequest& request) {
  if (request.sources.empty()) refuse("there is no manifest or pack to build from");
  const Targets chosen = canonical(request.targets);
  Inputs inputs;
  for (const fs::path& path : request.sources) {
    if (is_pack(path)) {
      add_old_pack(Pack(Archive::from_file(path)), chosen, inputs);
      continue;
    }
    inputs.add(read_manifest(path), path, chosen);
    if (chosen.empty()) {
      refuse("the manifest {} needs a target to be built for, as in --arch sm_90a", path.string());
    }
  }
  Targets all;
  for (const auto& [text, source] : inputs.manifests) {
    all.insert(source.targets.begin(), source.targets.end());
  }
  for (const std::optional<fs::path>& path : request.tuning) {
    // Refuses a file that is missing, and warns of the lines that will be left out.
    if (path) read_choices(*path, Missing::is_error);
    const std::optional<fs::path>& file = path ? path : default_tuning_file();
    for (const std::string& name : all) {
      inputs.tune(file ? read_tuning_for_target(*file, parse_card_target(name)) : "");
    }
  }
  return inputs;
}

/// A hash would do in this process, but not when the pack is rebuilt.
void require_program_texts(const std::string& text, const std::string& name) {
  for (const ManifestEntry& entry : parse_manifest(text, name)) {
    const bool is_program = entry.spec.operation == codegen::Operation::program;
    if (is_program ? entry.program_texts != nullptr : programs_of(entry.spec).empty()) continue;
    refuse("{}:{}: a pack needs the program's text, on lines that start with '| ', not its hash",
           name, entry.line);
  }
}

Block compile_block(const KernelSpec& spec) {
  const std::string text = codegen::to_text(spec);
  try {
    return kernel_block(text, compile_for_target(spec));
  } catch (const Error& error) {
    fail(error.status, "cannot build '{}': {}", text, error.what());
  } catch (const codegen::GenerationError& error) {
    fail(TILECAST_ERROR_COMPILATION, "cannot build '{}': {}", text, error.what());
  }
}

/// Nothing for a tuned schedule that cannot be built, which calls pass over too.
std::optional<Block> compile_winner(const KernelSpec& spec) {
  std::optional<Block> block;
  if (!schedule_builds([&] { block = compile_block(spec); })) {
    log(LogLevel::warn, "leaving out a tuned schedule that cannot be built: {}",
        codegen::to_text(spec));
  }
  return block;
}

/// Those of `specs` whose lines are not among `needed` are tuning's winners.
std::vector<Block> compile_all(const std::vector<KernelSpec>& specs,
                               const std::set<std::string>& needed, const PackRequest& request) {
  std::mutex mutex;
  std::vector<Block> blocks;
  std::int64_t done = 0;
  bool goes_on = true;
  const auto report = [&] {
    goes_on = goes_on && request.progress(done, std::ssize(specs));
    if (!goes_on) fail(TILECAST_ERROR_UNAVAILABLE, "the progress function cancelled the build");
  };
  report();
  parallel_for(specs.size(), request.threads, [&](std::size_t index) {
    const KernelSpec& spec = specs[index];
    std::optional<Block> block =
        needed.contains(codegen::to_text(spec)) ? compile_block(spec) : compile_winner(spec);
    const std::scoped_lock lock(mutex);
    if (block) blocks.push_back(std::move(*block));
    ++done;
    report();
  });
  return blocks;
}

/// Adds the tuning choices, and checks the limits.
std::string finish_pack(std::vector<Block> blocks, std::string_view tuning) {
  if (!tuning.empty()) blocks.push_back(compress_block(block_kind::tuning, "", tuning));
  std::string bytes = write_archive(std::move(blocks));
  const Pack within_limits(Archive::from_memory(bytes));
  return bytes;
}

std::set<std::string> compilers_of(const std::vector<KernelSpec>& specs) {
  std::set<std::string> names;
  for (const KernelSpec& spec : specs) {
    names.insert(spec.target.is_emulator() ? "the host's C++"
                                           : "NVRTC " + cuda_version_text(nvrtc_version()));
  }
  return names;
}

}  // namespace

std::string build_pack(const PackRequest& request) {
  const Inputs inputs = read_inputs(request);
  const std::vector<Choice> choices = parse_tuning(inputs.tuning).choices;
  std::vector<Block> blocks{
      compress_block(block_kind::generator, std::string(codegen::generator_identity())),
      compress_block(block_kind::release, TILECAST_VERSION)};
  std::vector<std::shared_ptr<const codegen::UserProgram>> programs;
  std::set<std::string> seen;
  std::set<std::string> needed;
  std::vector<KernelSpec> specs;
  for (const auto& [text, source] : inputs.manifests) {
    require_program_texts(text, source.name);
    blocks.push_back(manifest_block({text, {source.targets.begin(), source.targets.end()}}));
    for (const std::string& target : source.targets) {
      const ManifestKernels kernels =
          expand_manifest(text, source.name, parse_card_target(target), choices, request.threads);
      programs.insert(programs.end(), kernels.programs.begin(), kernels.programs.end());
      for (const KernelSpec& spec : kernels.specs) needed.insert(codegen::to_text(spec));
      for (const auto* group : {&kernels.specs, &kernels.winners}) {
        for (const KernelSpec& spec : *group) {
          if (seen.insert(codegen::to_text(spec)).second) specs.push_back(spec);
        }
      }
    }
  }
  for (const auto& program : programs) blocks.push_back(signature_block(*program));
  // Room for the compilers' names and the tuning choices.
  if (specs.size() + blocks.size() + 3 > max_pack_blocks) {
    refuse("{} kernels are over a pack's limit of {} blocks; build several packs", specs.size(),
           max_pack_blocks);
  }
  // Products take longest, so no core should start one last.
  std::ranges::stable_partition(
      specs, [](const KernelSpec& spec) { return spec.operation == codegen::Operation::gemm; });
  std::ranges::move(compile_all(specs, needed, request), std::back_inserter(blocks));
  for (const std::string& name : compilers_of(specs)) {
    blocks.push_back(compress_block(block_kind::compiler, name));
  }
  return finish_pack(std::move(blocks), inputs.tuning);
}

std::string merge_packs(std::span<const Pack> packs) {
  std::vector<Block> blocks;
  std::string tuning;
  for (const Pack& pack : packs) {
    if (pack.generator() != packs.front().generator()) {
      refuse(
          "{} and {} come from different generators ({:.8} and {:.8}); 'tilecast pack build' takes "
          "both, and compiles them anew into one",
          packs.front().name(), pack.name(), packs.front().generator(), pack.generator());
    }
    for (const Archive::Entry& entry : pack.archive().entries()) {
      if (entry.kind != block_kind::tuning) blocks.push_back(pack.archive().block(entry));
    }
    const std::string own = pack.tuning_text();
    if (!own.empty()) tuning = merge_tuning(own, tuning);
  }
  return finish_pack(std::move(blocks), tuning);
}

}  // namespace tilecast::runtime
