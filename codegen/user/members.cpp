// Which of a program's views can belong to members, and which can be shared. Needs no MLIR.
#include <fmt/format.h>

#include "codegen/spec/rules.h"
#include "codegen/user/user_program.h"

namespace tilecast::codegen {
namespace {

/// Null if there is none.
const char* obstacle(const Parameter& view, bool shared) {
  if (view.slice) return "is a slice, so no tensor of the launch can be grouped";
  if (view.partial) return "is a total, so no tensor of the launch can be grouped";
  if (shared) {
    return view.written && !view.raised ? "is stored to by each member, so it must be grouped too"
                                        : nullptr;
  }
  if (view.count >= 0) return "is gathered, so it cannot be grouped";
  if (view.first_column >= 0 || view.view.wrap != 0)
    return "has columns of its own, so it cannot be grouped";
  if (view.flag) return "ends the whole kernel, so it cannot be grouped";
  if (view.format == Format::int64) return "is of i64, so it cannot be grouped";
  const std::int64_t pad = view.view.transposed ? view.view.pad.rows : view.view.pad.columns;
  const bool splits_words = view.view.packing == Packing::words && pad % 4 != 0;
  return splits_words ? "is packed in words, so to be grouped it needs a `pad` of 4" : nullptr;
}

}  // namespace

std::size_t check_members(const UserProgram& program, const KernelSpec& spec) {
  const std::size_t views = program.views.size();
  require(views + program.scalars.size() + member_tables <= max_operands,
          "with grouped tensors, a program has at most 29 arguments");
  require(spec.shared_views >> views == 0, "shared-views has more bits than the program has views");
  std::size_t first = views;
  for (std::size_t i = 0; i < views; ++i) {
    const Parameter& view = program.views[i];
    const bool shared = (spec.shared_views >> i & 1) != 0;
    if (const char* reason = obstacle(view, shared)) {
      throw SpecError(fmt::format("{} {}", view.name, reason));
    }
    if (first == views && !shared && has_each_element(view.view)) first = i;
  }
  require(
      first != views,
      "no grouped tensor gives the capacity; one needs a view with no `per`, `pad` or `packing`");
  return first;
}

}  // namespace tilecast::codegen
