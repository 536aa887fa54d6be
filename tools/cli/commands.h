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

inline constexpr int64_t least_stored_block = 16;

struct QuantizeOptions {
  std::filesystem::path source;
  std::filesystem::path destination;
  Format format;
  std::vector<std::string> skip;
  /// For a model in fp8-block: the side of the blocks for which scales are stored.
  int64_t stored_block = 128;
};
void run_quantize(const QuantizeOptions& options);

}  // namespace tilecast::cli
