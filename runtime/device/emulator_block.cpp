#include "runtime/device/emulator_block.h"

#include <algorithm>
#include <array>
#include <cfenv>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <vector>

#include "runtime/device/fiber.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

constexpr unsigned warp_size = 32;
constexpr std::align_val_t shared_alignment{1024};
/// Reads as 3.4e38, which spoils a maximum as well as a sum; fmax would drop a NaN.
constexpr int shared_poison = 0x7F;

/// Where a thread has stopped.
enum class Stop : std::uint8_t { gather, barrier, end };

const char* describe(Stop stop) {
  if (stop == Stop::gather) return "waits for its warp";
  return stop == Stop::barrier ? "waits at a barrier" : "has returned";
}

class BlockRunner;
thread_local BlockRunner* running = nullptr;

/// The lanes of a warp take turns until all reach a barrier or the end; then the next warp runs.
/// So a missing barrier gives wrong results every time, not once in a while.
class BlockRunner {
 public:
  void run(const EmulatedGrid& grid, std::uint32_t first, std::uint32_t last) {
    const codegen::LaunchDescription& description = grid.description;
    while (fibers_.size() < description.threads) fibers_.emplace_back(fibers_.size());
    stops_.resize(description.threads);
    // Exactly as large as the kernel asked for, so that a sanitizer sees an overrun.
    shared_.reset(static_cast<char*>(::operator new(description.shared_bytes, shared_alignment)));
    grid_ = &grid;
    trap_reason_ = nullptr;
    running = this;
    for (block_ = first; block_ < last; ++block_) run_block();
  }

  static EmulatorCalls calls() {
    return {
        .thread_index = [] { return running->thread_; },
        .block_index = [] { return running->block_; },
        .block_count = [] { return running->grid_->blocks; },
        .shared_memory = [] { return running->shared_.get(); },
        .barrier = [] { running->stop(Stop::barrier); },
        .warp_gather = [](unsigned value) { return running->gather(value); },
        .trap = [](const char* reason) { running->trap(reason); },
    };
  }

 private:
  struct FreeShared {
    void operator()(char* memory) const { ::operator delete(memory, shared_alignment); }
  };

  static void thread_main() {
    BlockRunner& self = *running;
    self.grid_->thread_body(self.grid_->parameters);
    self.stop(Stop::end);
  }

  void run_block() {
    const unsigned threads = grid_->description.threads;
    std::memset(shared_.get(), shared_poison, grid_->description.shared_bytes);
    for (unsigned thread = 0; thread < threads; ++thread) fibers_[thread].start<thread_main>();
    do {
      for (unsigned first = 0; first < threads; first += warp_size) run_warp(first);
    } while (common_stop(0, threads) != Stop::end);
  }

  void run_warp(unsigned first) {
    do {
      thread_ = first;
      round_ ^= 1U;
      scheduler_.switch_to(fibers_[first]);
      if (trap_reason_ != nullptr) {
        fail(TILECAST_ERROR_DEVICE, "kernel {} trapped in thread {} of block {}: {}",
             grid_->description.entry, thread_, block_, trap_reason_);
      }
    } while (common_stop(first, warp_size) == Stop::gather);
  }

  [[nodiscard]] Stop common_stop(unsigned first, unsigned count) const {
    const auto stops = std::span(stops_).subspan(first, count);
    const auto other = std::ranges::find_if(stops, [&](Stop stop) { return stop != stops[0]; });
    if (other != stops.end()) {
      fail(TILECAST_ERROR_DEVICE, "kernel {} deadlocked in block {}: thread {} {}, but {} {}",
           grid_->description.entry, block_, first, describe(stops[0]),
           first + (other - stops.begin()), describe(*other));
    }
    return stops[0];
  }

  /// Passes the turn to the next lane, or from the last lane to the scheduler.
  void stop(Stop where) {
    Fiber& fiber = fibers_[thread_];
    stops_[thread_++] = where;
    Fiber& next = thread_ % warp_size == 0 ? scheduler_ : fibers_[thread_];
    if (where == Stop::end) {
      fiber.exit_to(next);
    } else {
      fiber.switch_to(next);
    }
  }

  const unsigned* gather(unsigned value) {
    // Early lanes fill the other buffer while late ones have yet to read this one.
    unsigned* values = gathered_[round_].data();
    values[thread_ % warp_size] = value;
    stop(Stop::gather);
    return values;
  }

  void trap(const char* reason) {
    trap_reason_ = reason;
    fibers_[thread_].exit_to(scheduler_);
  }

  const EmulatedGrid* grid_ = nullptr;
  unsigned block_ = 0;
  unsigned thread_ = 0;
  unsigned round_ = 0;
  const char* trap_reason_ = nullptr;
  Fiber scheduler_;
  std::vector<Fiber> fibers_;
  std::vector<Stop> stops_;
  std::array<std::array<unsigned, warp_size>, 2> gathered_{};
  std::unique_ptr<char, FreeShared> shared_;
};

/// Lends an idle runner, since mapping its stacks costs more than a small launch.
class BorrowedRunner {
 public:
  BorrowedRunner() {
    const std::scoped_lock lock(pool().mutex);
    std::vector<BlockRunner*>& idle = pool().idle;
    if (idle.empty()) {
      idle.reserve(++pool().created);
      idle.push_back(new BlockRunner);
    }
    runner_ = idle.back();
    idle.pop_back();
  }
  BorrowedRunner(const BorrowedRunner&) = delete;
  BorrowedRunner& operator=(const BorrowedRunner&) = delete;
  ~BorrowedRunner() {
    const std::scoped_lock lock(pool().mutex);
    pool().idle.push_back(runner_);
  }

  BlockRunner* operator->() const { return runner_; }

 private:
  struct Pool {
    std::mutex mutex;
    std::vector<BlockRunner*> idle;
    std::size_t created = 0;
  };
  static Pool& pool() {
    static auto* const instance = new Pool;
    return *instance;
  }

  BlockRunner* runner_;
};

/// A GPU knows nothing of the caller's rounding mode, flush-to-zero flag or enabled traps.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace

EmulatorCalls emulator_calls() { return BlockRunner::calls(); }

void run_blocks(const EmulatedGrid& grid, std::uint32_t first, std::uint32_t last) {
  const DefaultFloatEnvironment environment;
  const BorrowedRunner runner;
  runner->run(grid, first, last);
}

}  // namespace tilecast::runtime
