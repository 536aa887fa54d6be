#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tilecast/pack.h"
#include "tilecast/tilecast.hpp"
#include "tools/cli/commands.h"
#include "tools/cli/measure/clock.h"
#include "tools/cli/stored_files.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using LibraryText = std::unique_ptr<char, decltype(&tilecast_bytes_free)>;

json describe(const std::string& path) {
  char* text = nullptr;
  check(tilecast_pack_describe(path.c_str(), &text));
  return json::parse(LibraryText(text, tilecast_bytes_free).get());
}

std::string joined(const json& names) {
  return fmt::format("{}", fmt::join(names.get<std::vector<std::string>>(), ", "));
}

std::string summary(const std::string& path, const json& pack) {
  const size_t kernels = pack.at("kernels").size();
  return fmt::format("{}: {} kernel{}{}{}, {}", path, kernels, kernels == 1 ? "" : "s",
                     kernels == 0 ? "" : " for ", joined(pack.at("targets")),
                     byte_count(fs::file_size(path)));
}

void warn_if_stale(const std::string& path, const json& pack) {
  if (pack.at("current").get<bool>()) return;
  report("warning", path +
                        " comes from another generator, so this release launches none of its "
                        "kernels; 'tilecast pack build OLD.pack -o NEW.pack' rebuilds it");
}

/// `make` takes the places for a pack's bytes and size. The output is checked before it runs.
void write_pack(const PackOptions& options, const auto& make) {
  CommonPermissions inputs;
  for (const std::string& path : options.sources) inputs.add(path);
  for (const std::string& path : options.tuning) inputs.add(path);
  OutputFile file(options.output, 1, inputs, unless_a_pack());
  char* bytes = nullptr;
  size_t size = 0;
  const double microseconds = wall_microseconds([&] { check(make(&bytes, &size)); });
  const LibraryText owner(bytes, tilecast_bytes_free);
  file.write(0, std::as_bytes(std::span(bytes, size)));
  file.commit();
  const json pack = describe(options.output);
  print_line(fmt::format("{}, in {:.1f} s", summary(options.output, pack), microseconds / 1e6));
  if (pack.at("kernels").empty()) report("warning", "the manifests name no kernel");
  if (!pack.at("tuning").get<std::string>().empty()) report("note", "it carries tuning choices");
  warn_if_stale(options.output, pack);
}

/// A log gets a line for each tenth of a long build.
int show_count(int64_t done, int64_t total, void* /*context*/) noexcept try {
  constexpr int64_t long_build = 50;
  const std::string text = fmt::format("compiled {} of {} kernels", done, total);
  show_progress(text);
  if (isatty(STDERR_FILENO) == 0 && total >= long_build && done * 10 % total < 10) {
    report("note", text);
  }
  return 0;
} catch (const std::exception&) {
  return 1;
}

}  // namespace

void run_pack_build(const PackOptions& options) {
  std::vector<tilecast_pack_input> inputs;
  const auto add = [&](tilecast_pack_input_kind kind, const std::vector<std::string>& values) {
    for (const std::string& value : values) inputs.push_back({kind, value.c_str()});
  };
  add(TILECAST_PACK_SOURCE, options.sources);
  add(TILECAST_PACK_TARGET, options.targets);
  add(TILECAST_PACK_TUNING, options.tuning);
  if (options.tuning.empty() && !options.no_tuning) {
    inputs.push_back({TILECAST_PACK_TUNING, nullptr});
  }
  write_pack(options, [&](char** bytes, size_t* size) {
    return tilecast_pack_build(inputs.data(), inputs.size(), options.threads, show_count, nullptr,
                               bytes, size);
  });
}

void run_pack_merge(const PackOptions& options) {
  std::vector<const char*> paths;
  paths.reserve(options.sources.size());
  for (const std::string& path : options.sources) paths.push_back(path.c_str());
  write_pack(options, [&](char** bytes, size_t* size) {
    return tilecast_pack_merge(paths.data(), paths.size(), bytes, size);
  });
}

void run_pack_list(const PackOptions& options) {
  const std::string& path = options.sources.front();
  const json pack = describe(path);
  warn_if_stale(path, pack);
  if (options.json) return print_line(pack.dump(2));
  if (options.manifests) {
    for (const json& manifest : pack.at("manifests")) {
      print_line("# Built for " + joined(manifest.at("targets")));
      print_line(manifest.at("text").get<std::string>());
    }
    return;
  }
  // The list is a manifest, in which the end of a line would end the comment.
  std::string heading = summary(path, pack);
  std::ranges::replace_if(heading, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  print_line("# " + heading);
  print_line(fmt::format("# Built by tilecast {}, generator {}, with {}",
                         joined(pack.at("releases")), pack.at("generator").get<std::string>(),
                         joined(pack.at("compilers"))));
  if (!pack.at("tuning").get<std::string>().empty()) print_line("# Has tuning choices; see --json");
  for (const json& kernel : pack.at("kernels")) print_line(kernel.at("spec").get<std::string>());
}

void run_pack_verify(const PackOptions& options) {
  size_t failures = 0;
  for (const std::string& path : options.sources) {
    if (tilecast_pack_verify(path.c_str()) != TILECAST_OK) {
      if (options.sources.size() == 1) fail("{}", tilecast_last_error());
      report("error", tilecast_last_error());
      ++failures;
      continue;
    }
    const json pack = describe(path);
    print_line(summary(path, pack) + ", intact");
    warn_if_stale(path, pack);
  }
  if (failures != 0) fail("{} of {} packs failed", failures, options.sources.size());
}

}  // namespace tilecast::cli
