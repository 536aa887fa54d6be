#include "runtime/device/emulator_deferred.h"

#include <algorithm>
#include <cstring>

namespace tilecast::runtime {

void DeferredWork::add(List list, Action action, const void* captures, std::size_t bytes) {
  Item& item = lists_[list].emplace_back();
  item.action = action;
  std::memcpy(item.captures.data(), captures, bytes);
}

void DeferredWork::commit(List list) { lists_[list].emplace_back(); }

void DeferredWork::wait(List list, unsigned pending) {
  const auto found = lists_.find(list);
  if (found == lists_.end()) return;
  std::vector<Item>& items = found->second;
  auto next = items.begin();
  for (auto groups = std::ranges::count(items, nullptr, &Item::action); groups > pending; ++next) {
    if (next->action == nullptr) {
      --groups;
    } else {
      next->action(next->captures.data());
    }
  }
  items.erase(items.begin(), next);
}

void DeferredWork::hand_over(List from, List to) {
  std::vector<Item>& source = lists_[from];
  std::vector<Item>& target = lists_[to];
  target.insert(target.end(), source.begin(), source.end());
  source.clear();
  commit(to);
}

bool DeferredWork::has_actions(List list) const {
  const auto found = lists_.find(list);
  return found != lists_.end() &&
         std::ranges::any_of(found->second, [](const Item& item) { return item.action; });
}

}  // namespace tilecast::runtime
