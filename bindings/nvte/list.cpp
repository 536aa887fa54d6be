#include "bindings/nvte/list.h"

#include <fmt/ranges.h>

#include <vector>

namespace tilecast::nvte {

void List::add(Staged input, tilecast_dtype dtype, Staged output,
               std::optional<std::size_t> index) {
  const std::uint64_t kind = output->kind() * 16 + dtype;
  inputs_.push_back(input.handle());
  outputs_.push_back(output.handle());
  members_.push_back({std::move(input), std::move(output), kind, index});
}

void List::run(Operation operation, const Options& options, cudaStream_t stream) const {
  if (members_.empty()) return;
  tilecast_config config = members_.front().output.config(options);
  Vector<std::size_t> bounds{0};
  for (std::size_t end = 1; end <= members_.size(); ++end) {
    if (end == members_.size() || members_[end].kind != members_[end - 1].kind)
      bounds.push_back(end);
  }
  all_or_none(bounds.size() - 1, [&](std::size_t group) {
    const std::size_t first = bounds[group];
    const std::size_t end = bounds[group + 1];
    if (operation(&inputs_[first], &outputs_[first], end - first, config, stream) != TILECAST_OK) {
      refuse_members(first, end);
    }
  });
}

void List::refuse_members(std::size_t first, std::size_t end) const {
  std::vector<std::size_t> indices;
  for (std::size_t i = first; i < end; ++i) {
    if (const auto index = members_[i].index) indices.push_back(*index);
  }
  if (indices.empty() || indices.back() == indices.size() - 1) refuse("{}", tilecast_last_error());
  refuse("in the list made of members {}: {}", indices, tilecast_last_error());
}

}  // namespace tilecast::nvte
