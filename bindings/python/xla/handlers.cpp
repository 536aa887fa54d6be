// The XLA FFI handlers, which every operation shares.
#include <xla/ffi/api/ffi.h>

#include <functional>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <unordered_set>

#include "bindings/preparing.h"
#include "bindings/python/xla/batch.h"
#include "bindings/python/xla/call.h"

namespace tilecast::xla {
namespace {

namespace ffi = ::xla::ffi;
using Words = ffi::Span<const std::int64_t>;

ffi::ErrorCode code_of(tilecast_status status) {
  switch (status) {
    case TILECAST_ERROR_INVALID_ARGUMENT:
      return ffi::ErrorCode::kInvalidArgument;
    case TILECAST_ERROR_UNSUPPORTED:
      return ffi::ErrorCode::kUnimplemented;
    case TILECAST_ERROR_UNAVAILABLE:
    case TILECAST_ERROR_FILE:
      return ffi::ErrorCode::kFailedPrecondition;
    case TILECAST_ERROR_OUT_OF_MEMORY:
      return ffi::ErrorCode::kResourceExhausted;
    default:
      return ffi::ErrorCode::kInternal;
  }
}

struct Request {
  std::string_view operation;
  Description description;
};

void run(const Request& request, const Batch& batch, tilecast_device device,
         tilecast_stream stream) {
  for (std::int64_t item = 0; item < batch.items(); ++item) {
    Call(request.description, batch.memory(item), device).run(request.operation, stream);
  }
}

void execute_on_cpu(const Request& request, const Batch& batch) {
  run(request, batch, TILECAST_DEVICE_EMULATOR, nullptr);
}

void execute_on_gpu(const Request& request, const Batch& batch, tilecast_stream stream) {
  run(request, batch, TILECAST_DEVICE_AUTO, stream);
}

/// XLA initializes a call before every run, even a graph's replay, so those that are done are kept.
/// If two hashes collide, the second call only loads its kernels when it first executes.
void initialize_on_gpu(const Request& request, const Batch& batch, tilecast_stream stream,
                       std::int32_t gpu) {
  struct Prepared {
    std::shared_mutex mutex;
    std::unordered_set<std::size_t> calls;
  };
  static auto* const prepared = new Prepared;  // XLA's threads may outlive static objects.

  const std::hash<std::string_view> hash;
  const std::string_view description(reinterpret_cast<const char*>(request.description.data()),
                                     request.description.size_bytes());
  const std::size_t key =
      (hash(description) ^ hash(request.operation)) + (batch.items() << 16) + gpu;
  if (const std::shared_lock lock(prepared->mutex); prepared->calls.contains(key)) return;
  const Preparing preparing;
  execute_on_gpu(request, batch, stream);
  const std::scoped_lock lock(prepared->mutex);
  prepared->calls.insert(key);
}

template <auto Stage, class... Context>
ffi::Error handle(std::string_view operation, Words description, std::int64_t rank,
                  ffi::RemainingArgs operands, ffi::RemainingRets results, Context... context) {
  try {
    Stage({operation, {description.begin(), description.size()}}, Batch(operands, results, rank),
          context...);
    return ffi::Error::Success();
  } catch (const Error& error) {
    return {code_of(error.status()), error.what()};
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("tilecast.jax: ") + error.what());
  }
}

template <ffi::ExecutionStage Stage>
auto bind() {
  return ffi::Ffi::Bind<Stage>()
      .template Attr<std::string_view>("operation")
      .template Attr<Words>("description")
      .template Attr<std::int64_t>("rank")
      .RemainingArgs()
      .RemainingRets();
}

constexpr auto execute = ffi::ExecutionStage::kExecute;
constexpr auto initialize = ffi::ExecutionStage::kInitialize;
using Stream = ffi::PlatformStream<tilecast_stream>;

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(tilecast_xla_execute_on_cpu, handle<execute_on_cpu>, bind<execute>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(tilecast_xla_execute_on_gpu,
                              (handle<execute_on_gpu, tilecast_stream>),
                              bind<execute>().Ctx<Stream>(), {ffi::Traits::kCmdBufferCompatible});

XLA_FFI_DEFINE_HANDLER_SYMBOL(tilecast_xla_initialize_on_gpu,
                              (handle<initialize_on_gpu, tilecast_stream, std::int32_t>),
                              bind<initialize>().Ctx<Stream>().Ctx<ffi::DeviceOrdinal>(),
                              {ffi::Traits::kCmdBufferCompatible});

#pragma GCC visibility pop

}  // namespace tilecast::xla
