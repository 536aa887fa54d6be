#include "bindings/python/xla/call.h"

#include <bit>
#include <string>

namespace tilecast::xla {
namespace {

[[noreturn]] void refuse(const std::string& reason) {
  throw Error(TILECAST_ERROR_INVALID_ARGUMENT, "tilecast.jax: " + reason);
}

template <class T = std::int64_t>
T take(Description& rest) {
  if (rest.empty()) refuse("the description of the call ends early");
  const std::int64_t value = rest.front();
  rest = rest.subspan(1);
  return static_cast<T>(value);
}

void take_slot(Description& rest, Buffers buffers, Tensor& tensor) {
  const auto slot = take<tilecast_slot>(rest);
  const std::int64_t index = take(rest);
  Buffer buffer(nullptr, take<tilecast_dtype>(rest), {});
  const std::int64_t rank = take(rest);
  if (rank < 0 || rank > TILECAST_MAX_RANK) {
    refuse("an array has rank " + std::to_string(rank) + ", but at most " +
           std::to_string(TILECAST_MAX_RANK) + " is supported");
  }
  for (; buffer.rank < rank; ++buffer.rank) buffer.shape[buffer.rank] = take(rest);
  if (index >= 0) {
    if (index >= std::ssize(buffers) || buffers[index].size() != buffer.bytes()) {
      refuse("the call has no buffer " + std::to_string(index) + " of " +
             std::to_string(buffer.bytes()) + " bytes");
    }
    buffer.data = buffers[index].data();
  }
  tensor.set_slot(slot, buffer);
}

std::string take_text(Description& rest) {
  const auto bytes = take<std::size_t>(rest);
  if (bytes > rest.size_bytes()) refuse("the description of the call ends early");
  std::string text(reinterpret_cast<const char*>(rest.data()), bytes);
  rest = rest.subspan((bytes + sizeof rest[0] - 1) / sizeof rest[0]);
  return text;
}

}  // namespace

Call::Call(Description description, Buffers buffers, tilecast_device device) {
  const auto latest = [&]() -> Tensor& { return tensors_.at(tensors_.size() - 1); };
  while (!description.empty()) {
    switch (take<Record>(description)) {
      case Record::tensor:
        tensors_.emplace_back().set_attribute(TILECAST_TENSOR_DEVICE, device);
        break;
      case Record::attribute: {
        const auto attribute = take<tilecast_tensor_attribute>(description);
        latest().set_attribute(attribute, take(description));
        break;
      }
      case Record::slot:
        take_slot(description, buffers, latest());
        break;
      case Record::tensor_option:
        config_.set_tensor(take<tilecast_config_option>(description), latest());
        break;
      case Record::int_option: {
        const auto option = take<tilecast_config_option>(description);
        config_.set_int(option, take(description));
        break;
      }
      case Record::float_option: {
        const auto option = take<tilecast_config_option>(description);
        config_.set_float(option, static_cast<float>(std::bit_cast<double>(take(description))));
        break;
      }
      case Record::zeroed:
        zeroed_.push_back(latest().handle());
        break;
      case Record::scalar:
        scalars_.push_back(std::bit_cast<double>(take(description)));
        break;
      case Record::program:
        arguments_ = tensors_.size();
        rows_ = take(description);
        width_ = take(description);
        program_.emplace(take_text(description));
        break;
      default:
        refuse("the description of the call comes from another release");
    }
  }
}

void Call::run(std::string_view operation, tilecast_stream stream) const {
  for (tilecast_tensor tensor : zeroed_) check(tilecast_tensor_zero(tensor, stream));
  tilecast_config config = config_.handle();
  if (operation == "quantize") {
    check(tilecast_quantize(argument(0), argument(1), config, stream));
  } else if (operation == "dequantize") {
    check(tilecast_dequantize(argument(0), argument(1), stream));
  } else if (operation == "compute_amax") {
    check(tilecast_compute_amax(argument(0), argument(1), config, stream));
  } else if (operation == "compute_scale") {
    check(tilecast_compute_scale(argument(0), config, stream));
  } else if (operation == "convert_scales") {
    check(tilecast_convert_scales(argument(0), argument(1), stream));
  } else if (operation == "repack") {
    check(tilecast_repack(argument(0), argument(1), stream));
  } else if (operation == "gemm") {
    check(tilecast_gemm(argument(0), argument(1), argument(2), config, stream));
  } else if (operation == "batched_gemm") {
    check(tilecast_batched_gemm(argument(0), argument(1), argument(2), nullptr, config, stream));
  } else if (operation == "moe_tables_from_offsets") {
    check(tilecast_moe_tables_from_offsets(argument(0), config, stream));
  } else if (operation == "moe_route") {
    std::int64_t experts = 0;
    check(tilecast_config_get_int(config, TILECAST_CONFIG_ALL_EXPERTS, &experts));
    check(tilecast_moe_route(argument(0), experts, argument(1), config, stream));
  } else if (operation == "moe_combine") {
    check(tilecast_moe_combine(argument(0), argument(1), argument(2), argument(3), config, stream));
  } else if (operation == "moe") {
    check(tilecast_moe(argument(0), argument(1), argument(2), argument(3), argument(4), argument(5),
                       config, stream));
  } else if (operation == "program" && program_) {
    TensorList views;
    for (std::size_t i = 0; i < arguments_; ++i) views.push_back(argument(i));
    program_->launch(rows_, width_, views, scalars_, stream);
  } else {
    refuse("there is no operation '" + std::string(operation) + "'");
  }
}

}  // namespace tilecast::xla
