// What a kernel has started but not waited for: asynchronous copies, stores and MMAs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace tilecast::runtime {

/// Runs each action as late as a GPU could, so that a missing wait gives a wrong result every time.
class DeferredWork {
 public:
  /// Names a list of actions: one of a thread's queues, or an mbarrier by its address.
  using List = std::uintptr_t;
  using Action = void (*)(const void* captures);
  static constexpr std::size_t most_captured_bytes = 136;

  void add(List list, Action action, const void* captures, std::size_t bytes);
  /// Ends a group.
  void commit(List list);
  /// Runs all groups but the `pending` newest.
  void wait(List list, unsigned pending);
  /// Moves all actions, committed or not.
  void hand_over(List from, List to);
  [[nodiscard]] bool has_actions(List list) const;
  void clear() { lists_.clear(); }

 private:
  struct Item {
    Action action = nullptr;  ///< Null at the end of a group.
    alignas(8) std::array<std::byte, most_captured_bytes> captures{};
  };

  std::unordered_map<List, std::vector<Item>> lists_;
};

}  // namespace tilecast::runtime
