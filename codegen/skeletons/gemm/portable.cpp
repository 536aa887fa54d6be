// Any card: mma.sync, fed by asynchronous copies, with a block for each tile.
#include "codegen/skeletons/gemm/architecture.h"

namespace tilecast::codegen {

constinit const Architecture portable_architecture{
    .loop = MainLoop::portable,
    .loop_template = "loops/portable",
    .shared_limit = 99 * 1024,  // That of sm_86, sm_89 and sm_120.
    .least_stages = 2,
    .most_stages = 6,
    .target_defect = [](const Target&) -> const char* { return nullptr; },
    .schedule_defect = [](const GemmSchedule& schedule) -> const char* {
      if (schedule.slices * schedule.cluster * schedule.splits == 1) return nullptr;
      return "the portable loop has one slice in a stage, and no clusters";
    },
    .geometry =
        [](const KernelSpec& spec) {
          Geometry g(spec, false);
          g.map_shared_memory(spec.gemm);
          g.resident_blocks = g.is_light(spec.gemm) ? 2 : 1;
          return g;
        },
    .cost =
        [](const KernelSpec& spec, const Geometry& g, const GemmProblem& problem) {
          // The loop has no registers to spare for the largest accumulator.
          return ring_cost(spec, g, problem, g.accumulators == max_accumulators ? 2 : 1);
        },
    .launch = [](const KernelSpec&, const Geometry&, const GemmArguments&, std::int64_t tiles,
                 int) { return GemmLaunch{tiles, {}}; },
    .instructions =
        [](const Gemm&, const Geometry&, const std::string& types) {
          return "#define MULTIPLY_IN_WARP mma_" + types + "\n";
        }};

}  // namespace tilecast::codegen
