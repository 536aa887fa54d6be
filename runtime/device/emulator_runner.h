// Runs a kernel's blocks on one host thread, a cluster at a time and each GPU thread as a fiber.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codegen/codegen.h"
#include "runtime/device/emulator_deferred.h"
#include "runtime/device/emulator_prelude.h"
#include "runtime/device/emulator_warp.h"

namespace tilecast::runtime {

struct EmulatedGrid {
  void (*thread_body)(void** parameters);
  void** parameters;
  const codegen::LaunchDescription& description;
  std::uint32_t blocks;
};

/// In each round every warp of the cluster runs in turn, until it waits for another warp or ends.
/// So a missing barrier gives wrong results every time, not once in a while.
class ClusterRunner {
 public:
  /// Runs blocks `first` to `last - 1`, which are whole clusters. Throws on a trap or a deadlock.
  void run(const EmulatedGrid& grid, std::uint32_t first, std::uint32_t last);
  static EmulatorCalls calls();

 private:
  struct FreeShared {
    void operator()(char* memory) const;
  };

  struct Barrier {
    std::uint32_t waiting = 0;  ///< A bit for each warp of the block.
    unsigned threads = 0;
  };

  struct Block {
    std::span<Warp> warps;
    std::unique_ptr<char, FreeShared> shared;
    std::size_t live_warps = 0;
    std::array<Barrier, 16> barriers;  ///< The first is the whole block's.
  };

  // On the host thread's own stack.
  void run_cluster();
  void run_warp();
  void run_lanes();
  void arrive(unsigned id, unsigned threads);
  void arrive_in_cluster();
  [[noreturn]] void report_deadlock() const;

  // On a fiber.
  static void thread_main();
  void stop(Stop where);
  void pause();
  const unsigned* gather(const unsigned* words, unsigned count);
  void stop_at_named(unsigned id, unsigned threads);
  char* shared_memory_of(unsigned rank);
  [[nodiscard]] DeferredWork::List own_list(unsigned queue) const;
  template <class Change>
  void change_deferred(Change change);
  void trap(const char* reason);

  const EmulatedGrid* grid_ = nullptr;
  std::vector<Warp> warps_;
  std::vector<Block> blocks_;
  Fiber scheduler_;
  DeferredWork deferred_;

  unsigned first_block_ = 0;
  std::size_t warps_at_cluster_barrier_ = 0;
  bool progressed_ = false;
  const char* trap_reason_ = nullptr;

  // What is running.
  unsigned block_index_ = 0;
  unsigned thread_ = 0;
  Block* block_ = nullptr;
  Warp* warp_ = nullptr;
  std::uint32_t lanes_to_run_ = 0;
  std::uint32_t paused_lanes_ = 0;
};

}  // namespace tilecast::runtime
