// A stack and a place to resume. Boost's own fiber class unwinds an unfinished fiber by throwing
// through it; a trapped kernel has nothing to destroy, so its fibers are simply started afresh.
#pragma once

#include <sys/mman.h>

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <new>

#include "runtime/support/sanitizer.h"

namespace tilecast::runtime {

class Fiber {
 public:
  /// Stands for the stack of the thread that switches away from it.
  Fiber() = default;

  /// Maps a stack, which is never unmapped. Fibers that take turns should differ in `index`.
  explicit Fiber(std::size_t index) {
    constexpr std::size_t stack_bytes = std::size_t{512} << 10;
    constexpr std::size_t guard_bytes = std::size_t{64} << 10;
    // Boost's stack allocators bring static TLS from Debian's archive, which can fail dlopen.
    void* memory = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, guard_bytes, PROT_NONE) != 0) {
      throw std::bad_alloc();
    }
    bottom_ = static_cast<char*>(memory) + guard_bytes;
    // Stacks that start at one offset in their pages would compete for the same cache sets.
    size_ = stack_bytes - index * 320 % 4096;
  }

  /// Makes the next switch to this fiber call `Body`, which must not return.
  template <void (*Body)()>
  void start() {
#if TILECAST_ADDRESS_SANITIZER
    // The frames that the last run left behind still have their red zones.
    if (context_ != nullptr) {
      __asan_unpoison_memory_region(context_, top() - static_cast<char*>(context_));
    }
#endif
    context_ = boost::context::detail::make_fcontext(top(), size_, [](Transfer from) {
      arrive(from, nullptr);
      Body();
    });
  }

  /// Suspends this fiber, which is the one running, until another switches to it.
  void switch_to(Fiber& next) {
    void* fake_stack = nullptr;
    jump(next, &fake_stack);
  }

  /// Leaves this fiber for good.
  void exit_to(Fiber& next) { jump(next, nullptr); }

 private:
  using Transfer = boost::context::detail::transfer_t;

  [[nodiscard]] char* top() const { return static_cast<char*>(const_cast<void*>(bottom_)) + size_; }

  // The sanitizer frees an exiting fiber's fake stack, so no local here may live on it.
  [[gnu::no_sanitize_address]] void jump(Fiber& next, void** fake_stack) {
#if TILECAST_ADDRESS_SANITIZER
    __sanitizer_start_switch_fiber(fake_stack, next.bottom_, next.size_);
#endif
    const Transfer from = boost::context::detail::jump_fcontext(next.context_, this);
    arrive(from, fake_stack != nullptr ? *fake_stack : nullptr);
  }

  [[gnu::no_sanitize_address]] static void arrive(Transfer from,
                                                  [[maybe_unused]] void* fake_stack) {
    auto& previous = *static_cast<Fiber*>(from.data);
    previous.context_ = from.fctx;
#if TILECAST_ADDRESS_SANITIZER
    __sanitizer_finish_switch_fiber(fake_stack, &previous.bottom_, &previous.size_);
#endif
  }

  boost::context::detail::fcontext_t context_ = nullptr;
  const void* bottom_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace tilecast::runtime
