// A pool of threads that lives for one job.
#pragma once

#include <cstddef>
#include <functional>

namespace tilecast::runtime {

std::size_t usable_cores();

/// Calls `work` with each index under `count`, on up to `threads` threads of which the caller is
/// one; 0 stands for usable_cores(). After an exception no more work starts, and that of the lowest
/// index is thrown.
void parallel_for(std::size_t count, int threads, const std::function<void(std::size_t)>& work);

}  // namespace tilecast::runtime
