#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "tools/cli/checkpoint/converter.h"
#include "tools/cli/checkpoint/model_plan.h"
#include "tools/cli/checkpoint/module_names.h"
#include "tools/cli/checkpoint/output_folder.h"
#include "tools/cli/commands.h"
#include "tools/cli/stored_files.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

namespace fs = std::filesystem;

/// Prints a line for each tensor, in columns.
class TensorLog {
 public:
  explicit TensorLog(std::span<const Plan> plans) {
    for (const Plan& plan : plans) {
      total_ += plan.steps.size();
      for (const Step& step : plan.steps) {
        name_width_ = std::max(name_width_, printable(step.source.name).size());
        type_width_ = std::max(type_width_, step.source.describe().size());
      }
    }
  }

  void add(const Step& step, std::string_view outcome) {
    if (step.matrix) ++quantized_;
    print_line(fmt::format("[{:{}}/{}] {:{}}  {:{}}  {}", ++count_, std::to_string(total_).size(),
                           total_, printable(step.source.name),
                           std::min(name_width_, widest_column), step.source.describe(),
                           std::min(type_width_, widest_column), outcome));
  }

  void finish(const fs::path& output, uint64_t output_bytes, uint64_t source_bytes) const {
    print_line(fmt::format("Wrote {}: {} quantized, {} copied, {} from {}", output.native(),
                           quantized_, total_ - quantized_, byte_count(output_bytes),
                           byte_count(source_bytes)));
    if (total_ > lines_on_a_screen) repeat_warnings();
  }

 private:
  static constexpr size_t widest_column = 64;
  static constexpr size_t lines_on_a_screen = 20;

  size_t total_ = 0;
  size_t quantized_ = 0;
  size_t count_ = 0;
  size_t name_width_ = 1;
  size_t type_width_ = 1;
};

std::string describe(const RoundTripError& error) {
  return std::isfinite(error.relative()) ? fmt::format("error {:.2f}%", 100 * error.relative())
                                         : "error not finite";
}

Device start(const QuantizeOptions& options) {
  const Device device = choose_device();
  print_line(fmt::format("Quantizing {} to {} on {}", options.source.native(), options.format.name,
                         device.name()));
  return device;
}

void carry_out(const Plan& plan, const Converter& converter,
               const std::function<float(const Step&)>& amax_of, OutputFile& output,
               Progress& progress, TensorLog& log) {
  for (const Step& step : plan.steps) {
    if (!step.matrix) {
      converter.copy(step, output, progress);
      log.add(step, fmt::format("copied: {}", step.why_copied));
      continue;
    }
    const RoundTripError error = converter.quantize(step, amax_of(step), output, progress);
    log.add(step, describe(error));
    if (error.non_finite() != 0) {
      report("warning", fmt::format("tensor '{}' has NaN or Inf in {} of its values; those, and "
                                    "the values that share a scale with an Inf, may be lost",
                                    printable(step.source.name), error.non_finite()));
    }
  }
  // Last, so that no file that a crash leaves behind can be taken for a checkpoint.
  output.write(0, std::as_bytes(std::span(plan.header)));
  output.commit();
}

void quantize_file(const QuantizeOptions& options) {
  const InputFile source(options.source);
  check_distinct(options.source, options.destination);
  const Header header = read_header(source);
  const Plan plan = make_plan(header, options);
  OutputFile output(options.destination, plan.output_bytes, CommonPermissions().add(options.source),
                    unless_quantized_from(header));
  Progress progress(source.size());
  const Converter converter(start(options), options.format, source);
  TensorLog log({&plan, 1});
  const auto amax_of = [&](const Step& step) {
    return options.format.needs_tensor_amax() ? converter.find_amax(step) : 0;
  };
  carry_out(plan, converter, amax_of, output, progress, log);
  log.finish(options.destination, plan.output_bytes, source.size());
}

std::string fused_name_of(const Step& step) {
  return fused_name(*module_of_weight(step.source.name));
}

/// Matrices that loaders fuse must share one global scale, and may lie in different shards.
std::map<std::string, float> find_fused_amaxes(Device device, const ModelFolder& model,
                                               const ModelPlan& plan,
                                               const QuantizeOptions& options) {
  std::map<std::string, float> amaxes;
  for (size_t i = 0; i < plan.shards.size(); ++i) {
    show_progress(fmt::format("Finding global scales in file {} of {}", i + 1, plan.shards.size()));
    const InputFile source(options.source / model.shards[i].name);
    const Converter converter(device, options.format, source);
    for (const Step& step : plan.shards[i].steps) {
      if (!step.matrix) continue;
      float& amax = amaxes[fused_name_of(step)];
      amax = std::max(amax, converter.find_amax(step));
    }
  }
  return amaxes;
}

void write_text(OutputFolder& folder, const std::string& name, const std::string& text) {
  OutputFile output(folder.add(name), text.size(), folder.permissions_for(name));
  output.write(0, std::as_bytes(std::span(text)));
  output.commit();
}

void copy_whole(OutputFolder& folder, const std::string& name, const fs::path& from) {
  const InputFile source(from / name);
  OutputFile output(folder.add(name), source.size(), folder.permissions_for(name));
  output.copy(0, source, 0, source.size());
  output.commit();
}

void quantize_model(const QuantizeOptions& options) {
  if (!is_model_format(options.format)) {
    fail(
        "loaders have no convention for a model in {}; use fp8-block, fp8-row or nvfp4, or give "
        "one .safetensors file",
        options.format.name);
  }
  const ModelFolder model = read_model_folder(options.source);
  const ModelPlan plan = make_model_plan(model, options);
  uint64_t source_bytes = 0;
  uint64_t output_bytes = 0;
  for (const Shard& shard : model.shards) source_bytes += file_size(options.source / shard.name);
  for (const Plan& shard : plan.shards) output_bytes += shard.output_bytes;

  OutputFolder folder(options.destination, output_bytes, options.source);
  for (const std::string& name : model.companions) copy_whole(folder, name, options.source);
  if (!model.left_out.empty()) {
    report("note", "subfolders and other weights are left out: " +
                       printable(fmt::to_string(fmt::join(model.left_out, ", "))));
  }

  const Device device = start(options);
  std::map<std::string, float> amaxes;
  if (options.format.needs_tensor_amax()) amaxes = find_fused_amaxes(device, model, plan, options);
  const auto amax_of = [&](const Step& step) { return amaxes[fused_name_of(step)]; };
  Progress progress(source_bytes);
  TensorLog log(plan.shards);
  for (size_t i = 0; i < plan.shards.size(); ++i) {
    const std::string& name = model.shards[i].name;
    const InputFile source(options.source / name);
    OutputFile output(folder.add(name), plan.shards[i].output_bytes, folder.permissions_for(name));
    const Converter converter(device, options.format, source);
    carry_out(plan.shards[i], converter, amax_of, output, progress, log);
  }
  if (!plan.index.empty()) write_text(folder, index_name, plan.index);
  // Last, because nothing loads a folder without it.
  write_text(folder, config_name, plan.config);
  folder.commit();
  log.finish(options.destination, output_bytes, source_bytes);
}

}  // namespace

void run_quantize(const QuantizeOptions& options) {
  if (std::error_code absent; is_directory(options.source, absent)) {
    quantize_model(options);
  } else {
    quantize_file(options);
  }
}

}  // namespace tilecast::cli
