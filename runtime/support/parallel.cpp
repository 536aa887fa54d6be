#include "runtime/support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <thread>
#include <vector>

namespace tilecast::runtime {

std::size_t usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::thread::hardware_concurrency();
}

void parallel_for(std::size_t count, int threads, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto take_work = [&] {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        errors[index] = std::current_exception();
        next = count;
      }
    }
  };
  const std::size_t pool = std::min<std::size_t>(threads > 0 ? threads : usable_cores(), count);
  // If no thread can be started, the caller does it all.
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < pool) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, take_work));
  }
  take_work();
  helpers.clear();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace tilecast::runtime
