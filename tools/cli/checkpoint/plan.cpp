#include "tools/cli/checkpoint/plan.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <set>

#include "tilecast/tilecast.hpp"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

// A chunk is at least one row of blocks, so this bounds the memory.
constexpr int64_t max_band_elements = int64_t{1} << 27;

constexpr const char* version_key = "tilecast.version";
constexpr const char* format_key = "tilecast.format";
constexpr const char* group_size_key = "tilecast.group_size";

constexpr std::array quantized_dtype_prefixes{"F8_", "F6_", "F4"};
// Other tools store their codes as plain integers, which only these names give away.
constexpr std::array quantized_name_suffixes{".qweight", ".weight_packed", ".weight_scale",
                                             ".weight.absmax", ".SCB"};

/// By the tensor's name, or by that of a module which holds it.
bool matches(const std::string& pattern, const StoredTensor& tensor) {
  const char* name = tensor.name.c_str();
  return (tensor.name + ".").starts_with(pattern + ".") || fnmatch(pattern.c_str(), name, 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name, 0) == 0;
}

std::vector<int64_t> scale_shape(const Format& format, const MatrixShape& matrix) {
  if (format.has_one_scale()) return {1};
  return {divide_up(matrix.rows, format.block_rows),
          format.block_width == Format::whole ? 1 : divide_up(matrix.width, format.block_width)};
}

Metadata record_format(Metadata metadata, const Format& format) {
  metadata.try_emplace("format", "pt");
  metadata[format_key] = format.name;
  if (format.has_groups()) metadata[group_size_key] = std::to_string(format.block_width);
  return metadata;
}

void place_outputs(FilePlan& plan, const Metadata& metadata) {
  std::vector<StoredTensor*> outputs;
  for (Step& step : plan.steps) std::ranges::copy(step.outputs(), std::back_inserter(outputs));
  plan.header = lay_out(metadata, outputs);
  plan.output_bytes = plan.header.size();
  for (const StoredTensor* output : outputs) plan.output_bytes += output->bytes;
}

bool is_skipped(const StoredTensor& tensor, const QuantizeOptions& options) {
  return std::ranges::any_of(options.skip, [&](auto& each) { return matches(each, tensor); });
}

Step copy_step(const StoredTensor& tensor, std::string_view why) {
  return {tensor, tensor, {}, {}, {}, {}, why};
}

Step plan_step(const StoredTensor& tensor, const QuantizeOptions& options) {
  if (is_skipped(tensor, options)) return copy_step(tensor, "skipped");
  if (tensor.shape.size() != 2) return copy_step(tensor, "not 2-D");
  const std::vector<InputType> types = input_types();
  const auto type = std::ranges::find(types, tensor.dtype, &InputType::safetensors_name);
  if (type == types.end()) return copy_step(tensor, "not F32, F16 or BF16");
  if (tensor.bytes == 0) return copy_step(tensor, "empty");

  const Format& format = options.format;
  const MatrixShape matrix{type->dtype, tensor.shape[0], tensor.shape[1]};
  if (!format.fits(matrix.width)) {
    return copy_step(
        tensor, format.has_integers() ? "INT4 needs an even width" : "FP4 needs an even width");
  }
  if (std::min(format.band_rows(), matrix.rows) * matrix.width > max_band_elements) {
    fail("tensor '{}', {}, is too wide: a row of blocks may hold {} elements; use --skip on it",
         printable(tensor.name), tensor.describe(), max_band_elements);
  }
  std::optional<StoredTensor> amax;
  if (format.keeps_amax()) amax = StoredTensor{tensor.name + "_amax", "F32", {1}};
  const std::vector<int64_t> blocks = scale_shape(format, matrix);
  std::optional<StoredTensor> zero_points;
  if (format.has_zero_points())
    zero_points = StoredTensor{tensor.name + "_zero_point", "U8", blocks};
  // safetensors has no 4-bit integers, so their bytes are stored.
  const int64_t stored_width = format.has_integers() ? matrix.width / 2 : matrix.width;
  return {tensor,
          {tensor.name, format.output.safetensors_name, {matrix.rows, stored_width}},
          matrix,
          {tensor.name + "_scale_inv", dtype_info(format.scales_for(matrix.dtype)).safetensors_name,
           blocks},
          amax,
          zero_points,
          {}};
}

void refuse_if_quantized(const Header& source, const std::string& file) {
  if (const auto found = source.metadata.find(format_key); found != source.metadata.end()) {
    fail("{} is already quantized, to {}; start from the original", file, printable(found->second));
  }
  for (const StoredTensor& tensor : source.tensors) {
    const auto begins_dtype = [&](const char* text) { return tensor.dtype.starts_with(text); };
    const auto ends_name = [&](const char* text) { return tensor.name.ends_with(text); };
    if (std::ranges::any_of(quantized_dtype_prefixes, begins_dtype) ||
        std::ranges::any_of(quantized_name_suffixes, ends_name)) {
      fail("{} is already quantized: it has the tensor '{}', {}; start from the original", file,
           printable(tensor.name), tensor.describe());
    }
  }
}

void refuse_name_collisions(std::vector<Step>& steps) {
  std::set<std::string_view> names;
  for (const Step& step : steps) names.insert(step.source.name);
  for (Step& step : steps) {
    for (const StoredTensor* added : step.outputs()) {
      if (added->name == step.source.name || !names.contains(added->name)) continue;
      fail("a part of '{}' would be called '{}', but a tensor already has that name",
           printable(step.source.name), printable(added->name));
    }
  }
}

void warn_of_unused_patterns(const std::vector<Step>& steps,
                             const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(steps,
                            [&](const Step& step) { return matches(pattern, step.source); })) {
      continue;
    }
    report("warning",
           fmt::format("--skip '{}' matches no tensor; a pattern must match the whole name of a "
                       "tensor or a module, in its letter case, as '*.down_proj' does",
                       printable(pattern)));
  }
}

}  // namespace

std::vector<StoredTensor*> Step::outputs() {
  std::vector<StoredTensor*> tensors{&output};
  if (matrix) tensors.push_back(&scales);
  if (amax) tensors.push_back(&*amax);
  if (zero_points) tensors.push_back(&*zero_points);
  return tensors;
}

bool is_own_output(const Header& header) { return header.metadata.contains(version_key); }

FilePlan make_plan(const Header& source, const QuantizeOptions& options) {
  refuse_if_quantized(source, options.source);
  FilePlan plan;
  for (const StoredTensor& each : source.tensors) plan.steps.push_back(plan_step(each, options));
  warn_of_unused_patterns(plan.steps, options.skip);
  refuse_name_collisions(plan.steps);

  const bool only_copies =
      std::ranges::none_of(plan.steps, [](const Step& step) { return step.matrix.has_value(); });
  if (only_copies) report("warning", "there is no tensor to quantize, so the output is a copy");
  Metadata metadata =
      only_copies ? source.metadata : record_format(source.metadata, options.format);
  metadata[version_key] = "1";
  place_outputs(plan, metadata);
  return plan;
}

}  // namespace tilecast::cli
