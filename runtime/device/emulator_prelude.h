// The text round a generated kernel that makes it a host library. That text includes no header, so
// that it compiles quickly.
#pragma once

#include <string_view>

#include "codegen/skeletons/gemm/arguments.h"

namespace tilecast::runtime {

// clang-format off
/// What the prelude's `emulator::` functions call. The host and the kernels compile the same text.
TILECAST_SHARED_WITH_KERNELS(emulator_calls_text, struct EmulatorCalls {
  unsigned (*thread_index)();
  unsigned (*block_index)();
  unsigned (*block_count)();
  char* (*shared_memory)();
  char* (*shared_memory_of)(unsigned rank);
  void (*barrier)();
  void (*named_barrier)(unsigned id, unsigned threads);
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
};);
// clang-format on

inline constexpr std::string_view emulator_prelude = R"(#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)

__attribute__((visibility("default"))) EmulatorCalls tilecast_emulator_calls;

namespace emulator {
inline unsigned thread_index() { return tilecast_emulator_calls.thread_index(); }
inline unsigned block_index() { return tilecast_emulator_calls.block_index(); }
inline unsigned block_count() { return tilecast_emulator_calls.block_count(); }
inline char* shared_memory() { return tilecast_emulator_calls.shared_memory(); }
// Of the cluster's block whose index is `rank` modulo the cluster's size.
inline char* shared_memory_of(unsigned rank) {
  return tilecast_emulator_calls.shared_memory_of(rank);
}
inline void barrier() { tilecast_emulator_calls.barrier(); }
// bar.sync, with an id from 1 to 15. All lanes of a warp must make the call.
inline void named_barrier(unsigned id, unsigned threads) {
  tilecast_emulator_calls.named_barrier(id, threads);
}
inline void cluster_barrier() { tilecast_emulator_calls.cluster_barrier(); }
// A thread that polls calls pause() between tries, and one that changes what others may poll calls
// progress(). Without that, their polling counts as a deadlock.
inline void pause() { tilecast_emulator_calls.pause(); }
inline void progress() { tilecast_emulator_calls.progress(); }
// The gathers give [lane] and [lane][count], which last until the caller's next gather.
inline const unsigned* warp_gather(unsigned value) {
  return tilecast_emulator_calls.warp_gather(value);
}
inline const unsigned* warp_gather_words(const unsigned* words, unsigned count) {
  return tilecast_emulator_calls.warp_gather_words(words, count);
}
// A thread's asynchronous work. An action runs only when a wait covers its committed group, or when
// some thread waits at the mbarrier to which its queue was handed over.
enum Queue : unsigned { stores, mmas, copies, boxes };
template <class Action>
inline void defer(Queue queue, const Action& action) {
  static_assert(sizeof action <= 136);
  const auto run = [](const void* captures) { (*static_cast<const Action*>(captures))(); };
  tilecast_emulator_calls.defer(queue, run, &action, sizeof action);
}
inline void commit(Queue queue) { tilecast_emulator_calls.commit(queue); }
inline void wait(Queue queue, unsigned pending) { tilecast_emulator_calls.wait(queue, pending); }
inline void hand_over(Queue queue, const void* mbarrier) {
  tilecast_emulator_calls.hand_over(queue, mbarrier);
}
inline void complete(const void* mbarrier) { tilecast_emulator_calls.complete(mbarrier); }
// What a copy's destination holds until it is waited for.
inline void spoil(void* shared, unsigned bytes) { __builtin_memset(shared, 0x7F, bytes); }
[[noreturn]] inline void trap(const char* reason) {
  tilecast_emulator_calls.trap(reason);
  __builtin_trap();
}
}  // namespace emulator

// Converts to whatever type the kernel's parameter has.
struct TilecastValue {
  void* bytes;
  template <class T>
  operator T() const {
    return *static_cast<T*>(bytes);
  }
};

template <class... Parameters, class... Loaded>
inline void tilecast_call(void (*kernel)(Parameters...), void** values, Loaded... loaded) {
  if constexpr (sizeof...(Loaded) == sizeof...(Parameters)) {
    kernel(loaded...);
  } else {
    tilecast_call(kernel, values + 1, loaded..., TilecastValue{*values});
  }
}
)";

/// Follows the kernel, whose name replaces the placeholder.
inline constexpr std::string_view emulator_thunk = R"(
extern "C" __attribute__((visibility("default"))) void tilecast_emulator_thread(void** values) {{
  tilecast_call({}, values);
}}
)";

}  // namespace tilecast::runtime
