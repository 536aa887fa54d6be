// Runs a kernel's thread blocks on the host, each GPU thread as a fiber.
#pragma once

#include <cstdint>

#include "codegen/codegen.h"

namespace tilecast::runtime {

/// What the prelude's `emulator::` functions call. The prelude declares the same layout.
struct EmulatorCalls {
  unsigned (*thread_index)();
  unsigned (*block_index)();
  unsigned (*block_count)();
  char* (*shared_memory)();
  char* (*shared_memory_of)(unsigned rank);
  void (*barrier)();
  void (*named_barrier)(unsigned id, unsigned threads, bool waits);
  void (*cluster_barrier)();
  void (*pause)();
  void (*progress)();
  const unsigned* (*warp_gather)(unsigned value);
  const unsigned* (*warp_gather_words)(const unsigned* words, unsigned count);
  void (*defer)(unsigned queue, void (*action)(const void*), const void* captures, unsigned bytes);
  void (*commit)(unsigned queue);
  void (*wait)(unsigned queue, unsigned pending);
  void (*hand_over)(unsigned queue, const void* mbarrier);
  void (*complete)(const void* mbarrier);
  void (*trap)(const char* reason);
};

EmulatorCalls emulator_calls();

struct EmulatedGrid {
  void (*thread_body)(void** parameters);
  void** parameters;
  const codegen::LaunchDescription& description;
  std::uint32_t blocks;
};

/// Runs blocks `first` to `last - 1`, which are whole clusters, on this thread. Throws on a trap or
/// a deadlock.
void run_blocks(const EmulatedGrid& grid, std::uint32_t first, std::uint32_t last);

}  // namespace tilecast::runtime
