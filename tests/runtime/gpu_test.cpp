#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "tests/runtime/driver.h"
#include "tests/runtime/neighbour.h"
#include "tests/runtime/process.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

using testing::HasSubstr;

class Gpu : public ProcessTest {
 protected:
  void SetUp() override {
    TILECAST_SKIP_WITHOUT_GPU();
    use_test_device();
  }
};

/// Several kernels, each of which needs the result of the one before.
Case current_scaling(uint64_t seed = 1) {
  return {.scheme = {.current_scaling = true},
          .shape = {300, 4096},
          .values = Values::ordinary,
          .seed = seed};
}

void copy_elements(const Buffer& destination, const Buffer& source) {
  check(tilecast_memory_copy(device(), destination.data, source.data, source.bytes(), nullptr));
}

TEST_F(Gpu, FactsAreTheDrivers) {
  const auto ours = [](tilecast_device_attribute attribute) {
    int64_t value = 0;
    check(tilecast_device_get_attribute(device(), attribute, &value));
    return value;
  };
  const auto theirs = [](CUdevice_attribute attribute) {
    int value = 0;
    CU(cuDeviceGetAttribute, &value, attribute, device());
    return value;
  };
  EXPECT_EQ(ours(TILECAST_DEVICE_SM_COUNT), theirs(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  EXPECT_EQ(ours(TILECAST_DEVICE_COMPUTE_CAPABILITY),
            10 * theirs(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                theirs(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  int version = 0;
  CU(cuDriverGetVersion, &version);
  EXPECT_EQ(ours(TILECAST_DEVICE_DRIVER_VERSION), version);
  size_t bytes = 0;
  CU(cuDeviceTotalMem, &bytes, device());
  EXPECT_EQ(ours(TILECAST_DEVICE_MEMORY_BYTES), bytes);
}

TEST_F(Gpu, RunsOnASideStreamAndKeepsTheContext) {
  const SideStream stream;
  auto* const context = current_context();
  const QuantizeJob job(current_scaling());
  check(job.run(stream.get()));
  EXPECT_EQ(current_context(), context);
  check(tilecast_stream_synchronize(device(), stream.get()));
  EXPECT_TRUE(job.matches_reference());
}

TEST_F(Gpu, AFreshThreadWorksAndIsLeftWithoutAContext) {
  const SideStream stream;
  for (auto* const queue : {CUstream{}, stream.get(), CU_STREAM_PER_THREAD}) {
    const QuantizeJob job(group_case(4, 640));
    std::jthread([&] {
      EXPECT_EQ(job.run(queue), TILECAST_OK) << tilecast_last_error();
      EXPECT_EQ(tilecast_stream_synchronize(device(), queue), TILECAST_OK);
      EXPECT_EQ(current_context(), nullptr);
    }).join();
    EXPECT_TRUE(job.matches_reference());
  }
}

const Scenario first_call_in_capture("first_call_in_capture", [] {
  const SideStream stream;
  const QuantizeJob job(current_scaling());
  const Graph graph(stream, [&] { check(job.run(stream.get())); });
  // So nothing ran on another stream.
  EXPECT_TRUE(job.untouched());
  graph.replay();
  EXPECT_TRUE(job.matches_reference());
});

TEST_F(Gpu, TheFirstCallCanBeCapturedCompiledOrFromDisk) {
  const Outcome cold = run(first_call_in_capture);
  ASSERT_EQ(cold.status, 0) << cold;
  EXPECT_GT(cold.compiles, 0);
  EXPECT_THAT(run(first_call_in_capture), SucceededWith(0, cold.compiles));
}

TEST_F(Gpu, AFirstCallLeavesAnotherThreadsCaptureIntact) {
  const SideStream capturing;
  const SideStream other;
  const QuantizeJob captured(group_case());
  const QuantizeJob eager(group_case(4, 1664));
  const Graph graph(capturing, [&] {
    check(captured.run(capturing.get()));
    std::jthread([&] { EXPECT_EQ(eager.run(other.get()), TILECAST_OK); }).join();
  });
  graph.replay();
  other.wait();
  EXPECT_TRUE(captured.matches_reference());
  EXPECT_TRUE(eager.matches_reference());
}

TEST_F(Gpu, AReplayReadsNewData) {
  const SideStream stream;
  const QuantizeJob job(current_scaling());
  const Graph graph(stream, [&] { check(job.run(stream.get())); });
  for (const uint64_t seed : {2, 3, 4}) {
    const QuantizeJob next(current_scaling(seed));
    copy_elements(job.wide.buffer(), next.wide.buffer());
    graph.replay();
    EXPECT_TRUE(job.data.holds(next.expected.rowwise.data));
    EXPECT_TRUE(job.scale_inv.holds(next.expected.rowwise.scale_inv));
  }
}

TEST_F(Gpu, ACaptureTakesTheMemoryThatItAllocates) {
  const SideStream stream;
  QuantizeJob job(current_scaling());
  const Buffer source = job.wide.buffer();
  std::vector<char> host(source.bytes());
  const Graph graph(stream, [&] {
    job.input.set_slot(TILECAST_SLOT_DATA, Buffer(host.data(), source.dtype, source.extents()));
    EXPECT_TRUE(refused(job.run(stream.get()), {"input.data is host memory"}));
    EXPECT_TRUE(refused(tilecast_stream_synchronize(device(), stream.get()), {"being captured"}));

    void* const allocated = stream.allocate(source.bytes());
    EXPECT_EQ(tilecast_memory_fill(device(), allocated, 0, source.bytes(), stream.get()),
              TILECAST_OK);
    CU(cuMemcpyDtoDAsync, reinterpret_cast<CUdeviceptr>(allocated),
       reinterpret_cast<CUdeviceptr>(source.data), source.bytes(), stream.get());
    job.input.set_slot(TILECAST_SLOT_DATA, Buffer(allocated, source.dtype, source.extents()));
    EXPECT_EQ(job.run(stream.get()), TILECAST_OK) << tilecast_last_error();
    stream.free(allocated);
  });
  EXPECT_TRUE(job.untouched());
  graph.replay();
  EXPECT_TRUE(job.matches_reference());
}

TEST_F(Gpu, AllocatingAndFreeingLeaveACaptureIntact) {
  const SideStream stream;
  const QuantizeJob job(group_case());
  const Graph graph(stream, [&] {
    check(job.run(stream.get()));
    void* memory = nullptr;
    EXPECT_EQ(tilecast_memory_allocate(device(), 1024, &memory), TILECAST_OK);
    EXPECT_EQ(tilecast_memory_free(device(), memory), TILECAST_OK) << tilecast_last_error();
  });
  graph.replay();
  EXPECT_TRUE(job.matches_reference());
}

TEST_F(Gpu, CallsKeepTheirOrderAmongAnotherLibrarysDependentLaunches) {
  TILECAST_SKIP_WITHOUT_DEPENDENT_LAUNCH();
  for (const Case& c : {current_scaling(), group_case(300, 4096)}) {
    const QuantizeJob job(c);
    EXPECT_TRUE(keeps_order_with_neighbours(job.wide.buffer(), job.data.buffer(),
                                            [&](tilecast_stream on) { check(job.run(on)); }))
        << c;
  }
  // This call ends with a kernel that allows the next before its own wait.
  const QuantizeJob job(current_scaling());
  const DeviceMatrix amax = DeviceMatrix::output(Matrix::scalar(0));
  Tensor output = make_tensor();
  output.set_slot(TILECAST_SLOT_AMAX, amax.buffer({1}));
  EXPECT_TRUE(
      keeps_order_with_neighbours(job.wide.buffer(), amax.buffer(), [&](tilecast_stream on) {
        check(tilecast_compute_amax(job.input.handle(), output.handle(), nullptr, on));
      }));
}

const Scenario repeat_current_scaling("repeat_current_scaling", [] {
  const SideStream stream;
  const QuantizeJob job(current_scaling());
  for (int call = 0; call < 20; ++call) check(job.run(stream.get()));
  stream.wait();
  EXPECT_TRUE(job.matches_reference());
});

TEST_F(Gpu, TheSameKernelsServeWithAndWithoutDependentLaunch) {
  environment_["TILECAST_DEPENDENT_LAUNCH"] = "0";
  EXPECT_THAT(run(repeat_current_scaling), SucceededWith(3, 0));
  environment_["TILECAST_DEPENDENT_LAUNCH"] = "1";
  EXPECT_THAT(run(repeat_current_scaling), SucceededWith(0, 3));
}

// Each kernel may start while the one before still runs. Here each reads what that one writes, and
// overwrites what it reads, so a kernel that fails to wait mixes the two inputs.
TEST_F(Gpu, ChainedLaunchesWaitForEachOther) {
  const SideStream stream;
  for (Case c : {current_scaling(), group_case(300, 4096)}) {
    const QuantizeJob first(c);
    c.seed = 2;
    const QuantizeJob second(c);
    std::vector<DequantizeJob> results;
    results.reserve(16);
    while (results.size() < 16) results.emplace_back(c, first.expected.rowwise);
    const auto source = [&](size_t i) -> const QuantizeJob& { return i % 2 == 0 ? first : second; };
    const auto chain = [&] {
      for (size_t i = 0; i < results.size(); ++i) {
        quantize(source(i).input, first.output, first.config, stream.get());
        dequantize(first.output, results[i].output, stream.get());
      }
    };
    const std::array expected{
        reference::dequantize(first.expected.rowwise, c.scheme, c.wide_dtype),
        reference::dequantize(second.expected.rowwise, c.scheme, c.wide_dtype)};
    const auto verify_and_clear = [&] {
      stream.wait();
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(results[i].wide.holds(expected.at(i % 2))) << c << " step " << i;
        results[i].output.zero(stream.get());
      }
    };
    chain();
    verify_and_clear();
    Graph(stream, chain).replay();
    verify_and_clear();
    stream.wait();
  }
}

/// Enough for the library to run the later ones as a graph. They share kernels, but not grids.
std::vector<QuantizeJob> repeated_jobs() {
  std::vector<QuantizeJob> jobs;
  jobs.reserve(24);
  while (jobs.size() < 24) {
    Case c = current_scaling(jobs.size());
    c.shape = {static_cast<int64_t>(16 * (1 + jobs.size() % 5)), 4096};
    jobs.emplace_back(c);
  }
  return jobs;
}

TEST_F(Gpu, RepeatedCallsKeepTheirOwnArgumentsAndHoldUpNeitherTheHostNorOtherStreams) {
  const SideStream held;
  const SideStream free;
  const std::vector<QuantizeJob> late = repeated_jobs();
  const std::vector<QuantizeJob> early = repeated_jobs();
  check(early[0].run(free.get()));
  std::latch gate(1);
  const CUhostFn wait = +[](void* latch) { static_cast<std::latch*>(latch)->wait(); };
  CU(cuLaunchHostFunc, held.get(), wait, static_cast<void*>(&gate));
  for (const QuantizeJob& job : late) EXPECT_EQ(job.run(held.get()), TILECAST_OK);
  for (const QuantizeJob& job : early) EXPECT_EQ(job.run(free.get()), TILECAST_OK);
  free.wait();
  gate.count_down();
  held.wait();
  for (const QuantizeJob& job : late) EXPECT_TRUE(job.matches_reference());
  for (const QuantizeJob& job : early) EXPECT_TRUE(job.matches_reference());

  const QuantizeJob captured(current_scaling());
  const Graph graph(held, [&] { check(captured.run(held.get())); });
  EXPECT_TRUE(captured.untouched());
  graph.replay();
  EXPECT_TRUE(captured.matches_reference());
}

TEST_F(Gpu, RepeatedCallsLeaveTheCaptureOfAnotherStreamIntact) {
  const SideStream capturing;
  const SideStream other;
  const QuantizeJob captured(current_scaling());
  const std::vector<QuantizeJob> jobs = repeated_jobs();
  const auto run_all = [&] {
    for (const QuantizeJob& job : jobs) EXPECT_EQ(job.run(other.get()), TILECAST_OK);
  };
  const Graph graph(capturing, [&] {
    check(captured.run(capturing.get()));
    std::jthread(run_all).join();
    run_all();
  });
  graph.replay();
  other.wait();
  EXPECT_TRUE(captured.matches_reference());
  for (const QuantizeJob& job : jobs) EXPECT_TRUE(job.matches_reference());
}

const Scenario repeated_across_a_reset("repeated_across_a_reset", [] {
  for (int round = 0; round < 2; ++round) {
    CUcontext context = nullptr;
    CU(cuDevicePrimaryCtxRetain, &context, device());
    CU(cuCtxSetCurrent, context);
    for (const QuantizeJob& job : repeated_jobs()) EXPECT_TRUE(runs_exactly(job));
    CU(cuDevicePrimaryCtxReset, device());
  }
});

TEST_F(Gpu, RepeatedCallsSurviveAResetOfTheContext) {
  const Outcome outcome = run(repeated_across_a_reset);
  EXPECT_EQ(outcome.status, 0) << outcome;
}

TEST_F(Gpu, HostMemoryIsRefused) {
  QuantizeJob job(group_case());
  std::vector<uint16_t> host(size_t{4} * 256);
  job.input.set_data(host.data(), bf16, {4, 256});
  EXPECT_EQ(job.run(), TILECAST_ERROR_INVALID_ARGUMENT);
  EXPECT_THAT(tilecast_last_error(), HasSubstr("host"));
  EXPECT_TRUE(job.untouched());
  EXPECT_EQ(tilecast_memory_fill(device(), host.data(), 1, 2, nullptr),
            TILECAST_ERROR_INVALID_ARGUMENT);
}

TEST_F(Gpu, TheEmulatorRefusesGpuMemory) {
  QuantizeJob job(group_case());
  job.input.set_attribute(TILECAST_TENSOR_DEVICE, TILECAST_DEVICE_EMULATOR);
  job.output.set_attribute(TILECAST_TENSOR_DEVICE, TILECAST_DEVICE_EMULATOR);
  EXPECT_EQ(job.run(), TILECAST_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(tilecast_memory_fill(TILECAST_DEVICE_EMULATOR, job.data.buffer().data, 1, 2, nullptr),
            TILECAST_ERROR_INVALID_ARGUMENT);
  EXPECT_TRUE(job.untouched());
}

TEST_F(Gpu, WorksWhileAnotherGpuIsCurrentButRefusesItsStream) {
  int count = 0;
  check(tilecast_device_count(&count));
  if (count < 2) GTEST_SKIP() << "needs two GPUs";
  const QuantizeJob job(group_case());
  const SideStream foreign((device() + 1) % count);
  auto* const context = current_context();
  EXPECT_EQ(job.run(foreign.get()), TILECAST_ERROR_INVALID_ARGUMENT);
  EXPECT_THAT(tilecast_last_error(), HasSubstr("stream is on GPU"));
  EXPECT_TRUE(job.untouched());
  EXPECT_TRUE(runs_exactly(job));
  EXPECT_EQ(current_context(), context);
}

const Scenario exit_with_a_graph("exit_with_a_graph", [] {
  static const auto* const stream = new SideStream;
  static const auto* const job = new QuantizeJob(current_scaling());
  static const auto* const graph = new Graph(*stream, [] { check(job->run(stream->get())); });
  graph->replay();
  // This work is still queued at the exit.
  for (int call = 0; call < 100; ++call) check(job->run(stream->get()));
});

TEST_F(Gpu, ExitIsSilentWithALiveGraph) {
  const Outcome outcome = run(exit_with_a_graph);
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.errors, "");
}

void expect_in_fork(bool (*condition)()) {
  const pid_t child = fork();
  if (child == 0) _exit(condition() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

const Scenario fork_before_and_after("fork_before_and_after", [] {
  emit("quantize recipe=group width=256", TILECAST_STAGE_CUBIN);
  expect_in_fork([] { return static_cast<bool>(quantizes_exactly(group_case())); });
  static const auto* const job = new QuantizeJob(group_case());
  check(job->run());
  expect_in_fork([] {
    return job->run() == TILECAST_ERROR_UNAVAILABLE &&
           count_of(tilecast_last_error(), "forked") > 0;
  });
});

TEST_F(Gpu, AForkedChildWorksUntilTheParentUsesAGpuAndIsThenToldWhyNot) {
  EXPECT_THAT(run(fork_before_and_after), HitTheDisk());
}

}  // namespace
}  // namespace tilecast::test
