#include "runtime/plan/kept_plan.h"

#include <bit>
#include <boost/container/small_vector.hpp>
#include <boost/container/static_vector.hpp>
#include <utility>

#include "runtime/jit/hooks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

// Not a unique_ptr: exit handlers may still make calls after the thread's destructors have run.
constinit thread_local KeptPlan* in_making = nullptr;

constexpr std::size_t unallocated_pieces = 64;

void set_scalars(Plan& plan, std::span<const double> given) {
  for (Step& step : plan.steps) {
    for (const Scalar& scalar : step.scalars) {
      if (scalar.position >= given.size()) {
        refuse("there are {} scalars, but {} is scalars[{}]", given.size(), scalar.name,
               scalar.position);
      }
      const double value = given[scalar.position];
      if (!scalar.locates) {
        step.arguments.set({scalar.operand}, scalar.bits_of(value));
      } else if (value != scalar.value) {
        refuse("{} is {}, but says where memory is, so it must stay {}; make another plan",
               scalar.name, value, scalar.value);
      }
    }
  }
}

}  // namespace

void StepStorage::adopt(Step& step, const Relocation& relocation) {
  const auto copy = [](auto& store, auto all) -> auto& {
    return store.emplace_back(all.begin(), all.end());
  };
  relocation.apply(step.arguments);
  step.buffers = copy(buffers_, step.buffers);
  for (Buffer& buffer : buffers_.back()) buffer.address = relocation(buffer.address);
  step.members = copy(members_, step.members);
  for (MemberRecord& record : members_.back()) relocation.apply(record);
  step.batch_rows = copy(batch_rows_, step.batch_rows);
  step.scalars = copy(scalars_, step.scalars);
}

std::vector<Extent> extents_of(std::span<Buffer> buffers) {
  std::ranges::sort(buffers, {}, &Buffer::address);
  std::vector<Extent> extents;
  for (const Buffer& buffer : buffers) {
    if (extents.empty() || buffer.address >= extents.back().start + extents.back().bytes) {
      extents.push_back({buffer.address, 0, {&buffer, std::size_t{0}}});
    }
    Extent& extent = extents.back();
    extent.bytes = std::max(extent.bytes, buffer.address + buffer.span - extent.start);
    extent.buffers = {extent.buffers.data(), extent.buffers.size() + 1};
  }
  return extents;
}

KeptPlan* KeptPlan::being_made() { return in_making; }

void KeptPlan::begin() {
  if (in_making != nullptr) refuse("this thread is planning already; call tilecast_plan_end first");
  in_making = new KeptPlan;
}

std::unique_ptr<KeptPlan> KeptPlan::end(std::optional<std::span<const tilecast_region>> regions) {
  std::unique_ptr<KeptPlan> plan(std::exchange(in_making, nullptr));
  if (!plan) refuse("this thread is not planning; call tilecast_plan_begin first");
  if (!regions) return nullptr;
  plan->find_pieces(*regions);
  return plan;
}

void KeptPlan::add(const Plan& plan, Device& device, const Kernels& kernels,
                   std::span<const Move> moves) {
  const Relocation relocation{moves};
  Plan& copy = operations_.emplace_back(plan, &device, kernels, choice_generation).plan;
  const auto keep = [&](Buffer buffer) {
    if (buffer.address >= workspace_start) return;
    buffer.device = device.info().id;
    buffers_.push_back(buffer);
  };
  for (const std::span steps : {std::span(copy.steps.data(), copy.steps.size()),
                                std::span(copy.fused.data(), copy.fused.size()),
                                std::span(copy.fills.data(), copy.fills.size())}) {
    for (Step& step : steps) {
      storage_.adopt(step, relocation);
      std::ranges::for_each(step.buffers, keep);
    }
  }
  if (!copy.workspace) return;
  copy.workspace->address = relocation(copy.workspace->address);
  keep(*copy.workspace);
}

void KeptPlan::find_pieces(std::span<const tilecast_region> regions) {
  std::vector<std::size_t> piece_of;
  for (const Extent& extent : extents_of(buffers_)) {
    piece_of.resize(piece_of.size() + extent.buffers.size(), pieces_.size());
    pieces_.push_back({extent});
  }
  std::vector<bool> held(buffers_.size());
  for (const auto& [data, bytes] : regions) {
    const Move region{region_starts_.emplace_back(std::bit_cast<std::uintptr_t>(data)), bytes};
    auto i = static_cast<std::size_t>(
        std::ranges::lower_bound(buffers_, region.start, {}, &Buffer::address) - buffers_.begin());
    for (; i < buffers_.size() && region.holds(buffers_[i].address); ++i) {
      held[i] = true;
      std::vector<std::size_t>& own = pieces_[piece_of[i]].regions;
      if (own.empty() || own.back() + 1 != region_starts_.size()) {
        own.push_back(region_starts_.size() - 1);
      }
    }
  }
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const Buffer& buffer = buffers_[i];
    if (!held[i]) {
      refuse("{} is at {:#x}, which is in none of the regions", buffer.name(), buffer.address);
    }
    Piece& piece = pieces_[piece_of[i]];
    piece.written = piece.written || buffer.access != Access::read;
    if (buffer.access == Access::scratch) continue;
    piece.alignment =
        std::max(piece.alignment, std::uint64_t{1} << std::countr_zero(buffer.address | 16U));
  }
}

Move KeptPlan::move_of(const Piece& piece, std::span<const void* const> addresses) const {
  const auto distance_of = [&](std::size_t region) {
    return std::bit_cast<std::uintptr_t>(addresses[region]) - region_starts_[region];
  };
  const std::size_t first = piece.regions.front();
  const Buffer& buffer = piece.buffers.front();
  const std::uint64_t distance = distance_of(first);
  for (const std::size_t other : piece.regions) {
    if (distance_of(other) == distance) continue;
    refuse("regions {} and {} met at {} when the plan was made, so they must move together", first,
           other, buffer.name());
  }
  if (addresses[first] == nullptr) refuse("addresses[{}] is null", first);
  if (distance % piece.alignment != 0) {
    refuse("addresses[{}] is {}, which leaves {} less aligned than the plan's {} bytes", first,
           addresses[first], buffer.name(), piece.alignment);
  }
  return {piece.start, piece.bytes, distance};
}

const KeptPlan::Operation* KeptPlan::taker_of_scalars() const {
  const Operation* taker = nullptr;
  for (const Operation& operation : operations_) {
    const auto has_none = [](const Step& step) { return step.scalars.empty(); };
    if (std::ranges::all_of(operation.plan.steps, has_none)) continue;
    if (taker != nullptr) refuse("several operations have scalars; make a plan for each");
    taker = &operation;
  }
  return taker;
}

void KeptPlan::run(std::span<const void* const> addresses,
                   std::optional<std::span<const double>> scalars, tilecast_stream stream) const {
  if (addresses.size() != region_starts_.size()) {
    refuse("there are {} addresses, but the plan has {} regions", addresses.size(),
           region_starts_.size());
  }
  boost::container::small_vector<Move, unallocated_pieces> moves;
  boost::container::small_vector<std::pair<std::uint64_t, const Piece*>, unallocated_pieces> placed;
  std::optional<std::size_t> previous;
  for (const Piece& piece : pieces_) {
    const std::uint64_t start =
        piece.start + moves.emplace_back(move_of(piece, addresses)).distance;
    placed.emplace_back(start, &piece);
    const std::size_t region = piece.regions.front();
    const Buffer& buffer = piece.buffers.front();
    // Asking the driver takes long, and a list's region may have hundreds of pieces.
    if (std::exchange(previous, region) != region && start != piece.start &&
        !is_on(buffer.device, std::bit_cast<void*>(start), stream)) {
      refuse("addresses[{}] is {}, but the plan needs {} in the memory of {}", region,
             addresses[region], buffer.name(), device_text(buffer.device));
    }
  }
  std::ranges::sort(placed);
  // The piece so far that ends last, and the written one that does.
  std::array<std::pair<std::uint64_t, const Piece*>, 2> furthest{};
  for (const auto& [start, piece] : placed) {
    if (const auto& [end, other] = furthest[piece->written ? 0 : 1]; start < end) {
      refuse("{} would overlap {}", piece->buffers.front().name(), other->buffers.front().name());
    }
    furthest[0] = std::max(furthest[0], {start + piece->bytes, piece});
    if (piece->written) furthest[1] = {start + piece->bytes, piece};
  }
  const Operation* const taker = scalars ? taker_of_scalars() : nullptr;
  // Not an optional, whose constructor may zero all the room for steps.
  boost::container::static_vector<Plan, 1> changed;
  if (taker != nullptr) set_scalars(changed.emplace_back(taker->plan), *scalars);
  for (const Operation& operation : operations_) {
    runtime::run(&operation == taker ? changed.front() : operation.plan, *operation.device, stream,
                 {moves.data(), moves.size()},
                 operation.generation == choice_generation ? &operation.kernels : nullptr);
  }
}

}  // namespace tilecast::runtime
