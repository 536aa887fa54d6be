#include "bindings/nvte/list.h"

namespace tilecast::nvte {
namespace {

std::uint64_t kind_of(tilecast_dtype input, const Description& described) {
  std::uint64_t kind = 0;
  const auto append = [&](int digit) { kind = kind * 16 + digit; };
  append(input);
  append(described.recipe);
  append(described.layout);
  append(described.transposed);
  for (const Matrix& slot : described.slots) append(slot.present() ? slot.dtype + 1 : 0);
  return kind;
}

}  // namespace

void List::add(Staged input, tilecast_dtype dtype, Staged output) {
  const std::uint64_t kind = kind_of(dtype, output->described());
  inputs_.push_back(input.handle());
  outputs_.push_back(output.handle());
  members_.push_back({std::move(input), std::move(output), kind});
}

void List::run(Operation operation, const Options& options, cudaStream_t stream) const {
  if (members_.empty()) return;
  tilecast_config config = members_.front().output.config(options);
  for (std::size_t first = 0, end = 0; first < members_.size(); first = end) {
    while (end < members_.size() && members_[end].kind == members_[first].kind) ++end;
    check(operation(&inputs_[first], &outputs_[first], end - first, config, stream));
  }
}

}  // namespace tilecast::nvte
