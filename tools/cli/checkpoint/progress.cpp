#include "tools/cli/checkpoint/progress.h"

#include <algorithm>

#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

constexpr size_t widest_column = 64;
constexpr size_t lines_on_a_screen = 20;

}  // namespace

void print_heading(const QuantizeOptions& options, std::string_view device) {
  print_line(fmt::format("Quantizing {} to {} on {}", options.source.native(), options.format.name,
                         device));
}

void Progress::advance(uint64_t bytes) {
  done_ += bytes;
  show_progress(fmt::format("{:3.0f}%  {} of {}", 100.0 * done_ / total_, byte_count(done_),
                            byte_count(total_)));
}

void TensorLog::expect(const Header& source) {
  total_ += source.tensors.size();
  for (const StoredTensor& tensor : source.tensors) {
    name_width_ = std::max(name_width_, printable(tensor.name).size());
    type_width_ = std::max(type_width_, tensor.describe().size());
  }
}

void TensorLog::add(const StoredTensor& tensor, bool quantized, std::string_view outcome) {
  if (quantized) ++quantized_;
  print_line(fmt::format("[{:{}}/{}] {:{}}  {:{}}  {}", ++count_, std::to_string(total_).size(),
                         total_, printable(tensor.name), std::min(name_width_, widest_column),
                         tensor.describe(), std::min(type_width_, widest_column), outcome));
}

void TensorLog::finish(const std::filesystem::path& output, uint64_t output_bytes,
                       uint64_t source_bytes) const {
  print_line(fmt::format("Wrote {}: {} quantized, {} copied, {} from {}", output.native(),
                         quantized_, total_ - quantized_, byte_count(output_bytes),
                         byte_count(source_bytes)));
  if (total_ > lines_on_a_screen) repeat_warnings();
}

}  // namespace tilecast::cli
