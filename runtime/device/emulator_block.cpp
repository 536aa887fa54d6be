#include "runtime/device/emulator_block.h"

#include <cfenv>
#include <mutex>
#include <vector>

#include "runtime/device/emulator_runner.h"

namespace tilecast::runtime {
namespace {

/// Lends an idle runner, since mapping its stacks costs more than a small launch.
class BorrowedRunner {
 public:
  BorrowedRunner() {
    const std::scoped_lock lock(pool().mutex);
    std::vector<ClusterRunner*>& idle = pool().idle;
    if (idle.empty()) {
      idle.reserve(++pool().created);
      idle.push_back(new ClusterRunner);
    }
    runner_ = idle.back();
    idle.pop_back();
  }
  BorrowedRunner(const BorrowedRunner&) = delete;
  BorrowedRunner& operator=(const BorrowedRunner&) = delete;
  ~BorrowedRunner() {
    const std::scoped_lock lock(pool().mutex);
    pool().idle.push_back(runner_);
  }

  ClusterRunner* operator->() const { return runner_; }

 private:
  struct Pool {
    std::mutex mutex;
    std::vector<ClusterRunner*> idle;
    std::size_t created = 0;
  };
  static Pool& pool() {
    static auto* const instance = new Pool;
    return *instance;
  }

  ClusterRunner* runner_;
};

/// A GPU knows nothing of the caller's rounding mode, flush-to-zero flag or enabled traps.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace

EmulatorCalls emulator_calls() { return ClusterRunner::calls(); }

void run_blocks(const EmulatedGrid& grid, std::uint32_t first, std::uint32_t last) {
  const DefaultFloatEnvironment environment;
  const BorrowedRunner runner;
  runner->run(grid, first, last);
}

}  // namespace tilecast::runtime
