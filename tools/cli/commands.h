// The subcommands. Each reports a failure by throwing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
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

/// An empty list of sizes stands for the device's default.
struct BenchOptions {
  std::vector<Format> formats;
  std::vector<int64_t> rows;
  std::vector<int64_t> widths;
  InputType type{};
};
void run_bench(BenchOptions options);

void run_demo();

struct TuneOptions {
  /// A manifest's file, or the words of one line.
  std::vector<std::string> words;
  std::string output;
  int64_t schedules = 0;
};
void run_tune(const TuneOptions& options);

void run_cache_info();
void run_cache_clear();

struct PackOptions {
  std::vector<std::string> sources;
  std::string output;
  std::vector<std::string> targets;
  /// With none, those stored on this machine, unless `no_tuning`.
  std::vector<std::string> tuning;
  bool no_tuning = false;
  int threads = 0;
  bool json = false;
  bool manifests = false;
};

void run_pack_build(const PackOptions& options);
void run_pack_merge(const PackOptions& options);
void run_pack_list(const PackOptions& options);
void run_pack_verify(const PackOptions& options);

struct QuantizeOptions {
  std::filesystem::path source;
  std::filesystem::path destination;
  Format format{};
  std::vector<std::string> skip;
};
void run_quantize_file(const QuantizeOptions& options);

struct ModelOptions : QuantizeOptions {
  std::string engine = "transformers";
  /// In fp8-block, the side of the blocks for which scales are stored. 0 leaves it to the engine.
  int64_t stored_block = 0;
  bool trusts_remote_code = false;
  /// A text from which GPTQ chooses the codes, and how much of it to sample.
  std::optional<std::filesystem::path> calibration;
  int64_t calibration_tokens = 131'072;
};
void run_quantize_model(const ModelOptions& options);

}  // namespace tilecast::cli
