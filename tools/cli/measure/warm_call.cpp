// What a warm call costs the host, beside the least that the driver allows.
#include <array>

#include "tools/cli/measure/clock.h"
#include "tools/cli/measure/driver.h"
#include "tools/cli/measure/timer.h"

namespace tilecast::cli {
namespace {

// A batch is far shorter than the launch queue, so the host never waits for the GPU inside one.
constexpr int calls_per_batch = 64;
constexpr int batches = 201;

constexpr const char* empty_kernel = R"(
.version 7.8
.target sm_80
.address_size 64
.visible .entry empty(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d,
                      .param .u64 e, .param .u64 f, .param .u64 g, .param .u64 h) { ret; }
)";

/// An empty kernel, launched as tilecast's are, with everything prepared beforehand.
class BareLaunch {
 public:
  BareLaunch(Device gpu, tilecast_stream stream)
      : module_(driver::own(driver::unload_module,
                            [](CUmodule* module) { driver::load_module(module, empty_kernel); })) {
    driver::get_function(&function_, module_.get(), "empty");
    parameters_.fill(&argument_);
    attribute_.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute_.value.programmaticStreamSerializationAllowed = 1;
    config_.gridDimX = config_.blockDimX = 256;
    config_.gridDimY = config_.gridDimZ = config_.blockDimY = config_.blockDimZ = 1;
    config_.hStream = static_cast<CUstream>(stream);
    config_.attrs = &attribute_;
    config_.numAttrs = gpu.attribute(TILECAST_DEVICE_COMPUTE_CAPABILITY) >= 90 ? 1 : 0;
  }
  BareLaunch(const BareLaunch&) = delete;
  BareLaunch& operator=(const BareLaunch&) = delete;

  void operator()() { driver::launch_kernel(&config_, function_, parameters_.data(), nullptr); }

 private:
  driver::Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
  uint64_t argument_ = 0;
  std::array<void*, 8> parameters_{};
  CUlaunchAttribute attribute_{};
  CUlaunchConfig config_{};
};

template <class Call>
double time_batch(Call call) {
  const double total = wall_microseconds([&] {
    for (int i = 0; i < calls_per_batch; ++i) call();
  });
  driver::synchronize_context();
  return total / calls_per_batch;
}

}  // namespace

WarmCall time_warm_call(Device gpu, const Operands& operands, int64_t kernels,
                        tilecast_stream stream) {
  BareLaunch bare_launch(gpu, stream);
  std::vector<double> ours;
  std::vector<double> bare;
  // In turns, so that both see the same state of the machine.
  for (int batch = 0; batch < batches; ++batch) {
    ours.push_back(time_batch([&] { operands.quantize(stream); }));
    bare.push_back(time_batch([&] {
      for (int64_t i = 0; i < kernels; ++i) bare_launch();
    }));
  }
  return {median(ours), median(bare)};
}

}  // namespace tilecast::cli
