// The few driver calls that timing needs and tilecast's API does not offer.
#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

namespace tilecast::cli::driver {

/// Opens the driver if need be. Throws if it lacks `name`.
void* find_symbol(const char* name);
[[noreturn]] void fail_call(const char* name, CUresult result);

template <class Signature>
class Function;

template <class... Parameters>
class Function<CUresult(Parameters...)> {
 public:
  explicit constexpr Function(const char* name) : name_(name) {}

  /// Throws on failure.
  void operator()(Parameters... arguments) {
    const CUresult result = address()(arguments...);
    if (result != CUDA_SUCCESS) fail_call(name_, result);
  }

  auto address() {
    if (address_ == nullptr) address_ = reinterpret_cast<decltype(address_)>(find_symbol(name_));
    return address_;
  }

 private:
  const char* name_;
  CUresult (*address_)(Parameters...) = nullptr;
};

inline Function<decltype(cuDeviceGet)> get_device{"cuDeviceGet"};
inline Function<decltype(cuDevicePrimaryCtxRetain)> retain_context{"cuDevicePrimaryCtxRetain"};
inline Function<decltype(cuCtxSetCurrent)> set_context{"cuCtxSetCurrent"};
inline Function<CUresult()> synchronize_context{"cuCtxSynchronize"};
inline Function<decltype(cuStreamCreate)> create_stream{"cuStreamCreate"};
inline Function<decltype(cuStreamDestroy)> destroy_stream{"cuStreamDestroy_v2"};
inline Function<decltype(cuStreamBeginCapture)> begin_capture{"cuStreamBeginCapture_v2"};
inline Function<decltype(cuStreamEndCapture)> end_capture{"cuStreamEndCapture"};
inline Function<decltype(cuGraphDestroy)> destroy_graph{"cuGraphDestroy"};
inline Function<decltype(cuGraphInstantiateWithFlags)> instantiate{"cuGraphInstantiateWithFlags"};
inline Function<decltype(cuGraphLaunch)> launch_graph{"cuGraphLaunch"};
inline Function<decltype(cuGraphExecDestroy)> destroy_executable{"cuGraphExecDestroy"};
inline Function<decltype(cuEventCreate)> create_event{"cuEventCreate"};
inline Function<decltype(cuEventRecord)> record_event{"cuEventRecord"};
inline Function<decltype(cuEventElapsedTime)> elapsed_time{"cuEventElapsedTime"};
inline Function<decltype(cuEventDestroy)> destroy_event{"cuEventDestroy_v2"};
inline Function<decltype(cuMemcpyDtoDAsync)> copy{"cuMemcpyDtoDAsync_v2"};
inline Function<decltype(cuModuleLoadData)> load_module{"cuModuleLoadData"};
inline Function<decltype(cuModuleGetFunction)> get_function{"cuModuleGetFunction"};
inline Function<decltype(cuModuleUnload)> unload_module{"cuModuleUnload"};
inline Function<decltype(cuLaunchKernelEx)> launch_kernel{"cuLaunchKernelEx"};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

/// Owns the handle that `create` writes through its argument.
template <class Handle, class Create>
Owned<Handle> own(Function<CUresult(Handle)>& destroy, Create create) {
  Handle handle = nullptr;
  create(&handle);
  return {handle, destroy.address()};
}

/// Makes the GPU's primary context current, and a stream in it.
Owned<CUstream> open_stream(int gpu);

}  // namespace tilecast::cli::driver
