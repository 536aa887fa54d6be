// Quantizes a model's folder. The checks, the output folder and the printing are here, and a Python
// process, which can ask transformers how the model is built, fills the files.
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "tools/cli/checkpoint/model_folder.h"
#include "tools/cli/checkpoint/output_folder.h"
#include "tools/cli/checkpoint/progress.h"
#include "tools/cli/commands.h"
#include "tools/cli/subprocess.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

namespace fs = std::filesystem;

/// Those for which Hugging Face checkpoints have a convention.
constexpr std::array<std::string_view, 5> model_formats{"fp8-block", "fp8-row", "nvfp4", "mxfp4",
                                                        "int4"};

std::string python_interpreter() {
  const char* chosen = std::getenv("TILECAST_PYTHON");
  return chosen != nullptr && *chosen != '\0' ? chosen : "python3";
}

std::vector<std::string> python_command(const ModelOptions& options, const ModelFolder& model,
                                        const fs::path& staging) {
  // -P keeps the working folder, which may be the model's, off the path of imports.
  std::vector<std::string> words{python_interpreter(), "-P", "-m",
                                 "tilecast.torch._models.command"};
  words.push_back(fmt::format("--format={}", options.format.name));
  std::ranges::copy(options.format.group_options(), std::back_inserter(words));
  words.push_back("--engine=" + options.engine);
  if (options.stored_block != 0) {
    words.push_back(fmt::format("--stored-block={}", options.stored_block));
  }
  for (const std::string& pattern : options.skip) words.push_back("--skip=" + pattern);
  for (size_t i = 0; i < variants.size(); ++i) {
    if (options.format.chosen_variants.at(i)) words.emplace_back(variants.at(i).flag);
  }
  if (options.trusts_remote_code) words.emplace_back("--trust-remote-code");
  if (options.calibration) {
    words.push_back("--calibration=" + options.calibration->native());
    words.push_back(fmt::format("--calibration-tokens={}", options.calibration_tokens));
  }
  if (model.has_index) words.emplace_back("--index");
  for (const Shard& shard : model.shards) words.push_back("--shard=" + shard.name);
  words.insert(words.end(), {"--", options.source.native(), staging.native()});
  return words;
}

uint64_t shard_bytes(const ModelFolder& model, const fs::path& folder) {
  uint64_t bytes = 0;
  for (const Shard& shard : model.shards) bytes += file_size(folder / shard.name);
  return bytes;
}

[[noreturn]] void fail_for_want_of_package(std::string_view cause) {
  fail(
      "{}\nConverting a model's folder needs the Python package, in Python 3.11 or newer: "
      "pip install 'tilecast[transformers]'\nTILECAST_PYTHON names the interpreter; the default is "
      "python3.",
      cause);
}

/// Runs the Python process, and prints the events that it sends, one JSON object a line.
class Conversion {
 public:
  Conversion(const ModelOptions& options, const ModelFolder& model)
      : options_(options),
        model_(model),
        source_bytes_(shard_bytes(model, options.source)),
        progress_(source_bytes_) {
    for (const Shard& shard : model.shards) {
      log_.expect(shard.header);
      for (const StoredTensor& tensor : shard.header.tensors) tensors_[tensor.name] = &tensor;
    }
  }

  void run(const fs::path& staging) {
    std::optional<Subprocess> python;
    try {
      python.emplace(python_command(options_, model_, staging));
    } catch (const std::runtime_error& error) {
      fail_for_want_of_package(error.what());
    }
    while (const auto line = python->read_line()) take_line(*line);
    const std::optional<std::string> failure = python->wait();
    if (!started_) {
      fail_for_want_of_package(error_.value_or(
          fmt::format("{} {} before it began", python_interpreter(), failure.value_or("exited"))));
    }
    if (error_) fail("{}", *error_);
    if (failure) fail("the Python process that converts the model {}", *failure);
  }

  void print_summary(uint64_t output_bytes) const {
    log_.finish(options_.destination, output_bytes, source_bytes_);
  }

 private:
  void take_line(const std::string& line) {
    const auto event = nlohmann::json::parse(line, nullptr, false);
    if (!event.contains("event")) {
      // Anything that the interpreter imports can print.
      if (!line.empty()) report("note", "Python printed: " + printable(line));
      return;
    }
    if (take_event(event)) return;
    fail("cannot understand '{}' from the Python package in {}; is it of this version, {}?",
         printable(line), python_interpreter(), tilecast_version());
  }

  /// False if the event is unknown or malformed, or names no tensor of the source.
  bool take_event(const nlohmann::json& event) try {
    const auto text = [&](const char* key) {
      return printable_message(event.at(key).get<std::string>());
    };
    const std::string kind = text("event");
    if (kind == "started") {
      started_ = true;
    } else if (kind == "planned") {
      print_heading(options_, text("device"));
    } else if (kind == "note" || kind == "warning") {
      report(kind, text("text"));
    } else if (kind == "status") {
      show_progress(text("text"));
    } else if (kind == "read") {
      progress_.advance(event.at("bytes").get<uint64_t>());
    } else if (kind == "tensor") {
      const auto found = tensors_.find(event.at("name").get<std::string>());
      if (found == tensors_.end()) return false;
      log_.add(*found->second, event.at("quantized").get<bool>(), text("outcome"));
    } else if (kind == "error") {
      error_ = text("text");
    } else {
      return false;
    }
    return true;
  } catch (const nlohmann::json::exception&) {
    return false;
  }

  const ModelOptions& options_;
  const ModelFolder& model_;
  uint64_t source_bytes_;
  Progress progress_;
  TensorLog log_;
  std::map<std::string_view, const StoredTensor*> tensors_;
  bool started_ = false;
  std::optional<std::string> error_;
};

}  // namespace

void run_quantize_model(const ModelOptions& options) {
  if (std::ranges::count(model_formats, options.format.name) == 0) {
    fail(
        "loaders have no convention for a model in {}; use one of {}, or give one .safetensors "
        "file",
        options.format.name, fmt::join(model_formats, ", "));
  }
  if (options.calibration) {
    // Python takes many seconds to start.
    if (std::string_view(options.format.name).starts_with("fp8")) {
      fail("--calibration is for 4-bit formats; leave it out for {}", options.format.name);
    }
    if (!exists(*options.calibration)) {
      fail("--calibration: there is no file {}", printable(options.calibration->string()));
    }
  }
  const ModelFolder model = read_model_folder(options.source);
  OutputFolder folder(options.destination, options.source);
  for (const std::string& name : model.companions) folder.add_copy(name);
  if (!model.left_out.empty()) {
    report("note", "subfolders and other weights are left out: " +
                       printable(fmt::to_string(fmt::join(model.left_out, ", "))));
  }
  // Made here, so that a signal's handler knows every file that it has to remove.
  for (const Shard& shard : model.shards) folder.add_blank(shard.name);
  if (model.has_index) folder.add_blank(index_name);
  // Last, because nothing loads a folder without it.
  folder.add_blank(config_name);

  Conversion conversion(options, model);
  conversion.run(folder.staging());
  const uint64_t output_bytes = shard_bytes(model, folder.staging());
  folder.commit();
  conversion.print_summary(output_bytes);
}

}  // namespace tilecast::cli
