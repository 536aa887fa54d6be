#include "runtime/device/emulator_runner.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>
#include <string>

#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using Kind = Stop::Kind;

constexpr std::align_val_t shared_alignment{1024};
/// Reads as 3.4e38, which spoils a maximum as well as a sum; fmax would drop a NaN.
constexpr int shared_poison = 0x7F;

/// Of the prelude's queues, the first two are those that a thread has to leave empty.
constexpr unsigned queue_count = 4;
constexpr std::array unfinished_work{"it returned before its stores had read shared memory",
                                     "it returned before its MMAs had finished"};

DeferredWork::List list_of(const void* mbarrier) {
  return reinterpret_cast<DeferredWork::List>(mbarrier);
}

thread_local ClusterRunner* running = nullptr;

std::string describe_stops(std::span<const Warp> warps) {
  const auto stop_of = [&](std::size_t thread) {
    return warps[thread / warp_size].stops[thread % warp_size];
  };
  const std::size_t threads = warps.size() * warp_size;
  std::string text;
  for (std::size_t first = 0, end = 0; first < threads; first = end) {
    while (end < threads && stop_of(end) == stop_of(first)) ++end;
    text += first == 0 ? "" : ", ";
    text += end - first == 1 ? fmt::format("thread {} ", first)
                             : fmt::format("each of threads {} to {} ", first, end - 1);
    text += stop_of(first).describe();
  }
  return text;
}

}  // namespace

void ClusterRunner::FreeShared::operator()(char* memory) const {
  ::operator delete(memory, shared_alignment);
}

void ClusterRunner::run(const EmulatedGrid& grid, std::uint32_t first, std::uint32_t last) {
  const codegen::LaunchDescription& description = grid.description;
  const std::size_t warps = description.threads / warp_size;
  while (warps_.size() < warps * description.cluster) warps_.emplace_back(warps_.size());
  blocks_.resize(description.cluster);
  for (std::size_t rank = 0; rank < blocks_.size(); ++rank) {
    blocks_[rank].warps = std::span(warps_).subspan(rank * warps, warps);
    // Exactly as large as the kernel asked for, so that a sanitizer sees an overrun.
    blocks_[rank].shared.reset(
        static_cast<char*>(::operator new(description.shared_bytes, shared_alignment)));
  }
  grid_ = &grid;
  trap_reason_ = nullptr;
  running = this;
  for (first_block_ = first; first_block_ < last; first_block_ += description.cluster) {
    run_cluster();
  }
}

DeferredWork::List ClusterRunner::own_list(unsigned queue) const {
  const DeferredWork::List rank = block_index_ - first_block_;
  return (rank * grid_->description.threads + thread_) * queue_count + queue;
}

/// No exception can pass through a kernel's frames.
template <class Change>
void ClusterRunner::change_deferred(Change change) {
  try {
    return change(deferred_);
  } catch (const std::bad_alloc&) {
    deferred_.clear();
  }
  trap("the host is out of memory");
}

EmulatorCalls ClusterRunner::calls() {
  return {
      .thread_index = [] { return running->thread_; },
      .block_index = [] { return running->block_index_; },
      .block_count = [] { return running->grid_->blocks; },
      .shared_memory = [] { return running->block_->shared.get(); },
      .shared_memory_of = [](unsigned rank) { return running->shared_memory_of(rank); },
      .barrier = [] { running->stop({Kind::barrier}); },
      .named_barrier = [](unsigned id, unsigned threads) { running->stop_at_named(id, threads); },
      .cluster_barrier = [] { running->stop({Kind::cluster_barrier}); },
      .pause = [] { running->pause(); },
      .progress = [] { running->progressed_ = true; },
      .warp_gather = [](unsigned value) { return running->gather(&value, 1); },
      .warp_gather_words = [](const unsigned* words,
                              unsigned count) { return running->gather(words, count); },
      .defer =
          [](unsigned queue, DeferredWork::Action action, const void* captures, unsigned bytes) {
            running->change_deferred([&](DeferredWork& work) {
              work.add(running->own_list(queue), action, captures, bytes);
            });
          },
      .commit =
          [](unsigned queue) {
            running->change_deferred(
                [&](DeferredWork& work) { work.commit(running->own_list(queue)); });
          },
      .wait = [](unsigned queue,
                 unsigned pending) { running->deferred_.wait(running->own_list(queue), pending); },
      .hand_over =
          [](unsigned queue, const void* mbarrier) {
            running->change_deferred([&](DeferredWork& work) {
              work.hand_over(running->own_list(queue), list_of(mbarrier));
            });
            running->progressed_ = true;
          },
      .complete = [](const void* mbarrier) { running->deferred_.wait(list_of(mbarrier), 0); },
      .trap = [](const char* reason) { running->trap(reason); },
  };
}

void ClusterRunner::run_cluster() {
  deferred_.clear();
  warps_at_cluster_barrier_ = 0;
  for (Block& block : blocks_) {
    std::memset(block.shared.get(), shared_poison, grid_->description.shared_bytes);
    block.live_warps = block.warps.size();
    block.barriers = {};
    for (Warp& warp : block.warps) {
      warp.ready = all_lanes;
      for (Fiber& fiber : warp.fibers) fiber.start<thread_main>();
    }
  }
  while (std::ranges::any_of(blocks_, [](const Block& block) { return block.live_warps > 0; })) {
    progressed_ = false;
    block_index_ = first_block_;
    for (Block& block : blocks_) {
      block_ = &block;
      for (Warp& warp : block.warps) {
        warp_ = &warp;
        if (warp.ready != 0) run_warp();
      }
      ++block_index_;
    }
    if (!progressed_) report_deadlock();
  }
}

void ClusterRunner::run_warp() {
  for (;;) {
    run_lanes();
    if (warp_->ready != 0) return;
    const Stop common = warp_->stops[0];
    const auto* other = std::ranges::find_if(warp_->stops, [&](Stop at) { return at != common; });
    if (other != warp_->stops.end()) {
      const unsigned first = thread_ / warp_size * warp_size;
      fail(TILECAST_ERROR_DEVICE, "kernel {} deadlocked in block {}: thread {} {}, but {} {}",
           grid_->description.entry, block_index_, first, common.describe(),
           first + (other - warp_->stops.begin()), other->describe());
    }
    switch (common.kind) {
      case Kind::gather:
        warp_->filling ^= 1U;
        progressed_ = true;
        break;
      case Kind::named_barrier:
        return arrive(common.id, common.count);
      case Kind::barrier:
        return arrive(0, grid_->description.threads);
      case Kind::cluster_barrier:
        return arrive_in_cluster();
      default:
        --block_->live_warps;
        return;
    }
    warp_->ready = all_lanes;
  }
}

/// Runs each ready lane to its next stop. Those that pause stay ready.
void ClusterRunner::run_lanes() {
  lanes_to_run_ = warp_->ready;
  paused_lanes_ = 0;
  const unsigned lane = std::countr_zero(lanes_to_run_);
  thread_ = (warp_ - block_->warps.data()) * warp_size + lane;
  scheduler_.switch_to(warp_->fibers[lane]);
  if (trap_reason_ != nullptr) {
    fail(TILECAST_ERROR_DEVICE, "kernel {} trapped in thread {} of block {}: {}",
         grid_->description.entry, thread_, block_index_, trap_reason_);
  }
  warp_->ready = paused_lanes_;
}

void ClusterRunner::arrive(unsigned id, unsigned threads) {
  Barrier& barrier = block_->barriers[id];
  const unsigned warp = thread_ / warp_size;
  if (barrier.waiting != 0 && barrier.threads != threads) {
    fail(TILECAST_ERROR_DEVICE,
         "in kernel {}, warp {} of block {} expects {} threads at barrier {}, but others expect {}",
         grid_->description.entry, warp, block_index_, threads, id, barrier.threads);
  }
  barrier.threads = threads;
  barrier.waiting |= 1U << warp;
  if (std::popcount(barrier.waiting) * warp_size < threads) return;
  for (std::uint32_t rest = barrier.waiting; rest != 0; rest &= rest - 1) {
    block_->warps[std::countr_zero(rest)].ready = all_lanes;
  }
  barrier = {};
  progressed_ = true;
}

void ClusterRunner::arrive_in_cluster() {
  const std::size_t warps = blocks_.size() * block_->warps.size();
  if (++warps_at_cluster_barrier_ < warps) return;
  for (Warp& warp : std::span(warps_).first(warps)) warp.ready = all_lanes;
  warps_at_cluster_barrier_ = 0;
  progressed_ = true;
}

void ClusterRunner::report_deadlock() const {
  std::string places;
  for (std::size_t rank = 0; rank < blocks_.size(); ++rank) {
    places += fmt::format("{}in block {}: {}", rank == 0 ? "" : "; ", first_block_ + rank,
                          describe_stops(blocks_[rank].warps));
  }
  fail(TILECAST_ERROR_DEVICE, "kernel {} deadlocked {}", grid_->description.entry, places);
}

void ClusterRunner::thread_main() {
  ClusterRunner& self = *running;
  self.grid_->thread_body(self.grid_->parameters);
  for (unsigned queue = 0; queue < unfinished_work.size(); ++queue) {
    if (self.deferred_.has_actions(self.own_list(queue))) self.trap(unfinished_work.at(queue));
  }
  self.progressed_ = true;
  self.stop({Kind::end});
}

/// Passes the turn to the next ready lane, or from the last one to the scheduler.
inline void ClusterRunner::stop(Stop where) {
  const unsigned lane = thread_ % warp_size;
  warp_->stops[lane] = where;
  lanes_to_run_ &= lanes_to_run_ - 1;
  Fiber* next = &scheduler_;
  if (lanes_to_run_ != 0) {
    const unsigned next_lane = std::countr_zero(lanes_to_run_);
    thread_ += next_lane - lane;
    next = &warp_->fibers[next_lane];
  }
  if (where.kind == Kind::end) {
    warp_->fibers[lane].exit_to(*next);
  } else {
    warp_->fibers[lane].switch_to(*next);
  }
}

void ClusterRunner::pause() {
  paused_lanes_ |= 1U << thread_ % warp_size;
  stop({Kind::pause});
}

inline const unsigned* ClusterRunner::gather(const unsigned* words, unsigned count) {
  if (count == 0 || count > max_gathered_words) trap("a lane gathers 1 to 8 words");
  unsigned* values = warp_->gathered[warp_->filling].data();
  std::copy_n(words, count, values + std::size_t{thread_ % warp_size} * count);
  stop({.kind = Kind::gather, .count = static_cast<std::uint16_t>(count)});
  return values;
}

void ClusterRunner::stop_at_named(unsigned id, unsigned threads) {
  if (id == 0 || id >= block_->barriers.size()) trap("named barriers are numbered 1 to 15");
  if (threads == 0 || threads % warp_size != 0 || threads > grid_->description.threads) {
    trap("a named barrier's threads must be whole warps of the block");
  }
  stop({Kind::named_barrier, static_cast<std::uint8_t>(id), static_cast<std::uint16_t>(threads)});
}

char* ClusterRunner::shared_memory_of(unsigned rank) {
  if (rank >= blocks_.size()) trap("the cluster has no block of that rank");
  if (blocks_[rank].live_warps == 0) trap("shared memory of a block that has ended");
  return blocks_[rank].shared.get();
}

void ClusterRunner::trap(const char* reason) {
  trap_reason_ = reason;
  warp_->fibers[thread_ % warp_size].exit_to(scheduler_);
}

}  // namespace tilecast::runtime
