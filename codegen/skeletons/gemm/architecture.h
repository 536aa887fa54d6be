// All that a GEMM has of its own on one family of cards.
#pragma once

#include <array>
#include <string>

#include "codegen/skeletons/gemm/arguments.h"
#include "codegen/skeletons/gemm/geometry.h"
#include "codegen/skeletons/gemm/schedules.h"

namespace tilecast::codegen {

/// A defect says why something cannot be, and is null if it can.
struct Architecture {
  MainLoop loop;
  const char* loop_template;
  int (*shared_limit)(const Target&);  ///< In bytes, for a block.
  /// The depths of the rings that are candidates.
  int least_stages;
  int most_stages;
  const char* (*target_defect)(const Target&);
  const char* (*schedule_defect)(const GemmSchedule&);
  Geometry (*geometry)(const KernelSpec&);
  /// Only the order of the results matters.
  double (*cost)(const KernelSpec&, const Geometry&, const GemmProblem&);
  /// The grid and the TMA maps, for so many tiles of the output.
  GemmLaunch (*launch)(const KernelSpec&, const Geometry&, const GemmArguments&, std::int64_t tiles,
                       int sm_count);
  /// Defines the macros by which the main loop names its MMAs. `types` is such as "e4m3_e5m2".
  std::string (*instructions)(const Gemm&, const Geometry&, const std::string& types);
};

/// The cost of main loops that feed their MMAs from a ring of stages, in about microseconds.
/// `slowdown` multiplies the time spent computing.
double ring_cost(const KernelSpec& spec, const Geometry& g, const GemmProblem& problem,
                 double slowdown);

/// The rows that are likely to be in use, with their tiles' padding.
double likely_rows(const KernelSpec& spec, const GemmProblem& problem);

extern const Architecture hopper_architecture, portable_architecture;
/// A target's default is the first that serves it. The last serves all.
inline constexpr std::array architectures{&hopper_architecture, &portable_architecture};

/// That of the spec's loop, or the default of its target.
const Architecture& architecture_of(const KernelSpec& spec);

inline Geometry geometry_of(const KernelSpec& spec) { return architecture_of(spec).geometry(spec); }

}  // namespace tilecast::codegen
