// Two GPUs, and drivers of other versions, on any machine.
#include <thread>

#include "tests/packs/pack_files.h"
#include "tests/runtime/driver.h"
#include "tests/runtime/mock/driver.h"
#include "tests/runtime/process.h"

namespace tilecast::test {
namespace {

using testing::HasSubstr;

class MockDriver : public ProcessTest {
 protected:
  void SetUp() override {
    TILECAST_SKIP_WITHOUT_NVRTC();
    const auto folder = loaded_library("libtilecast.so").parent_path() / "mock";
    if (!exists(folder)) GTEST_SKIP() << "needs " << folder;
    environment_["LD_LIBRARY_PATH"] = folder;
    environment_["TILECAST_NVRTC"] = loaded_library("libnvrtc.so");
    environment_["TILECAST_DEVICE"] = std::nullopt;
  }
};

MockState take_state() {
  MockState state;
  CU(mock_take_state, &state);
  return state;
}

/// Three kernels, with the input and the output on the given GPUs.
struct PlacedJob {
  PlacedJob(int input_gpu, int output_gpu)
      : values(4096, input_gpu), codes(4096, output_gpu), scalars(8, output_gpu) {
    input.set_data(values.data(), bf16, {4, 256});
    output.set_data(codes.data(), e4m3, {4, 256})
        .set_planned_slot(TILECAST_SLOT_AMAX, scalars.data())
        .set_planned_slot(TILECAST_SLOT_SCALE_INV, static_cast<float*>(scalars.data()) + 1);
    config.set_int(TILECAST_CONFIG_CURRENT_SCALING, 1);
    take_state();
  }

  tilecast_status run(tilecast_stream stream = nullptr) const {
    return tilecast_quantize(input.handle(), output.handle(), config.handle(), stream);
  }

  void expect_run_on(int gpu, CUstream stream) const {
    auto* const context = current_context();
    EXPECT_EQ(run(stream), TILECAST_OK) << tilecast_last_error();
    const MockState state = take_state();
    EXPECT_EQ(state.launches, 3);
    EXPECT_EQ(state.gpu, gpu);
    EXPECT_EQ(state.stream, stream);
    EXPECT_EQ(state.stream_changes, stream == nullptr ? 0 : 1);
    EXPECT_EQ(current_context(), context);
  }

  void expect_refusal(CUstream stream, const std::string& cause) const {
    EXPECT_EQ(run(stream), TILECAST_ERROR_INVALID_ARGUMENT);
    EXPECT_THAT(tilecast_last_error(), HasSubstr(cause));
    EXPECT_EQ(take_state().launches, 0);
  }

  Memory values, codes, scalars;
  Tensor input, output;
  Config config;
};

const Scenario on_two_gpus("on_two_gpus", [] {
  const PlacedJob on_second(1, 1);
  const SideStream second(1);
  const SideStream first(0);
  on_second.expect_run_on(1, nullptr);
  on_second.expect_run_on(1, second.get());
  std::jthread([&] { on_second.expect_run_on(1, second.get()); }).join();
  on_second.expect_refusal(first.get(), "stream is on GPU 0, but the work is on GPU 1");
  check(tilecast_set_thread_mode(TILECAST_MODE_PREPARE, nullptr));
  on_second.expect_refusal(first.get(), "stream is on GPU 0, but the work is on GPU 1");
  check(tilecast_set_thread_mode(TILECAST_MODE_RUN, nullptr));
  PlacedJob(0, 0).expect_run_on(0, first.get());
  PlacedJob(0, 1).expect_refusal(nullptr, "is on GPU 1, but");
  PlacedJob mixed(0, 0);
  mixed.output.set_attribute(TILECAST_TENSOR_DEVICE, TILECAST_DEVICE_EMULATOR);
  mixed.expect_refusal(nullptr, "the emulator");
});

TEST_F(MockDriver, WorkGoesToTheTensorsGpuAndStreamAndMixturesAreRefused) {
  // The second GPU finds the kernels of the first.
  EXPECT_THAT(run(on_two_gpus), SucceededWith(3, 3));
}

/// Gives how many of the calls ran as a graph. Each must run all its kernels.
int graphs_among(int calls, const PlacedJob& job, CUstream stream) {
  for (int call = 0; call < calls; ++call) check(job.run(stream));
  const MockState state = take_state();
  EXPECT_EQ(state.launches, 3 * calls);
  EXPECT_EQ(state.stream, stream);
  return state.graph_launches;
}

const Scenario chained("chained", [] {
  const PlacedJob job(0, 0);
  const SideStream stream(0);
  EXPECT_EQ(graphs_among(15, job, stream.get()), 5);
  EXPECT_EQ(graphs_among(15, job, nullptr), 5);
  EXPECT_EQ(graphs_among(1, PlacedJob(0, 0), stream.get()), 1);

  check(tilecast_set_thread_mode(TILECAST_MODE_PREPARE, nullptr));
  check(job.run(stream.get()));
  EXPECT_EQ(take_state().launches, 0);
  check(tilecast_set_thread_mode(TILECAST_MODE_RUN, nullptr));

  // Streams that are used once leave the table free, and those that fill it lose only speed.
  for (int count = 0; count < 3000; ++count) graphs_among(1, job, SideStream(0).get());
  EXPECT_EQ(graphs_among(11, job, SideStream(0).get()), 1);
  int graphs = 0;
  for (int count = 0; count < 3000; ++count) graphs += graphs_among(11, job, SideStream(0).get());
  EXPECT_THAT(graphs, testing::AllOf(testing::Gt(900), testing::Le(1024)));
  EXPECT_EQ(graphs_among(1, job, stream.get()), 1);

  CU(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_EQ(graphs_among(1, job, stream.get()), 0);
});

const Scenario never_chained("never_chained",
                             [] { EXPECT_EQ(graphs_among(15, PlacedJob(0, 0), nullptr), 0); });

TEST_F(MockDriver, ACallThatAStreamRepeatsBecomesAGraphIfTheDriverLetsIt) {
  EXPECT_THAT(run(chained), SucceededWith(3, 0));
  environment_["MOCK_DRIVER_REFUSES_GRAPHS"] = "1";
  EXPECT_THAT(run(never_chained), SucceededWith(0, 3));
}

const Scenario before_any_gpu("before_any_gpu", [] {
  EXPECT_EQ(loaded_library("libcuda.so"), "");
  const Tensor tensor;
  emit("quantize recipe=group width=256", TILECAST_STAGE_CUBIN);
  EXPECT_FALSE(take_state().initialized);
  const Memory memory(1, 0);
  EXPECT_TRUE(take_state().initialized);
});

TEST_F(MockDriver, IsNotInitializedByLoadingOrCompiling) {
  EXPECT_THAT(run(before_any_gpu), SucceededWith(0, 0));
}

const Scenario run_on_first("run_on_first", [] { check(PlacedJob(0, 0).run()); });

TEST_F(MockDriver, APackedCubinThatItRefusesIsPassedOverOrElseNamed) {
  const std::filesystem::path manifest = root_ / "manifest";
  const std::filesystem::path pack = root_ / "kernels.pack";
  write_file(manifest, "quantize width=256 scale=current rows=4");
  write_file(pack, build_pack({{TILECAST_PACK_SOURCE, manifest.c_str()},
                               {TILECAST_PACK_TARGET, "sm_90a"}}));
  environment_["TILECAST_PACK"] = pack;
  environment_["MOCK_DRIVER_REFUSES"] = "1";
  const Outcome compiled = run(run_on_first);
  EXPECT_THAT(compiled, Compiled());
  EXPECT_EQ(count_of(compiled.errors, "kernels.pack does not load"), 1);
  environment_["TILECAST_JIT"] = "0";
  EXPECT_THAT(run(run_on_first), FailedWith(TILECAST_ERROR_DEVICE, "kernels.pack does not load"));
}

TEST_F(MockDriver, OneThatIsTooOldIsNamed) {
  environment_["MOCK_DRIVER_VERSION"] = "11080";
  EXPECT_THAT(run(run_on_first), FailedWith(TILECAST_ERROR_UNAVAILABLE, "CUDA 11.8, but 12.0"));
}

TEST_F(MockDriver, AnNvrtcThatIsTooNewIsNamedWithTheDriverAndTheTarget) {
  if (count_of(loaded_library("libnvrtc.so"), ".so.12") != 0) GTEST_SKIP() << "needs NVRTC 13";
  environment_["MOCK_DRIVER_VERSION"] = "12040";
  const Outcome outcome = run(run_on_first);
  EXPECT_THAT(outcome, FailedWith(TILECAST_ERROR_UNAVAILABLE, "too new"));
  EXPECT_THAT(outcome.output, testing::ContainsRegex("NVRTC 1[3-9].*CUDA 12.4.*sm_90a"));
}

}  // namespace
}  // namespace tilecast::test
