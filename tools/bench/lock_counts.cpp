#include "tools/bench/lock_counts.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>

namespace tilecast::bench {
namespace {

thread_local LockCounts* current = nullptr;

struct Addresses {
  uintptr_t start = 0;
  uintptr_t size = 0;
};

Addresses find_our_library() {
  Addresses found;
  const auto visit = [](dl_phdr_info* library, size_t, void* result) {
    if (std::strstr(library->dlpi_name, "libtilecast.so") == nullptr) return 0;
    auto& [start, size] = *static_cast<Addresses*>(result);
    start = library->dlpi_addr;
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      size = std::max<uintptr_t>(size, segment.p_vaddr + segment.p_memsz);
    }
    return 1;
  };
  if (dl_iterate_phdr(visit, &found) == 0) throw std::runtime_error("libtilecast.so is not loaded");
  return found;
}

const Addresses our_library = find_our_library();

}  // namespace

void count_locks(LockCounts* counts) { current = counts; }

}  // namespace tilecast::bench

extern "C" [[gnu::visibility("default")]] int pthread_mutex_lock(pthread_mutex_t* mutex) {
  using namespace tilecast::bench;
  static auto* const lock =
      reinterpret_cast<decltype(&pthread_mutex_lock)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  if (current == nullptr) return lock(mutex);
  const auto caller = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  const bool ours = caller - our_library.start < our_library.size;
  if (ours) current->our_mutexes.insert(mutex);
  if (pthread_mutex_trylock(mutex) == 0) return 0;
  ++(ours ? current->our_waits : current->other_waits);
  return lock(mutex);
}
