// Shows what 16 threads that launch warm kernels wait for.
// With LD_LIBRARY_PATH=build/lib/mock a launch costs nothing, which leaves tilecast's own part.
#include <fmt/format.h>

#include <deque>
#include <functional>
#include <future>
#include <latch>
#include <map>
#include <optional>

#include "tilecast/moe.hpp"
#include "tilecast/tilecast.hpp"
#include "tools/bench/lock_counts.h"
#include "tools/cli/measure/clock.h"
#include "tools/cli/measure/driver.h"
#include "tools/cli/terminal.h"

namespace tilecast::bench {
namespace {

using namespace cli;

constexpr int most_threads = 16;
constexpr int64_t rows = 16;
constexpr int64_t width = 256;
constexpr int64_t experts = 4;
constexpr auto bf16 = TILECAST_DTYPE_BF16;

/// One thread's stream, memory and handles. The jobs are tiny, so that the host sets the pace.
class Worker {
 public:
  Worker() : stream_(driver::open_stream(0)) {
    codes_.set_planned_slot(TILECAST_SLOT_SCALE_INV, zeros());
  }

  void quantize() const { tilecast::quantize(input_, codes_, stream_.get()); }

  void quantize_with_new_handles() const {
    const Buffer values = input_.slot(TILECAST_SLOT_DATA);
    const Buffer codes = codes_.slot(TILECAST_SLOT_DATA);
    const Buffer scales = codes_.slot(TILECAST_SLOT_SCALE_INV);
    tilecast::quantize(Tensor().set_slot(TILECAST_SLOT_DATA, values),
                       Tensor(TILECAST_RECIPE_PER_GROUP)
                           .set_slot(TILECAST_SLOT_DATA, codes)
                           .set_slot(TILECAST_SLOT_SCALE_INV, scales),
                       Config(), stream_.get());
  }

  void multiply() const { gemm(input_, weights_, output_, stream_.get()); }

  void run_layer() const {
    moe(input_, ids_, routing_weights_, fc1_, fc2_, output_, config_, stream_.get());
  }

  void wait() const { check(tilecast_stream_synchronize(0, stream_.get())); }

 private:
  void* zeros(size_t bytes = 4096) {
    memory_.emplace_back(bytes, 0).fill(0, stream_.get());
    return memory_.back().data();
  }

  Tensor tensor(tilecast_dtype dtype, const std::vector<int64_t>& shape,
                tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR) {
    Tensor made(recipe);
    made.set_data(zeros(Buffer(nullptr, dtype, shape).bytes()), dtype, shape);
    return made;
  }

  driver::Owned<CUstream> stream_;
  std::deque<Memory> memory_;
  Tensor input_ = tensor(bf16, {rows, width});
  Tensor codes_ = tensor(TILECAST_DTYPE_E4M3, {rows, width}, TILECAST_RECIPE_PER_GROUP);
  Tensor weights_ = tensor(bf16, {width, width});
  Tensor output_ = tensor(bf16, {rows, width});
  Tensor ids_ = tensor(TILECAST_DTYPE_INT32, {rows, 1});
  Tensor routing_weights_ = tensor(TILECAST_DTYPE_FP32, {rows, 1});
  Tensor fc1_ = tensor(bf16, {experts, 2 * width, width});
  Tensor fc2_ = tensor(bf16, {experts, width, width});
  Config config_;
};

using Job = void (Worker::*)() const;

struct Sample {
  double microseconds = 0;
  LockCounts locks;
};

Sample run_thread(Job job, int calls, std::latch& ready, std::latch& done) {
  std::optional<Worker> worker;
  Sample sample;
  std::exception_ptr failure;
  // A thread that fails must still meet the others.
  const auto attempt = [&](auto step, std::latch& meeting) {
    try {
      if (!failure) step();
    } catch (...) {
      failure = std::current_exception();
    }
    count_locks(nullptr);
    meeting.arrive_and_wait();
  };
  attempt(
      [&] {
        std::invoke(job, worker.emplace());
        worker->wait();
      },
      ready);
  attempt(
      [&] {
        count_locks(&sample.locks);
        sample.microseconds = wall_microseconds([&] {
          for (int call = 0; call < calls; ++call) std::invoke(job, *worker);
        });
        count_locks(nullptr);
        worker->wait();
      },
      done);
  if (failure) std::rethrow_exception(failure);
  return sample;
}

struct Result {
  double microseconds;  ///< Of a call, in the median thread.
  int64_t shared_mutexes = 0;
  int64_t our_waits = 0;
  int64_t other_waits = 0;
};

Result measure(Job job, int threads, int calls) {
  std::latch ready(threads);
  std::latch done(threads);
  std::vector<std::future<Sample>> futures(threads);
  for (std::future<Sample>& future : futures) {
    future =
        std::async(std::launch::async, run_thread, job, calls, std::ref(ready), std::ref(done));
  }
  Result result{};
  std::vector<double> times;
  std::map<const void*, int> users;
  for (std::future<Sample>& future : futures) {
    const Sample sample = future.get();
    times.push_back(sample.microseconds / calls);
    result.our_waits += sample.locks.our_waits;
    result.other_waits += sample.locks.other_waits;
    for (const void* mutex : sample.locks.our_mutexes) result.shared_mutexes += ++users[mutex] == 2;
  }
  result.microseconds = median(times);
  return result;
}

void run(bool only_check) {
  // Opens the driver, or says why not.
  const Memory first_use(1, 0);
  const int calls = only_check ? 10 : 4000;
  const std::vector<std::pair<std::string, Job>> jobs{
      {"quantize", &Worker::quantize},
      {"new handles", &Worker::quantize_with_new_handles},
      {"gemm", &Worker::multiply},
      {"moe", &Worker::run_layer},
  };
  print_line(
      fmt::format("{} calls a thread; locks are counted over {} threads.\n", calls, most_threads));
  const Table table({"Job", "1 thread, µs", "16 threads, µs", "Our shared mutexes",
                     "Waits for ours", "Waits for others'"});
  int64_t shared_mutexes = 0;
  for (const auto& [name, job] : jobs) {
    const Result alone = measure(job, 1, calls);
    const Result together = measure(job, most_threads, calls);
    table.print_row({name, fmt::format("{:.2f}", alone.microseconds),
                     fmt::format("{:.2f}", together.microseconds),
                     std::to_string(together.shared_mutexes), std::to_string(together.our_waits),
                     std::to_string(together.other_waits)});
    shared_mutexes += together.shared_mutexes;
  }
  if (only_check && shared_mutexes != 0) fail("warm calls take a mutex that threads share");
}

}  // namespace
}  // namespace tilecast::bench

int main(int count, char** words) try {
  const bool only_check = count == 2 && words[1] == std::string_view("--check");
  if (count > 1 && !only_check) tilecast::cli::fail("usage: {} [--check]", words[0]);
  tilecast::bench::run(only_check);
  return 0;
} catch (const std::exception& error) {
  tilecast::cli::report("error", error.what());
  return 1;
}
