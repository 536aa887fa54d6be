// Collects the lines of the calls that a thread makes, or for TILECAST_RECORD a process.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <system_error>
#include <utility>

#include "runtime/manifest/entry.h"
#include "runtime/manifest/lines.h"
#include "runtime/manifest/manifest.h"
#include "runtime/plan/gemm_choice.h"
#include "runtime/plan/hooks.h"
#include "runtime/support/environment.h"
#include "runtime/support/files.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

bool has_line(const std::string& text, const std::string& line) {
  for (std::size_t at = 0; (at = text.find(line + '\n', at)) != std::string::npos; ++at) {
    // With a program's text after it, it is another line.
    if ((at == 0 || text[at - 1] == '\n') && text[at + line.size() + 1] != '|') return true;
  }
  return false;
}

/// Appends those of `lines` that the file lacks, whole or not at all, and creates it if need be.
/// With `check`, refuses a file that is no manifest of this release. Throws on any failure.
void append_new_lines(const std::filesystem::path& path, std::span<const std::string> lines,
                      bool check) {
  const File file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, DEFFILEMODE),
                  path.string());
  // Without the lock one write still lands whole on a local disk, and a line that comes twice does
  // no harm. So a holder that is stopped delays only the first of many calls.
  static constinit std::atomic<bool> waited_in_vain = false;
  const FileLock lock(file,
                      waited_in_vain ? std::chrono::milliseconds(100) : FileLock::usual_patience);
  waited_in_vain = !lock.held();
  std::string text = file.read(max_manifest_bytes + 1);
  if (check) parse_manifest(text, path.string());
  const std::size_t old_size = text.size();
  if (text.empty()) text = fmt::format("{} {}", manifest_heading, manifest_version);
  if (!text.ends_with('\n')) text += '\n';
  for (const std::string& line : lines) {
    if (!has_line(text, line)) text += line + '\n';
  }
  if (text.size() > max_manifest_bytes) {
    refuse("{} would be over the limit of {} bytes", path.string(), max_manifest_bytes);
  }
  try {
    file.write(std::string_view(text).substr(old_size));
  } catch (const std::system_error&) {
    // Half a line could list another kernel.
    std::error_code ignored;
    if (lock.held()) std::filesystem::resize_file(path, old_size, ignored);
    throw;
  }
}

constinit std::atomic<bool> has_failed = false;
constinit std::atomic<bool> has_written = false;

/// Null if nothing is recorded.
const std::filesystem::path* record_path() {
  static const std::filesystem::path* const path = []() -> std::filesystem::path* {
    const auto given = environment_path("TILECAST_RECORD");
    if (!given) return nullptr;
    // The process may change its directory later.
    std::error_code error;
    return new std::filesystem::path(std::filesystem::current_path(error) / *given);
  }();
  return path;
}

bool is_recording() {
  return record_path() != nullptr && !has_failed.load(std::memory_order_relaxed);
}

template <class T>
std::uint64_t hash_of(const T& value, std::uint64_t seed = 0) {
  static_assert(std::has_unique_object_representations_v<T>);
  return XXH3_64bits_withSeed(&value, sizeof value, seed);
}

/// Where the table is crowded it may forget a call, which then costs a look at the file.
bool is_first_sight(std::uint64_t call) {
  static constinit std::array<std::atomic<std::uint64_t>, 1 << 16> seen{};
  constexpr std::uint64_t most_probes = 32;
  for (std::uint64_t probe = 0; probe < most_probes; ++probe) {
    std::atomic<std::uint64_t>& slot = seen[(call + probe) % seen.size()];
    std::uint64_t held = slot.load(std::memory_order_relaxed);
    if (held == 0 && slot.compare_exchange_strong(held, call)) return true;
    if (held == call) return false;
  }
  seen[call % seen.size()] = call;
  return true;
}

void record_once(std::uint64_t call, const auto& make_lines) {
  if (!is_first_sight(call)) return;
  try {
    append_new_lines(*record_path(), make_lines(), !has_written);
    has_written = true;
  } catch (const std::exception& error) {
    if (has_failed.exchange(true)) return;
    log(LogLevel::warn, "TILECAST_RECORD: {}; this process records no more", error.what());
  }
}

ManifestLines lines_of(const Plan& plan) {
  if (const std::string line = layer_line(plan); !line.empty()) return {line};
  ManifestLines lines;
  for (const Step& step : plan.steps) lines.push_back(step_line(step, plan));
  const auto is_ruled_out = [](const Step& step) {
    return step.spec.gemm.schedule != codegen::GemmSchedule() && !fused_step_fits(step, {90, 'a'});
  };
  if (std::ranges::any_of(plan.fused, is_ruled_out)) return lines;
  for (const Step& step : plan.fused) lines.push_back(step_line(step, plan));
  return lines;
}

/// Each line, and whether it counts its call's rows: a step of a layer has more than its tokens.
using Recording = std::map<std::string, bool>;
thread_local std::unique_ptr<Recording> recording;

}  // namespace

void begin_recording() {
  if (recording) refuse("this thread is recording already");
  recording = std::make_unique<Recording>();
}

std::string end_recording(std::int64_t most_rows) {
  const std::unique_ptr<Recording> ended = std::exchange(recording, nullptr);
  if (!ended) refuse("this thread is not recording");
  if (most_rows < 0) refuse("most_rows is {}, but must be positive, or 0 for all", most_rows);
  std::string text = fmt::format("{} {}\n", manifest_heading, manifest_version);
  for (const auto& [line, counts_rows] : *ended) {
    const std::string_view head = std::string_view(line).substr(0, line.find('\n'));
    if (most_rows == 0 || !counts_rows || !head.ends_with("=all")) {
      text += line + '\n';
    } else {
      text += fmt::format("{}1..{}{}\n", head.substr(0, head.rfind('=') + 1), most_rows,
                          line.substr(head.size()));
    }
  }
  return text;
}

void record(const Plan& plan) {
  if (recording) {
    const ManifestLines lines = lines_of(plan);
    for (const std::string& line : lines) {
      recording->try_emplace(line, true).first->second &= !plan.layer || lines.size() == 1;
    }
  }
  if (!is_recording()) return;
  std::uint64_t call = plan.layer ? hash_of(*plan.layer) : plan.fused.size();
  for (const Step& step : plan.steps) {
    call = hash_of(step.spec, call);
    if (!step.is_gemm()) continue;
    codegen::GemmProblem problem = problem_of(step);
    problem.tiles = 0;
    call = hash_of(problem, call);
  }
  record_once(call, [&] { return lines_of(plan); });
}

}  // namespace tilecast::runtime
