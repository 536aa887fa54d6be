// What the library tells of its work: lines on stderr, filtered by TILECAST_LOG, and NVTX ranges.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>

namespace tilecast::runtime {

enum class LogLevel : std::uint8_t { off, warn, info, debug };

LogLevel read_log_level();
void write_log_line(LogLevel level, std::string_view message);

inline bool log_enabled(LogLevel level) {
  static const LogLevel limit = read_log_level();
  return level <= limit;
}

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (log_enabled(level)) write_log_line(level, fmt::format(format, std::forward<Args>(args)...));
}

class Stopwatch {
 public:
  [[nodiscard]] double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// An NVTX range in the domain "tilecast". With no profiler attached it costs a few nanoseconds.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace tilecast::runtime
