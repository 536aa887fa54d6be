// The subcommands. Each reports a failure by throwing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tilecast/kernels.h"
#include "tools/cli/formats.h"

namespace tilecast::cli {

void run_info();

struct EmitOptions {
  std::vector<std::string> words;
  tilecast_stage stage = TILECAST_STAGE_CUDA;
  std::string target;
  std::filesystem::path program;
  std::filesystem::path output;
};
void run_emit(const EmitOptions& options);

/// An empty list stands for the device's default.
struct BenchOptions {
  std::vector<Format> formats;
  std::vector<int64_t> rows;
  std::vector<int64_t> widths;
  InputType type;
};
void run_bench(BenchOptions options);

void run_demo();

struct QuantizeOptions {
  std::filesystem::path source;
  std::filesystem::path destination;
  Format format;
  std::vector<std::string> skip;
};
void run_quantize_file(const QuantizeOptions& options);

struct ModelOptions : QuantizeOptions {
  std::string engine = "transformers";
  /// In fp8-block, the side of the blocks for which scales are stored. 0 leaves it to the engine.
  int64_t stored_block = 0;
  bool trusts_remote_code = false;
};
void run_quantize_model(const ModelOptions& options);

}  // namespace tilecast::cli
