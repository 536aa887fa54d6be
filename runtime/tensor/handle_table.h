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

namespace tilecast::runtime {

/// Never 0, so that no small number or user-space address is taken for a handle.
enum class HandleKind : std::uint8_t { tensor = 0xC1, config = 0xC2, program = 0xC3, plan = 0xC4 };

/// A handle is never followed as an address, so any value is safe to look up.
struct HandleBits {
  static constexpr std::uint32_t max_generation = (1U << 24) - 1;

  std::uint64_t value = 0;

  static HandleBits of(const void* handle) { return {reinterpret_cast<std::uintptr_t>(handle)}; }
  static HandleBits make(HandleKind kind, std::uint32_t generation, std::uint32_t index) {
    return {static_cast<std::uint64_t>(kind) << 56 | std::uint64_t{generation} << 32 | index};
  }

  [[nodiscard]] HandleKind kind() const { return static_cast<HandleKind>(value >> 56); }
  /// Counts the uses of an index, from 1.
  [[nodiscard]] std::uint32_t generation() const { return value >> 32 & max_generation; }
  [[nodiscard]] std::uint32_t index() const { return static_cast<std::uint32_t>(value); }
};
static_assert(sizeof(void*) == sizeof(HandleBits));

/// Explains why the argument `name` is not a live handle of `kind`. `latest_generation` is the
/// last that was issued at its index, or 0.
[[noreturn, gnu::cold]] void refuse_handle(HandleBits handle, HandleKind kind, const char* name,
                                           std::uint32_t latest_generation);

inline unsigned thread_number() {
  static constinit std::atomic<unsigned> next{0};
  thread_local const unsigned number = next++;
  return number;
}

/// Entries lie in chunks that double in size and never move, so a lookup takes no lock. A thread
/// keeps a few free ones, so callers that make handles for each call do not wait for each other.
/// Declare a table `constinit`: it has no destructor, so handles work while the process exits.
template <HandleKind Kind, class Handle, class Object>
class HandleTable {
 public:
  /// Throws unless the argument called `name` is a live handle.
  Object& find(Handle handle, const char* name) const { return *live_entry(handle, name).object; }

  /// Fills all of `handles` with new objects, or throws and leaves it alone.
  void create(std::span<Handle> handles) {
    static_assert(std::is_trivially_destructible_v<HandleTable>);
    FreeList& own = own_list();
    const std::scoped_lock own_lock(own.mutex);
    if (handles.size() <= own.count) {
      for (Handle& handle : handles) handle = issue(pop(own));
      return;
    }
    const std::scoped_lock common_lock(common_.mutex);
    reserve(handles.size());
    for (Handle& handle : handles) handle = issue(common_.count != 0 ? pop(common_) : add_entry());
  }

  /// Destroys all of `handles` but the nulls, or throws and destroys none.
  void destroy(std::span<const Handle> handles, const char* name) {
    for (std::size_t i = 0; i < handles.size(); ++i) {
      if (handles[i] != nullptr && !revoke(HandleBits::of(handles[i]))) undo(handles, i, name);
    }
    FreeList& own = own_list();
    const std::scoped_lock own_lock(own.mutex);
    std::unique_lock common_lock(common_.mutex, std::defer_lock);
    for (Handle handle : handles) {
      if (handle == nullptr) continue;
      const HandleBits bits = HandleBits::of(handle);
      entry_at(bits.index()).object.reset();
      // An index that has run out of generations is retired, so that no old handle comes back.
      if (bits.generation() == HandleBits::max_generation) continue;
      if (own.count == own_list_limit && !common_lock) common_lock.lock();
      push(common_lock ? common_ : own, bits.index());
    }
  }

 private:
  static constexpr std::size_t cache_line = 64;

  struct alignas(cache_line) Entry {
    /// The handle while it lives; afterwards the same with no kind.
    std::atomic<std::uint64_t> state{0};
    std::optional<Object> object;
    std::uint32_t next_free = 0;
  };

  struct alignas(cache_line) FreeList {
    std::mutex mutex;
    std::uint32_t first = 0;
    std::uint32_t count = 0;
  };

  static constexpr std::uint32_t own_list_limit = 256;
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

  /// Threads take the lists in turn, and a later thread inherits what an earlier one left.
  FreeList& own_list() { return own_lists_[thread_number() % own_lists_.size()]; }

  void push(FreeList& list, std::uint32_t index) {
    entry_at(index).next_free = std::exchange(list.first, index);
    ++list.count;
  }
  std::uint32_t pop(FreeList& list) {
    --list.count;
    return std::exchange(list.first, entry_at(list.first).next_free);
  }

  /// After this, the common list and add_entry() can give `count` indices.
  void reserve(std::size_t count) {
    const std::uint64_t taken = size_.load(std::memory_order_relaxed) - common_.count;
    if (count > chunk_start(max_chunks) - taken) {
      fail(TILECAST_ERROR_OUT_OF_MEMORY, "cannot create {} handles: at most {} can be alive", count,
           chunk_start(max_chunks));
    }
    for (; chunk_start(chunk_count_) < taken + count; ++chunk_count_) {
      // Entries are constructed on first use, so the unused end of a chunk costs no memory.
      chunks_[chunk_count_] = std::allocator<Entry>().allocate(chunk_size(chunk_count_));
    }
  }

  std::uint32_t add_entry() {
    const std::uint32_t index = size_.load(std::memory_order_relaxed);
    std::construct_at(address_of(index));
    size_.store(index + 1, std::memory_order_release);
    return index;
  }

  Handle issue(std::uint32_t index) {
    Entry& entry = entry_at(index);
    entry.object.emplace();
    const HandleBits bits = HandleBits::make(Kind, generation_at(index) + 1, index);
    entry.state.store(bits.value, std::memory_order_release);
    return reinterpret_cast<Handle>(bits.value);
  }

  /// Of threads that race to revoke a live handle, one succeeds.
  bool revoke(HandleBits bits) {
    const HandleBits dead = HandleBits::make({}, bits.generation(), bits.index());
    return is_live(bits) &&
           entry_at(bits.index()).state.compare_exchange_strong(bits.value, dead.value);
  }

  /// Revives the handles before `handles[bad]`, and refuses that.
  [[noreturn, gnu::cold]] void undo(std::span<const Handle> handles, std::size_t bad,
                                    const char* name) {
    bool repeated = false;
    for (Handle handle : handles.first(bad)) {
      const HandleBits bits = HandleBits::of(handle);
      if (handle != nullptr) entry_at(bits.index()).state = bits.value;
      repeated = repeated || handle == handles[bad];
    }
    if (repeated) fail(TILECAST_ERROR_INVALID_HANDLE, "{}s[{}] is listed twice", name, bad);
    refuse(handles[bad], (handles.size() == 1 ? name : fmt::format("{}s[{}]", name, bad)).c_str());
  }

  std::array<Entry*, max_chunks> chunks_{};
  std::atomic<std::uint32_t> size_{0};  ///< Entries constructed; publishes them and their chunks.
  int chunk_count_ = 0;

  FreeList common_;  ///< Its lock also guards growth, and is taken after a thread's own.
  std::array<FreeList, 64> own_lists_;
};

}  // namespace tilecast::runtime
