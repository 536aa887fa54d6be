// What an operation's kernels vary by as its rows do.
#include <algorithm>
#include <bit>
#include <set>

#include "codegen/schedule/presets.h"
#include "codegen/user/user_program.h"
#include "runtime/manifest/presets.h"
#include "runtime/moe/routing.h"
#include "runtime/ops/row_steps.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;
using codegen::Operation;

std::vector<KernelSpec> routing_forms(const KernelSpec& spec, CountRange ids) {
  std::vector<KernelSpec> forms;
  for (const std::int64_t count : {ids.first, ids.last}) {
    Plan plan;
    add_routing(plan, route_spec(spec.moe.source, 1, false), std::min(count, max_gemm_rows),
                Call());
    for (const Step& step : plan.steps) forms.emplace_back(spec).moe.step = step.spec.moe.step;
  }
  return forms;
}

/// The spec's own if the row count plays no part in it, and 0 if no call has this count.
std::uint8_t row_align_of(const KernelSpec& spec, std::int64_t rows) {
  if (spec.operation != Operation::program) {
    if (!codegen::transposes(spec) || spec.hadamard) return spec.row_align;
    return stepped_row_align(alignment_of(rows), has_pairs(spec));
  }
  std::uint8_t align = spec.row_align;
  const auto program = codegen::find_program(spec.program);
  for (const codegen::Parameter& view : program->views) {
    if (!view.view.transposed || !has_vector_accesses(view.view)) continue;
    if (is_paired(view.format) && rows % 2 != 0) return 0;
    align = alignment_of(rows);
  }
  return align;
}

}  // namespace

std::vector<KernelSpec> row_forms(const KernelSpec& spec, CountRange rows, GivenFields given) {
  if (spec.operation == Operation::route) {
    const bool has_steps = spec.moe.source == codegen::RouteSource::ids && !given.step;
    return has_steps ? routing_forms(spec, rows) : std::vector{spec};
  }
  // Members whose widths differ may have any.
  const std::int64_t width = std::clamp<std::int64_t>(spec.width, 1, codegen::max_elements);
  const std::int64_t widest = spec.width == 0 ? codegen::max_elements : width;
  const std::int64_t most_rows = codegen::max_elements / width;
  const std::int64_t first = std::min(rows.first, most_rows);
  const std::int64_t last = std::min(rows.last, most_rows);

  using Scale = std::pair<codegen::JobSize, bool>;
  const std::int64_t padding = spec.operation == Operation::program ? max_view_padding : 0;
  const auto scale_of = [&](std::int64_t count, std::int64_t columns) {
    count = std::min(count, codegen::max_elements / columns);
    return Scale{job_size(count * columns),
                 codegen::needs_wide_indices(count + padding, columns + padding)};
  };
  const Scale least = scale_of(first, width);
  const Scale most = scale_of(last, widest);
  std::set<std::uint8_t> aligns;
  for (std::int64_t count = first; count <= std::min(last, first + 15); ++count) {
    aligns.insert(given.row_align ? spec.row_align : row_align_of(spec, count));
  }
  if (!given.row_align) aligns.erase(0);

  std::vector<KernelSpec> forms;
  // A job stops being small long before it is wide.
  for (const auto& [size, wide] : std::set{least, Scale{most.first, least.second}, most}) {
    for (auto align = aligns.rbegin(); align != aligns.rend(); ++align) {
      KernelSpec& form = forms.emplace_back(spec);
      if (!given.size && spec.operation != Operation::sum_rows) form.size = size;
      if (!given.wide) form.wide = wide;
      form.row_align = *align;
    }
  }
  return forms;
}

std::vector<std::int64_t> sampled_counts(CountRange range, std::int64_t exact) {
  // Each doubling has this many steps, and a sixteenth of them where waves of blocks are many.
  constexpr std::int64_t steps = 64;
  constexpr std::int64_t many = 1 << 17;
  std::vector<std::int64_t> counts;
  for (std::int64_t count = range.first; count <= range.last; count = counts.back() + 1) {
    counts.push_back(count);
    if (count <= exact) continue;
    const auto below = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(count - 1));
    const std::int64_t step =
        std::max<std::int64_t>(below / (count > many ? steps / 16 : steps), 1);
    const std::int64_t end = std::min(ceil_div(count, step) * step, range.last);
    if (end != count) counts.push_back(end);
  }
  return counts;
}

}  // namespace tilecast::runtime
