#include "runtime/support/log.h"

#include <fmt/ranges.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>

#include "runtime/support/environment.h"

namespace tilecast::runtime {
namespace {

constexpr std::array<std::string_view, 4> level_names{"off", "warn", "info", "debug"};

nvtxDomainHandle_t domain() {
  static auto* const handle = nvtxDomainCreateA("tilecast");
  return handle;
}

}  // namespace

LogLevel read_log_level() {
  const std::string name = environment_keyword("TILECAST_LOG");
  if (name.empty()) return LogLevel::warn;
  const auto* found = std::ranges::find(level_names, name);
  if (found != level_names.end()) return static_cast<LogLevel>(found - level_names.begin());
  write_log_line(LogLevel::warn, fmt::format("TILECAST_LOG is '{}', but must be one of {}", name,
                                             fmt::join(level_names, ", ")));
  return LogLevel::warn;
}

void write_log_line(LogLevel level, std::string_view message) {
  // One write, so that lines from several threads or ranks do not mix.
  const std::string line =
      fmt::format("tilecast [{}] {}\n", level_names.at(static_cast<std::size_t>(level)), message);
  std::fputs(line.c_str(), stderr);
}

TraceRange::TraceRange(const char* name) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  nvtxDomainRangePushEx(domain(), &event);
}

TraceRange::~TraceRange() { nvtxDomainRangePop(domain()); }

}  // namespace tilecast::runtime
