// Which schedules a GEMM can have, and which is likely to be fastest.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// What the cost model knows of a call. The defaults stand in where there is none.
struct GemmProblem {
  std::int64_t tiles = 4096;  ///< Of `tile_size` rows; with Batches::device, a bound.
  /// The rows of a table's tile; with Batches::one, 1.
  std::int64_t tile_size = 1;
  std::int64_t batches = 1;
  std::int64_t n = 4096;
  std::int64_t k = 4096;
  std::int64_t sm_count = 132;

  bool operator==(const GemmProblem&) const = default;
};

/// For a GEMM whose sizes are not known.
GemmProblem usual_problem(const Gemm& gemm);

/// The only orientation that the GEMM can have, or `any`.
Orientation needed_orientation(const KernelSpec& spec);

/// Why the spec's schedule cannot run it in tiles of `tile_size` rows, or null if it can.
const char* gemm_schedule_defect(const KernelSpec& spec, std::int64_t tile_size);

/// The schedules worth trying in tiles of `tile_size` rows. Of the spec's own schedule only the
/// loop and the orientation count, which narrow the choice.
std::vector<GemmSchedule> candidate_gemm_schedules(const KernelSpec& spec, std::int64_t tile_size);

/// Puts the one of `schedules` with the least estimated time first, and so on. Leaves out the
/// splits that cannot gain.
std::vector<GemmSchedule> rank_gemm_schedules(const KernelSpec& spec, const GemmProblem& problem,
                                              std::vector<GemmSchedule> schedules);

/// All the candidates, ranked.
std::vector<GemmSchedule> ranked_gemm_schedules(const KernelSpec& spec, const GemmProblem& problem);

/// A schedule's public number, which users store, and back. It fits in 31 bits.
std::int64_t number_of(const GemmSchedule& schedule);
std::optional<GemmSchedule> gemm_schedule_numbered(std::int64_t number);

}  // namespace tilecast::codegen
