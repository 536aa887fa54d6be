// What `quantize` prints as it works.
#pragma once

#include "tools/cli/checkpoint/safetensors.h"
#include "tools/cli/commands.h"

namespace tilecast::cli {

void print_heading(const QuantizeOptions& options, std::string_view device);

/// Shows how much of a job's input is done.
class Progress {
 public:
  explicit Progress(uint64_t total_bytes) : total_(total_bytes) {}
  void advance(uint64_t bytes);

 private:
  uint64_t total_;
  uint64_t done_ = 0;
};

/// Prints a line for each tensor, in columns.
class TensorLog {
 public:
  /// Counts the tensors of one file of the source, and makes room for them.
  void expect(const Header& source);
  void add(const StoredTensor& tensor, bool quantized, std::string_view outcome);
  void finish(const std::filesystem::path& output, uint64_t output_bytes,
              uint64_t source_bytes) const;

 private:
  size_t total_ = 0;
  size_t quantized_ = 0;
  size_t count_ = 0;
  size_t name_width_ = 1;
  size_t type_width_ = 1;
};

}  // namespace tilecast::cli
