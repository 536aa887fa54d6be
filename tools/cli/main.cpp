// The command line: its grammar, its help and its exit statuses.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "runtime/support/thousands.h"
#include "tilecast/tilecast.hpp"
#include "tools/cli/commands.h"
#include "tools/cli/measure/first_call.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

struct Stage {
  std::string_view name;
  tilecast_stage value;
};

constexpr std::array stages{
    Stage{"spec", TILECAST_STAGE_SPEC},        Stage{"tile", TILECAST_STAGE_TILE_IR},
    Stage{"thread", TILECAST_STAGE_THREAD_IR}, Stage{"cuda", TILECAST_STAGE_CUDA},
    Stage{"ptx", TILECAST_STAGE_PTX},          Stage{"cubin", TILECAST_STAGE_CUBIN},
};

/// Accepts the name of an entry of `table` in any letter case, and makes it the exact name.
CLI::Validator one_of(const auto& table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& entry : table) names.emplace_back(entry.name);
  return CLI::IsMember(names, CLI::ignore_case);
}

/// For a name that one_of() has passed.
auto named(const auto& table, std::string_view name) {
  return *std::ranges::find_if(table, [&](const auto& entry) { return entry.name == name; });
}

/// CLI11's own conversion would read 010 as octal.
CLI::Validator positive_decimal() {
  const auto normalize = [](std::string& text) -> std::string {
    const std::string digits = CLI::detail::trim_copy(text);
    const char* end = digits.data() + digits.size();
    int64_t value = 0;
    if (std::from_chars(digits.data(), end, value).ptr != end || value < 1) {
      return fmt::format("'{}' is not a whole number from 1 to 2^63 - 1", text);
    }
    text = std::to_string(value);
    return "";
  };
  return {normalize, ""};
}

/// CLI11's own delimiter would split 7,168 before it could be seen.
void add_sizes(CLI::App& command, const char* name, std::vector<int64_t>& sizes, const char* help) {
  const auto read = [name, &sizes](const std::vector<std::string>& lists) {
    for (const std::string& list : lists) {
      if (const auto number = runtime::find_grouped_number(list)) {
        throw CLI::ValidationError(name, runtime::explain_grouped_number(*number));
      }
      for (std::string& size : CLI::detail::split(list, ',')) {
        const std::string problem = positive_decimal()(size);
        if (!problem.empty()) throw CLI::ValidationError(name, problem);
        sizes.push_back(std::stoll(size));
      }
    }
  };
  command.add_option_function<std::vector<std::string>>(name, read, help)->type_name("N,N");
}

/// --group-size and --zero-point.
class GroupOptions {
 public:
  void add_to(CLI::App& command) {
    const auto normalize = [](std::string& text) -> std::string {
      if (text.starts_with('-')) return "int4 needs 32, 64, 128 or 'row', and fp8-group 1 or more";
      if (CLI::detail::to_lower(text) != "row" && text != "0") return positive_decimal()(text);
      text = std::to_string(Format::whole);
      return "";
    };
    command
        .add_option("--group-size", size_,
                    "For fp8-group; for int4 32, 64, 128 or 'row' (default: 128)")
        ->type_name("SIZE")
        ->transform(CLI::Validator(normalize, ""));
    command.add_flag("--zero-point", zero_points_, "For int4: give each group a zero point");
  }

  /// Refuses an option that none of `chosen` takes.
  void apply(std::span<Format> chosen) const {
    const std::string_view name = chosen.front().name;
    if (size_ && std::ranges::none_of(chosen, &Format::has_groups)) {
      throw CLI::ValidationError("--group-size", fmt::format("{} has no groups", name));
    }
    if (zero_points_ && std::ranges::none_of(chosen, &Format::has_integers)) {
      throw CLI::ValidationError("--zero-point", fmt::format("does not apply to {}", name));
    }
    for (Format& format : chosen) {
      if (zero_points_ && format.has_integers()) format.output = dtype_info(TILECAST_DTYPE_UINT4);
      if (size_ && format.has_groups()) format.block_width = checked(*size_, format);
    }
  }

 private:
  static int64_t checked(int64_t size, const Format& format) {
    if (!format.has_integers() && size == Format::whole) {
      throw CLI::ValidationError("--group-size",
                                 "fp8-group needs 1 or more; fp8-row has whole rows");
    }
    if (format.has_integers() && size != Format::whole && size != 32 && size != 64 && size != 128) {
      throw CLI::ValidationError("--group-size",
                                 fmt::format("int4 needs 32, 64, 128 or 'row', not {}", size));
    }
    return size;
  }

  std::optional<int64_t> size_;
  bool zero_points_ = false;
};

std::string list_formats() {
  std::string text = "Formats:\n";
  for (const Format& each : formats()) {
    text += fmt::format("  {:<12}{}\n", each.name, each.summary());
  }
  return text;
}

/// "a, b, c": one column of the rows of `table` that `wanted` accepts.
template <class Row>
std::string list_names(const Row* (*table)(size_t), const char* Row::* column = &Row::name,
                       bool (*wanted)(const Row&) = nullptr) {
  std::vector<std::string_view> names;
  for (const Row& row : table_rows(table)) {
    if (wanted == nullptr || wanted(row)) names.emplace_back(row.*column);
  }
  return fmt::to_string(fmt::join(names, ", "));
}

bool holds_values(const tilecast_dtype_info& row) {
  return row.kind == TILECAST_KIND_PLAIN || row.kind == TILECAST_KIND_CODE || row.bits == 4;
}

void add_emit(CLI::App& app) {
  struct Arguments : EmitOptions {
    std::string stage_name = "cuda";
  };
  auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("emit", "Print a kernel's IR, CUDA or PTX; needs no GPU");
  command->add_option("SPEC", arguments->words, "An operation, then FIELD=VALUE words")->required();
  command->add_option("--program", arguments->program, "A tile program, in place of the operation")
      ->type_name("FILE");
  command->add_option("--stage", arguments->stage_name, "How far to take it (default: cuda)")
      ->transform(one_of(stages));
  command->add_option("--target", arguments->target, "Such as sm_80, sm_90a (default) or sm_120");
  command
      ->add_option("-o,--output", arguments->output,
                   "Write to a new file, or replace an earlier output")
      ->type_name("FILE");
  constexpr std::string_view footer =
      R"(Operations: quantize, dequantize, amax, clear-amax, scale-from-amax, transpose,
  convert-scales, sum-rows, update-scales, reserve-random, combine, and gemm, repack and route,
  which have their own fields

Main fields (only width is required; docs/deployment.md has the rest):
  width=N      elements in a row
  in=, out=    {}
  recipe=      {}
  group=N      elements in a group
  scales=      {}
  scale=       one, given or current
  columnwise=  no, transposed or untransposed
  norm=        none, rms or layer
  activation=  {}
  members=     one, grouped or list

Examples:
  tilecast emit quantize recipe=group in=bf16 out=e4m3 width=7168
  tilecast emit quantize recipe=mxfp8 columnwise=transposed width=4096 --stage tile
  tilecast emit gemm in=e4m3 block-scaled=yes batches=device swiglu=yes
  tilecast emit --program int8_blocks.mlir width=7168
  tilecast emit quantize recipe=row width=2880 --target sm_120 --stage cubin -o row.cubin)";
  command->footer(fmt::format(
      footer, list_names(tilecast_dtype_table, &tilecast_dtype_info::name, holds_values),
      list_names(tilecast_recipe_table, &tilecast_recipe_info::spec_name),
      list_names(tilecast_scale_layout_table), list_names(tilecast_activation_table)));
  command->callback([arguments] {
    arguments->stage = named(stages, arguments->stage_name).value;
    run_emit(*arguments);
  });
}

void add_tune(CLI::App& app) {
  auto options = std::make_shared<TuneOptions>();
  CLI::App* command = app.add_subcommand("tune", "Find and store this card's fastest schedules");
  command->add_option("MANIFEST", options->words, "A file, or the words of one line")->required();
  command->add_option("-o,--output", options->output, "Merge the results into this file")
      ->type_name("FILE");
  command->add_option("--schedules", options->schedules, "The most for a kernel (default: 64)")
      ->transform(positive_decimal())
      ->check(CLI::Range(1, 1024));
  command->footer(
      R"(Without -o, results go where every run and 'pack build' find them: to TILECAST_TUNING_FILE, or
else ~/.local/share/tilecast/tuning.txt. A range of rows is tuned at each power of two.

Examples:
  tilecast tune gemm in=e4m3 block-scaled=yes rows=128,4096 n=7168 k=2048
  tilecast tune quantize recipe=group width=7168 rows=1..4096
  tilecast tune moe hidden=7168 intermediate=2048 experts=32 top-k=8 weights=128x128 tokens=64
  tilecast tune job.manifest -o h100.tuning)");
  command->callback([options] { run_tune(*options); });
}

/// Adds the options that choose what to measure, and has `command` pass them to `run`.
void add_jobs(CLI::App& command, void (*run)(BenchOptions)) {
  struct Arguments : BenchOptions {
    std::vector<std::string> format_names;
    std::string type_name = "bf16";
    GroupOptions groups;
  };
  auto arguments = std::make_shared<Arguments>();
  command.add_option("--formats", arguments->format_names, "Default: all")
      ->delimiter(',')
      ->transform(one_of(formats()));
  add_sizes(command, "--rows", arguments->rows, "Default: 128,2048,16384; on the emulator 128");
  add_sizes(command, "--widths", arguments->widths, "Default: 7168; on the emulator 1024");
  command.add_option("--dtype", arguments->type_name, "The input's type (default: bf16)")
      ->transform(one_of(input_types()));
  arguments->groups.add_to(command);
  command.callback([arguments, run] {
    for (const std::string& name : arguments->format_names) {
      arguments->formats.push_back(named(formats(), name));
    }
    if (arguments->formats.empty()) arguments->formats = formats();
    arguments->groups.apply(arguments->formats);
    arguments->type = named(input_types(), arguments->type_name);
    run(*arguments);
  });
}

void add_bench(CLI::App& app) {
  CLI::App* command = app.add_subcommand("bench", "Time quantization beside a device copy");
  add_jobs(*command, run_bench);
  command->footer(list_formats() + R"(
Outputs are checked first. On a GPU, buffers rotate over 400 MB and the time is the median replay
of a CUDA graph. A second table has the first call, a call from the disk cache and a warm call.

Examples:
  tilecast bench
  tilecast bench --formats fp8-group,fp8-row --rows 128,16384 --widths 4096 --dtype fp16)");

  CLI::App* child = app.add_subcommand(first_call_command)->group("");
  add_jobs(*child, [](BenchOptions jobs) {
    run_first_calls(jobs.formats, jobs.type, jobs.widths.front());
  });
  child->get_option("--widths")->required();
}

void add_cache(CLI::App& app) {
  CLI::App* command = app.add_subcommand("cache", "Show or clear the disk cache of kernels");
  command->require_subcommand(1);
  command->add_subcommand("info", "Show its place, size and limit")->callback(run_cache_info);
  command->add_subcommand("clear", "Remove its kernels, and no other file")
      ->callback(run_cache_clear);
  command->footer(R"(TILECAST_CACHE_DIR chooses the place, and TILECAST_CACHE_LIMIT the limit.

Examples:
  tilecast cache info
  TILECAST_CACHE_DIR=/scratch/kernels tilecast cache clear)");
}

void add_pack(CLI::App& app) {
  auto options = std::make_shared<PackOptions>();
  CLI::App* command = app.add_subcommand("pack", "Compile kernels ahead of time; needs no GPU");
  command->require_subcommand(1);
  const auto add = [&](const char* name, const char* summary, const char* files,
                       void (*run)(const PackOptions&)) {
    CLI::App* action = command->add_subcommand(name, summary);
    action->add_option("FILE", options->sources, files)->required()->type_name("");
    return action->callback([options, run] { run(*options); });
  };
  CLI::App* build = add("build", "Compile the kernels of manifests into a pack",
                        "Manifests, or packs to rebuild from theirs", run_pack_build);
  CLI::App* list = add("list", "Show what a pack holds", "A pack", run_pack_list);
  add("verify", "Check every byte of packs", "Packs", run_pack_verify);
  CLI::App* merge = add("merge", "Join packs, with no compiling", "Packs", run_pack_merge);
  for (CLI::App* writer : {build, merge}) {
    writer->add_option("-o,--output", options->output, "The pack to write, or to replace")
        ->required()
        ->type_name("FILE");
  }
  build->add_option("--arch", options->targets, "Such as sm_90a,sm_120, or emulator")
      ->type_name("TARGETS")
      ->delimiter(',')
      ->allow_extra_args(false);
  CLI::Option* tuning =
      build->add_option("--tuning", options->tuning, "Default: what 'tilecast tune' stored here")
          ->type_name("FILE")
          ->allow_extra_args(false);
  build->add_flag("--no-tuning", options->no_tuning, "Leave that out")->excludes(tuning);
  build->add_option("-j,--jobs", options->threads, "Default: every core")
      ->transform(positive_decimal());
  list->get_option("FILE")->expected(1);
  CLI::Option* json = list->add_flag("--json", options->json, "All of it, for programs");
  list->add_flag("--manifests", options->manifests, "What it was built from")->excludes(json);
  command->footer(R"(Examples:
  TILECAST_RECORD=job.manifest ./job
  tilecast pack build job.manifest -o job.pack --arch sm_90a,sm_120
  TILECAST_PACK=job.pack TILECAST_JIT=0 ./job
  tilecast pack build old.pack -o new.pack)");
}

void add_quantize(CLI::App& app) {
  struct Arguments : ModelOptions {
    std::string format_name;
    GroupOptions groups;
    std::array<bool, variants.size()> chosen_variants{};
  };
  auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand("quantize", "Quantize a model or a safetensors file");
  command->add_option("SRC", arguments->source, "A model's folder, or a file")
      ->required()
      ->type_name("PATH");
  command
      ->add_option("DST", arguments->destination,
                   "A new or empty folder; or a new file, or an earlier output to replace")
      ->required()
      ->type_name("PATH");
  command->add_option("--format", arguments->format_name, "See below")
      ->required()
      ->transform(one_of(formats()));
  command
      ->add_option("--skip", arguments->skip,
                   "Copy the tensors or modules whose whole name matches; repeatable")
      ->type_name("GLOB")
      ->allow_extra_args(false);
  arguments->groups.add_to(*command);
  const CLI::Option* engine =
      command
          ->add_option("--engine", arguments->engine,
                       "What will load the model (default: transformers)")
          ->transform(CLI::IsMember({"transformers", "tilecast", "vllm"}, CLI::ignore_case));
  const CLI::Option* trust =
      command->add_flag("--trust-remote-code", arguments->trusts_remote_code,
                        "Run the model's own Python code, if transformers lacks its architecture");
  const CLI::Option* stored_block =
      command
          ->add_option("--stored-block", arguments->stored_block,
                       "For a model in fp8-block: store a scale for each N x N (default: the "
                       "largest that the engine reads rightly)")
          ->transform(positive_decimal())
          ->check(CLI::IsMember({16, 32, 64, 128}));
  CLI::Option* const calibration =
      command
          ->add_option(
              "--calibration", arguments->calibration,
              "For a model in a 4-bit format: choose the codes by GPTQ, on this UTF-8 text")
          ->type_name("FILE")
          ->check([](const std::string& path) { return path.empty() ? "names no file" : ""; });
  command
      ->add_option("--calibration-tokens", arguments->calibration_tokens,
                   "How many to sample from that text (default: 131072)")
      ->transform(positive_decimal())
      ->check(CLI::Range(1, 1 << 22))
      ->needs(calibration);
  for (size_t i = 0; i < variants.size(); ++i) {
    const Variant& variant = variants.at(i);
    const std::string names =
        list_names(tilecast_recipe_table, &tilecast_recipe_info::name, variant.applies_to);
    command->add_flag(std::string(variant.flag), arguments->chosen_variants.at(i),
                      fmt::format("For {}: {}", names, variant.summary));
  }
  command->footer(list_formats() + R"(
A Hugging Face model becomes one that --engine loads, in fp8-block, fp8-row, nvfp4, mxfp4 or int4.
What to quantize is read from the model that transformers builds, so that needs the Python package:
pip install 'tilecast[transformers]'. TILECAST_PYTHON names the interpreter (default: python3).

In a file, each 2-D tensor in F32, F16 or BF16 is quantized and gains NAME_scale_inv, by which its
values are multiplied to restore them; nvfp4 also gains NAME_amax, and multiplies by that over 2688.
With --zero-point, int4 gains NAME_zero_point, which is subtracted first. The rest is copied, as is
a tensor of odd width in a 4-bit format.

DST appears only when it is complete.

Examples:
  tilecast quantize Qwen3-8B Qwen3-8B-FP8 --format fp8-block
  tilecast quantize Qwen3-8B Qwen3-8B-NVFP4 --format nvfp4 --engine vllm
  tilecast quantize Qwen3-8B Qwen3-8B-GPTQ --format nvfp4 --calibration prose.txt
  tilecast quantize model.safetensors fp8.safetensors --format fp8-block
  tilecast quantize in.safetensors out.safetensors --format fp8-row --skip '*embed*' --skip lm_head)");
  command->callback([arguments, engine, trust, stored_block, calibration] {
    arguments->format = named(formats(), arguments->format_name);
    std::error_code absent;
    const bool is_model = is_directory(arguments->source, absent);
    for (const CLI::Option* option : {engine, trust, stored_block, &std::as_const(*calibration)}) {
      if (*option && !is_model) {
        throw CLI::ValidationError(
            option->get_name(),
            fmt::format("applies only to a model's folder, and {} is not a folder",
                        arguments->source.native()));
      }
    }
    if (*stored_block && arguments->format.recipe != TILECAST_RECIPE_BLOCK_128X128) {
      throw CLI::ValidationError("--stored-block", "applies only to a model's folder in fp8-block");
    }
    arguments->groups.apply({&arguments->format, 1});
    arguments->format.chosen_variants = arguments->chosen_variants;
    for (size_t i = 0; i < variants.size(); ++i) {
      if (arguments->chosen_variants.at(i) && !variants.at(i).applies_to(arguments->format)) {
        throw CLI::ValidationError(std::string(variants.at(i).flag),
                                   "does not apply to " + arguments->format_name);
      }
    }
    if (is_model) {
      run_quantize_model(*arguments);
    } else {
      run_quantize_file(*arguments);
    }
  });
}

int run(int count, char** words) {
  CLI::App app("Generates, compiles and runs GPU kernels for low-precision formats.", "tilecast");
  app.ignore_case();
  app.require_subcommand(0, 1);
  app.add_subcommand("info", "Show the GPUs and the versions in use")->callback(run_info);
  app.add_subcommand("demo", "Generate, compile, run and check a few kernels")->callback(run_demo);
  add_emit(app);
  add_bench(app);
  add_tune(app);
  add_cache(app);
  add_pack(app);
  add_quantize(app);
  // After the subcommands, which would inherit it.
  app.footer(R"(With no GPU, or with TILECAST_DEVICE=emulator, kernels run on the CPU.
The exit status is 0 on success, 1 on failure and 2 for a wrong command line.

Examples:
  tilecast demo
  tilecast quantize model.safetensors fp8.safetensors --format fp8-block
  tilecast emit --help)");
  app.set_version_flag("--version", fmt::format("tilecast {}", tilecast_version()));

  try {
    app.parse(count, words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    report("error", fmt::format("{}\nSee 'tilecast {}--help'.", error.what(),
                                chosen.empty() ? "" : chosen.front()->get_name() + " "));
    return exit_usage;
  }
  if (!app.get_subcommands().empty()) return 0;
  fmt::print(stderr, "{}", app.help());
  return exit_usage;
}

}  // namespace
}  // namespace tilecast::cli

int main(int count, char** words) {
  try {
    return tilecast::cli::run(count, words);
  } catch (const std::bad_alloc&) {
    tilecast::cli::report("error", "the host is out of memory");
  } catch (const std::exception& error) {
    tilecast::cli::report("error", error.what());
  }
  return tilecast::cli::exit_failure;
}
