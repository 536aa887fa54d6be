// Two GPUs, and drivers of other versions, on any machine.
#include <array>
#include <iostream>
#include <thread>

#include "tests/packs/pack_files.h"
#include "tests/runtime/driver.h"
#include "tests/runtime/mock/driver.h"
#include "tests/runtime/process.h"
#include "tests/support/refusal.h"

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
    mock_nvrtc_ = folder / "libmock_nvrtc.so";
  }

  std::filesystem::path mock_nvrtc_;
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

const Scenario on_green_streams("on_green_streams", [] {
  const PlacedJob job(1, 1);
  const auto green_stream = [](CUdevice gpu) {
    CUgreenCtx green = nullptr;
    CUstream stream = nullptr;
    CU(cuGreenCtxCreate, &green, CUdevResourceDesc{}, gpu, CU_GREEN_CTX_DEFAULT_STREAM);
    CU(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
    return stream;
  };
  const std::array streams{green_stream(0), green_stream(1)};
  job.expect_refusal(streams[0], "stream is on GPU 0, but the work is on GPU 1");
  job.expect_run_on(1, streams[1]);
  EXPECT_EQ(graphs_among(15, job, streams[1]), 0);
  for (auto* const stream : streams) CU(cuStreamDestroy, stream);
});

TEST_F(MockDriver, AGreenContextsStreamServesItsOwnGpu) {
  EXPECT_THAT(run(on_green_streams), SucceededWith(3, 0));
}

const Scenario in_a_capture("in_a_capture", [] {
  PlacedJob job(1, 1);
  const SideStream eager(1);
  const SideStream stream(1);
  CU(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
  void* const allocated = stream.allocate(4096);
  const SideStream on_current_gpu(0);
  job.input.set_data(allocated, bf16, {4, 256});
  job.expect_refusal(eager.get(), "neither GPU nor host memory");
  job.expect_refusal(nullptr, "neither GPU nor host memory");
  job.expect_run_on(1, stream.get());
  EXPECT_EQ(tilecast_memory_fill(1, allocated, 0, 16, stream.get()), TILECAST_OK);
  EXPECT_TRUE(refused(tilecast_memory_fill(1, allocated, 0, 16, eager.get()), {"not allocated"}));

  std::vector<uint16_t> host(1024);
  job.input.set_data(host.data(), bf16, {4, 256});
  job.expect_refusal(stream.get(), "input.data is host memory");
  EXPECT_TRUE(refused(tilecast_memory_fill(1, host.data(), 0, 16, stream.get()), {"on the host"}));
  EXPECT_TRUE(refused(tilecast_stream_synchronize(1, stream.get()), {"being captured"}));
  EXPECT_TRUE(refused(tilecast_memory_copy(1, host.data(), job.codes.data(), 16, stream.get()),
                      {"being captured"}));
  EXPECT_EQ(take_state().gpu, -1);
});

TEST_F(MockDriver, ACaptureTakesTheMemoryThatItAllocatesButNotTheHosts) {
  EXPECT_THAT(run(in_a_capture), SucceededWith(3, 0));
}

const Scenario count_dependent_launches("count_dependent_launches", [] {
  const PlacedJob job(0, 0);
  for (int call = 0; call < 11; ++call) check(job.run());
  const MockState state = take_state();
  EXPECT_EQ(state.launches, 33);
  std::cout << state.dependent_launches << " dependent, " << state.graph_launches << " graph\n";
});

TEST_F(MockDriver, DependentLaunchNeedsCuda12Point3AndCanBeTurnedOff) {
  environment_["TILECAST_NVRTC"] = mock_nvrtc_;
  const auto launches = [&](const char* driver, const char* setting) {
    environment_["MOCK_DRIVER_VERSION"] = driver;
    environment_["TILECAST_DEPENDENT_LAUNCH"] = setting;
    return run(count_dependent_launches);
  };
  const auto counts = [](const char* text) {
    return testing::AllOf(testing::Field(&Outcome::status, 0),
                          testing::Field(&Outcome::output, HasSubstr(std::string("\n") + text)));
  };
  EXPECT_THAT(launches("12030", ""), counts("30 dependent, 1 graph"));
  EXPECT_THAT(launches("12020", "1"), counts("0 dependent, 0 graph"));
  EXPECT_THAT(launches("13000", " Off"), counts("0 dependent, 0 graph"));
  EXPECT_THAT(launches("13000", "never"),
              FailedWith(TILECAST_ERROR_INVALID_ARGUMENT, "TILECAST_DEPENDENT_LAUNCH is 'never'"));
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

const Scenario as_ampere("as_ampere", [] {
  int64_t capability = 0;
  check(tilecast_device_get_attribute(0, TILECAST_DEVICE_COMPUTE_CAPABILITY, &capability));
  EXPECT_EQ(capability, 80);
  const std::array memory{Memory(1 << 16, 0), Memory(1 << 16, 0), Memory(1 << 16, 0)};
  Tensor activations;
  Tensor weights;
  Tensor output;
  weights.set_data(memory[1].data(), e4m3, {64, 128});
  output.set_data(memory[2].data(), bf16, {4, 64});
  const auto multiply = [&](tilecast_dtype dtype) {
    activations.set_data(memory[0].data(), dtype, {4, 128});
    return tilecast_gemm(activations.handle(), weights.handle(), output.handle(), nullptr, nullptr);
  };
  take_state();
  EXPECT_TRUE(refused(multiply(e4m3), {"FP8 activations", "GPU 0 has 8.0", "BF16"},
                      TILECAST_ERROR_UNSUPPORTED));
  EXPECT_EQ(take_state().launches, 0);
  check(multiply(bf16));
  // Ampere's kernels do not wait for their predecessors.
  const MockState state = take_state();
  EXPECT_EQ(state.launches, 2);
  EXPECT_EQ(state.dependent_launches, 0);
});

TEST_F(MockDriver, RunningAsAmpereTakesFp8WeightsButNotFp8Activations) {
  environment_["TILECAST_PTX_TARGET"] = "compute_80";
  EXPECT_THAT(run(as_ampere), SucceededWith(2, 0));
  EXPECT_THAT(run(as_ampere), SucceededWith(0, 2));
  environment_["TILECAST_PTX_TARGET"] = "compute_75";
  EXPECT_THAT(run(run_on_first), FailedWith(TILECAST_ERROR_INVALID_ARGUMENT, "must be compute_80"));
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

TEST_F(MockDriver, TheNewestNvrtcThatTheDriverAcceptsIsUsed) {
  namespace fs = std::filesystem;
  // The versions are beyond any that the machine has.
  const fs::path on_path = root_ / "old";
  const fs::path toolkit = root_ / "cuda/lib64";
  const fs::path wheel = root_ / "venv/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib";
  for (const fs::path& file : {on_path / "libnvrtc.so.12", on_path / "libnvrtc.so.13",
                               toolkit / "libnvrtc.so.12.50.1", wheel / "libnvrtc.so.12"}) {
    create_directories(file.parent_path());
    copy_file(mock_nvrtc_, file);
  }
  write_file(on_path / "libnvrtc-builtins.so.12.9", "");
  create_symlink(fs::path("libnvrtc.so.12.50.1"), toolkit / "libnvrtc.so.12");
  environment_["LD_LIBRARY_PATH"] = mock_nvrtc_.parent_path().string() + ":" + on_path.string();
  environment_["CUDA_HOME"] = root_ / "cuda";
  environment_["VIRTUAL_ENV"] = root_ / "venv";
  environment_["TILECAST_NVRTC"] = std::nullopt;
  environment_["TILECAST_LOG"] = "info";
  environment_["TILECAST_CACHE_LIMIT"] = "0";
  environment_["MOCK_DRIVER_VERSION"] = "12020";
  write_file(wheel / "libnvrtc-builtins.so.12.50", "");
  EXPECT_THAT(run(run_on_first).errors, HasSubstr(toolkit / "libnvrtc.so.12"));
  rename(wheel / "libnvrtc-builtins.so.12.50", wheel / "libnvrtc-builtins.so.12.51");
  EXPECT_THAT(run(run_on_first).errors, HasSubstr(wheel / "libnvrtc.so.12"));
}

const Scenario with_old_nvrtc("with_old_nvrtc", [] {
  int64_t version = 0;
  check(tilecast_device_get_attribute(0, TILECAST_DEVICE_NVRTC_VERSION, &version));
  const auto needs = [&](int64_t minor, const std::string& cause, const char* spec) {
    char* bytes = nullptr;
    const tilecast_status status = tilecast_emit(spec, TILECAST_STAGE_CUBIN, &bytes, nullptr);
    tilecast_bytes_free(bytes);
    if (version >= 12000 + 10 * minor) return testing::AssertionResult(status == TILECAST_OK);
    return refused(status,
                   {"NVRTC 12." + std::to_string(version % 1000 / 10) + " (", "too old", cause,
                    "need NVRTC 12." + std::to_string(minor), "CUDA 13.0"},
                   TILECAST_ERROR_UNSUPPORTED);
  };
  EXPECT_TRUE(needs(0, "", "quantize width=256 target=sm_90a"));
  EXPECT_TRUE(needs(0, "", "quantize recipe=mxfp4 width=256 target=sm_89"));
  EXPECT_TRUE(needs(0, "", "quantize width=256 target=sm_80"));
  EXPECT_TRUE(needs(1, "sm_89, FP8 conversions", "quantize width=256 target=sm_89"));
  EXPECT_TRUE(needs(1, "sm_89, FP8 conversions", "dequantize in=e5m2 width=256 target=sm_89"));
  EXPECT_TRUE(needs(1, "lists", "quantize width=256 members=list"));
  EXPECT_TRUE(needs(4, "sm_89, FP8 mma", "gemm in=e4m3 out=e4m3 target=sm_89"));
  EXPECT_TRUE(needs(8, "sm_120, all kernels", "quantize width=256 target=sm_120"));
});

TEST_F(MockDriver, AnNvrtcThatIsTooOldIsNamedWithWhatNeedsANewerOne) {
  environment_["TILECAST_NVRTC"] = mock_nvrtc_;
  for (const char* minor : {"0", "1", "4", "8"}) {
    environment_["MOCK_NVRTC_MINOR"] = minor;
    EXPECT_THAT(run(with_old_nvrtc), SucceededWith(0, 0)) << "12." << minor;
  }
}

}  // namespace
}  // namespace tilecast::test
