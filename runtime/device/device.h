// The one interface behind which a GPU and the emulator look alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "codegen/codegen.h"
#include "codegen/skeletons/gemm/arguments.h"
#include "tilecast/device.h"

namespace tilecast::runtime {

struct DeviceInfo {
  tilecast_device id = TILECAST_DEVICE_EMULATOR;
  std::string name;
  codegen::Target target = codegen::Target::emulator();
  int sm_count = 0;
  /// What persistent kernels are planned for: a GPU's `sm_count`, and on the emulator so few that
  /// their loops wrap on small tensors.
  int planning_sm_count = 4;
  std::int64_t memory_bytes = 0;
  int driver_version = 0;
};

/// A kernel loaded on one device.
class LoadedKernel {
 public:
  virtual ~LoadedKernel() = default;

  /// `parameters` points at the value of each parameter. Allocates nothing on a GPU.
  virtual void launch(std::uint32_t blocks, void** parameters, tilecast_stream stream) const = 0;
  /// Refuses a stream that launch() would.
  virtual void check(tilecast_stream /*stream*/) const {}
};

/// One of the kernels of a call, with what LoadedKernel::launch() takes.
struct ChainLink {
  const LoadedKernel* kernel;
  std::uint32_t blocks;
  void** parameters;
};
inline constexpr std::size_t max_chain_length = 4;

/// Thread-safe. Devices live until the process ends, and are never destroyed.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] const DeviceInfo& info() const { return info_; }

  /// Names the compiler and its options, for cache keys.
  virtual std::string compiler_identity() = 0;
  virtual std::string compile(const codegen::GeneratedKernel& kernel) = 0;
  virtual std::unique_ptr<LoadedKernel> load(std::string_view binary,
                                             const codegen::LaunchDescription& launch) = 0;

  /// Launches this device's kernels in order, at less cost to the host than one by one; or else
  /// gives false, and has launched nothing.
  virtual bool launch_chain(std::span<const ChainLink> /*links*/, tilecast_stream /*stream*/) {
    return false;
  }

  /// Makes the descriptor that this device's kernels take for bulk copies. Allocates nothing.
  virtual void encode(const codegen::TensorMapShape& shape, codegen::TensorMap& map) = 0;

  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* memory) = 0;
  /// Scratch memory for the work that is put on `stream` between
  /// these two calls. Neither waits, and both can be captured in a graph.
  virtual void* borrow(std::size_t bytes, tilecast_stream stream) = 0;
  virtual void give_back(void* memory, tilecast_stream stream) = 0;
  virtual void copy(void* destination, const void* source, std::size_t bytes,
                    tilecast_stream stream) = 0;
  /// Sets `bytes` bytes in each of `rows` rows that lie `pitch` bytes apart.
  virtual void fill(void* memory, std::uint8_t value, std::size_t bytes, std::size_t rows,
                    std::size_t pitch, tilecast_stream stream) = 0;
  virtual void synchronize(tilecast_stream stream) = 0;

 protected:
  DeviceInfo info_;
};

/// Throws if there is no such GPU. Creates no context.
Device& cuda_device(int ordinal);
Device& emulator_device();
/// Takes no lock once the device is open. Throws if there is no such device.
Device& get_device(tilecast_device id);

/// Whether the environment has TILECAST_DEVICE=emulator. Throws on a value that it does not know.
bool emulator_requested();

/// The GPU that can address `pointer`, or nothing for memory that the driver does not know. Throws,
/// naming the emulator as the way out, if there is no driver or GPU.
std::optional<tilecast_device> gpu_holding(const void* pointer);

/// Like gpu_holding(), for work on `stream`. If that is being captured, memory that a graph
/// allocates counts too, though the driver does not know it before the graph runs.
std::optional<tilecast_device> gpu_holding(const void* pointer, tilecast_stream stream);

/// Whether this process can read the byte at `pointer`. Takes several system calls.
bool is_host_memory(const void* pointer);

/// Like gpu_holding(), but only for memory that the host cannot touch, and it never loads or
/// initializes the driver: the emulator uses it to refuse device pointers.
bool is_gpu_only_memory(const void* pointer);

}  // namespace tilecast::runtime
