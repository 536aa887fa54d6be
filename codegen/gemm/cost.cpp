#include "codegen/gemm/cost.h"

#include <algorithm>
#include <cmath>

#include "codegen/gemm/geometry.h"

namespace tilecast::codegen {

double estimated_microseconds(const KernelSpec& spec, const GemmProblem& problem) {
  const GemmSchedule& s = spec.gemm.schedule;
  const Geometry g(spec);
  const auto up = [](double a, double b) { return std::ceil(a / b); };
  const double rows = static_cast<double>(problem.tiles * problem.tile_size);
  const double k_bytes = static_cast<double>(problem.k * bytes_of(spec.input));
  const double items = up(rows, s.tokens) * up(problem.n, s.channels);
  const double slices = up(k_bytes, s.slices * 128) * s.slices;
  const double n = g.swapped ? s.tokens : s.channels;
  const double mma =
      g.groups * g.m_parts * (n / g.mma_n) * std::max(2.0 * g.mma_n, 64.0 + g.mma_n) * 1.1;
  const double chain =
      g.promotes ? mma / g.groups + 200.0 / std::min<double>(s.slices, std::max(1.0, 64.0 / g.sums))
                 : 0;
  const double load = (s.tokens + s.channels) * 128.0 / (s.cluster == 2 ? 55 : 45);
  const double ring = s.stages * s.slices * (s.tokens + s.channels) * 128.0;
  const double slice = std::max({mma * (s.cluster == 2 ? 1 : 1.03), chain, load}) + 40.0 / s.slices;
  const double tile =
      slices * slice * (1 + 8000 / ring) + 300 + g.sums * (g.staging_buffers ? 15 : 30);
  const double compute = up(items, problem.sm_count) * tile / 1700;
  const double memory =
      std::min<double>(problem.batches, up(rows, s.tokens)) * problem.n * k_bytes / 3.0e6;
  return std::max(compute, memory) + 0.1 * compute + (g.resident_blocks == 2 ? 0 : 1) +
         (s.cluster - 1) * 0.5;
}

}  // namespace tilecast::codegen
