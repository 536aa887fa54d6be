// Owns the objects behind one kind of handle.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "runtime/support/error.h"
#include "runtime/tensor/handle.h"

namespace tilecast::runtime {

/// Entries lie in chunks that double in size and never move, so a lookup takes no lock. Declare a
/// table `constinit`: it has no destructor, so handles stay usable while the process exits.
template <HandleKind Kind, class Handle, class Object>
class HandleTable {
 public:
  /// Throws unless the argument called `name` is a live handle.
  Object& find(Handle handle, const char* name) const { return *live_entry(handle, name).object; }

  /// Fills all of `handles` with new objects, or throws and leaves it alone.
  void create(std::span<Handle> handles) {
    static_assert(std::is_trivially_destructible_v<HandleTable>);
    const std::scoped_lock lock(mutex_);
    reserve(handles.size());
    for (Handle& handle : handles) {
      const std::uint32_t index = take_index();
      Entry& entry = entry_at(index);
      entry.object.emplace();
      const HandleBits bits = HandleBits::make(Kind, generation_at(index) + 1, index);
      entry.state.store(bits.value, std::memory_order_release);
      handle = reinterpret_cast<Handle>(bits.value);
    }
  }

  /// Destroys all of `handles` but the nulls, or throws and destroys none.
  void destroy(std::span<const Handle> handles, const char* name) {
    const std::scoped_lock lock(mutex_);
    ++batch_;
    for (std::size_t i = 0; i < handles.size(); ++i) {
      if (handles[i] == nullptr) continue;
      if (!is_live(HandleBits::of(handles[i]))) {
        refuse(handles[i], (handles.size() == 1 ? name : fmt::format("{}s[{}]", name, i)).c_str());
      }
      Entry& entry = entry_at(HandleBits::of(handles[i]).index());
      if (entry.last_batch == batch_) {
        fail(TILECAST_ERROR_INVALID_HANDLE, "{}s[{}] is listed twice", name, i);
      }
      entry.last_batch = batch_;
    }
    for (Handle handle : handles) {
      if (handle != nullptr) release(HandleBits::of(handle));
    }
  }

 private:
  struct Entry {
    /// The handle while it lives; afterwards the same with no kind.
    std::atomic<std::uint64_t> state{0};
    std::optional<Object> object;
    std::uint64_t last_batch = 0;  ///< The last destroy() that listed it.
    std::uint32_t next_free = 0;
  };

  static constexpr int first_chunk_bits = 6;
  static constexpr int max_chunks = 32 - first_chunk_bits;

  static constexpr std::uint64_t chunk_size(int chunk) {
    return std::uint64_t{1} << (first_chunk_bits + chunk);
  }
  static constexpr std::uint64_t chunk_start(int chunk) {
    return chunk_size(chunk) - chunk_size(0);
  }

  Entry* address_of(std::uint32_t index) const {
    const int chunk = static_cast<int>(std::bit_width((index >> first_chunk_bits) + 1U)) - 1;
    return chunks_[chunk] + (index - chunk_start(chunk));
  }
  Entry& entry_at(std::uint32_t index) const { return *address_of(index); }

  std::uint64_t state_at(std::uint32_t index) const {
    if (index >= size_.load(std::memory_order_acquire)) return 0;
    return entry_at(index).state.load(std::memory_order_acquire);
  }
  std::uint32_t generation_at(std::uint32_t index) const {
    return HandleBits{state_at(index)}.generation();
  }
  bool is_live(HandleBits bits) const {
    return bits.kind() == Kind && state_at(bits.index()) == bits.value;
  }

  Entry& live_entry(Handle handle, const char* name) const {
    const HandleBits bits = HandleBits::of(handle);
    if (!is_live(bits)) refuse(handle, name);
    return entry_at(bits.index());
  }

  [[noreturn, gnu::cold]] void refuse(Handle handle, const char* name) const {
    const HandleBits bits = HandleBits::of(handle);
    refuse_handle(bits, Kind, name, generation_at(bits.index()));
  }

  /// After this, `count` calls of take_index() cannot fail.
  void reserve(std::size_t count) {
    const std::uint64_t taken = size_.load(std::memory_order_relaxed) - free_count_;
    if (count > chunk_start(max_chunks) - taken) {
      fail(TILECAST_ERROR_OUT_OF_MEMORY, "cannot create {} handles: at most {} can be alive", count,
           chunk_start(max_chunks));
    }
    for (; chunk_start(chunk_count_) < taken + count; ++chunk_count_) {
      // Entries are constructed on first use, so the unused end of a chunk costs no memory.
      chunks_[chunk_count_] = std::allocator<Entry>().allocate(chunk_size(chunk_count_));
    }
  }

  std::uint32_t take_index() {
    if (free_count_ != 0) {
      --free_count_;
      return std::exchange(first_free_, entry_at(first_free_).next_free);
    }
    const std::uint32_t index = size_.load(std::memory_order_relaxed);
    std::construct_at(address_of(index));
    size_.store(index + 1, std::memory_order_release);
    return index;
  }

  void release(HandleBits bits) {
    Entry& entry = entry_at(bits.index());
    entry.state.store(HandleBits::make({}, bits.generation(), bits.index()).value,
                      std::memory_order_release);
    entry.object.reset();
    // An index that has run out of generations is retired, so that no old handle comes back.
    if (bits.generation() == HandleBits::max_generation) return;
    entry.next_free = std::exchange(first_free_, bits.index());
    ++free_count_;
  }

  std::array<Entry*, max_chunks> chunks_{};
  std::atomic<std::uint32_t> size_{0};  ///< Entries constructed; publishes them and their chunks.

  // On its own cache line, so that creating handles does not slow other threads' lookups.
  alignas(64) std::mutex mutex_;
  int chunk_count_ = 0;
  std::uint32_t first_free_ = 0;
  std::uint32_t free_count_ = 0;
  std::uint64_t batch_ = 0;
};

}  // namespace tilecast::runtime
