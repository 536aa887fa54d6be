// Owns the objects behind one kind of handle.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "bindings/nvte/error.h"

namespace tilecast::nvte {

/// A handle is the object's letter, a generation and an index, so a stale one is detected. Objects
/// never move or end, so a lookup takes no lock, and handles work while the process exits. `Object`
/// has a `letter`, a `noun`, and a `reset()` that readies it for its next handle.
template <class Object>
class Pool {
 public:
  void* create() {
    const std::scoped_lock lock(mutex_);
    Entry* entry = free_ != nullptr ? std::exchange(free_, free_->next_free) : add_entry();
    const std::uint64_t handle = std::uint64_t{Object::letter} << 56 |
                                 std::uint64_t{++entry->generation} << 24 | entry->index;
    entry->handle.store(handle, std::memory_order_release);
    return reinterpret_cast<void*>(handle);
  }

  /// Ignores null.
  void destroy(void* handle, const char* name) {
    if (handle == nullptr) return;
    const std::scoped_lock lock(mutex_);
    Entry* entry = entry_of(handle);
    if (entry == nullptr) refuse_handle(handle, name);
    entry->handle.store(0, std::memory_order_release);
    entry->object.reset();
    entry->next_free = std::exchange(free_, entry);
  }

  /// Null unless `handle` is live.
  Object* find(void* handle) const {
    Entry* entry = entry_of(handle);
    return entry == nullptr ? nullptr : &entry->object;
  }

  Object& get(void* handle, const char* name) const {
    Object* object = find(handle);
    if (object == nullptr) refuse_handle(handle, name);
    return *object;
  }

 private:
  struct Entry {
    std::atomic<std::uint64_t> handle{0};
    std::uint32_t generation = 0;
    std::uint32_t index = 0;
    Entry* next_free = nullptr;
    Object object;
  };

  static constexpr std::uint32_t capacity = 1U << 24;
  static constexpr std::uint32_t chunk_size = 256;

  Entry* entry_of(void* handle) const {
    const auto bits = reinterpret_cast<std::uint64_t>(handle);
    Entry* chunk = chunks_[bits % capacity / chunk_size].load(std::memory_order_acquire);
    if (bits == 0 || chunk == nullptr) return nullptr;
    Entry& entry = chunk[bits % chunk_size];
    return entry.handle.load(std::memory_order_acquire) == bits ? &entry : nullptr;
  }

  Entry* add_entry() {
    if (size_ == capacity) refuse("at most {} {}s can be alive", capacity, Object::noun);
    std::atomic<Entry*>& chunk = chunks_[size_ / chunk_size];
    if (size_ % chunk_size == 0) chunk.store(new Entry[chunk_size], std::memory_order_release);
    Entry& entry = chunk.load(std::memory_order_relaxed)[size_ % chunk_size];
    entry.index = size_++;
    return &entry;
  }

  [[noreturn]] static void refuse_handle(void* handle, const char* name) {
    if (handle == nullptr) refuse("{} is null, but must be a {}", name, Object::noun);
    refuse("{} is {}, which is no {} or has been destroyed", name, handle, Object::noun);
  }

  std::array<std::atomic<Entry*>, capacity / chunk_size> chunks_{};
  std::mutex mutex_;
  std::uint32_t size_ = 0;
  Entry* free_ = nullptr;
};

}  // namespace tilecast::nvte
