#include "tests/runtime/neighbour.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "tests/runtime/driver.h"
#include "tests/runtime/process.h"

namespace tilecast::test {
namespace {

constexpr const char* neighbour_source = R"(
extern "C" __global__ void neighbour(volatile unsigned* input, const volatile unsigned* values,
                                     volatile unsigned* output, volatile unsigned* taken,
                                     unsigned input_words, unsigned output_words) {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
  for (unsigned i = first; i < input_words; i += step) input[i] = 0;
  for (unsigned i = first; i < output_words; i += step) taken[i] = output[i], output[i] = 0;
  for (const long long start = clock64(); clock64() - start < 400000;) {}
  for (unsigned i = first; i < input_words; i += step) input[i] = values[i];
})";

int64_t device_fact(tilecast_device_attribute attribute) {
  int64_t value = 0;
  check(tilecast_device_get_attribute(device(), attribute, &value));
  return value;
}

#define NVRTC(function, ...) call_nvrtc<decltype(function)>(#function, __VA_ARGS__)

template <class Function, class... Args>
void call_nvrtc(const char* name, Args... args) {
  static void* const library = dlopen(loaded_library("libnvrtc.so").c_str(), RTLD_LAZY);
  if (reinterpret_cast<Function*>(dlsym(library, name))(args...) != NVRTC_SUCCESS) {
    throw std::runtime_error(std::string(name) + " failed");
  }
}

CUfunction load_neighbour() {
  const std::string target =
      "--gpu-architecture=sm_" + std::to_string(device_fact(TILECAST_DEVICE_COMPUTE_CAPABILITY));
  std::vector options{target.c_str()};
  if (device_fact(TILECAST_DEVICE_NVRTC_VERSION) >= 12090) options.push_back("--no-cache");
  nvrtcProgram program = nullptr;
  NVRTC(nvrtcCreateProgram, &program, neighbour_source, "neighbour.cu", 0, nullptr, nullptr);
  NVRTC(nvrtcCompileProgram, program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  NVRTC(nvrtcGetCUBINSize, program, &size);
  std::vector<char> cubin(size);
  NVRTC(nvrtcGetCUBIN, program, cubin.data());
  NVRTC(nvrtcDestroyProgram, &program);
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CU(cuLibraryLoadData, &library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  CU(cuLibraryGetKernel, &kernel, library, "neighbour");
  return reinterpret_cast<CUfunction>(kernel);
}

void launch_neighbour(const Buffer& input, void* values, const Buffer& output, void* taken,
                      CUstream stream) {
  static auto* const kernel = load_neighbour();
  CUlaunchAttribute dependent{};
  dependent.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  dependent.value.programmaticStreamSerializationAllowed = 1;
  // Small enough to leave room for the call's kernels.
  const CUlaunchConfig config{64, 1, 1, 128, 1, 1, 0, stream, &dependent, 1};
  std::array addresses{input.data, values, output.data, taken};
  std::array words{static_cast<unsigned>(input.bytes() / 4),
                   static_cast<unsigned>(output.bytes() / 4)};
  std::vector<void*> parameters;
  parameters.reserve(addresses.size() + words.size());
  for (void*& address : addresses) parameters.push_back(static_cast<void*>(&address));
  for (unsigned& count : words) parameters.push_back(&count);
  CU(cuLaunchKernelEx, &config, kernel, parameters.data(), nullptr);
}

}  // namespace

bool has_dependent_launch() {
  return on_gpu() && has_nvrtc() && device_fact(TILECAST_DEVICE_COMPUTE_CAPABILITY) >= 90 &&
         device_fact(TILECAST_DEVICE_DRIVER_VERSION) >= 12030;
}

testing::AssertionResult keeps_order_with_neighbours(
    const Buffer& input, const Buffer& output, const std::function<void(tilecast_stream)>& call) {
  // From its tenth time a call may run as a graph of its own.
  constexpr size_t rounds = 14;
  const SideStream stream;
  const size_t bytes = output.bytes();
  Memory values(input.bytes(), device());
  values.copy_from(input.data, input.bytes(), stream.get());
  std::vector<char> expected(bytes);
  call(stream.get());
  check(tilecast_memory_copy(device(), expected.data(), output.data, bytes, stream.get()));

  Memory taken((rounds + 1) * bytes, device());
  const auto alternate = [&] {
    for (size_t round = 0; round <= rounds; ++round) {
      if (round != 0) call(stream.get());
      launch_neighbour(input, values.data(), output,
                       static_cast<char*>(taken.data()) + round * bytes, stream.get());
    }
  };
  for (const bool captured : {false, true}) {
    taken.fill(0, stream.get());
    if (captured) {
      Graph(stream, alternate).replay();
    } else {
      alternate();
    }
    std::vector<char> results(taken.size());
    taken.copy_to(results.data(), results.size(), stream.get());
    for (size_t round = 1; round <= rounds; ++round) {
      if (std::equal(expected.begin(), expected.end(), &results[round * bytes])) continue;
      return testing::AssertionFailure()
             << "round " << round << " differs " << (captured ? "in a graph" : "on a stream");
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace tilecast::test
