// NVTX ranges in the domain "tilecast". With no profiler attached they cost a few nanoseconds.
#pragma once

namespace tilecast::runtime {

class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace tilecast::runtime
