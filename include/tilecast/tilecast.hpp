/**
 * C++17 wrappers that own the handles of the C API and turn its status codes into exceptions.
 * The C headers state the contract of each call.
 */
#ifndef TILECAST_TILECAST_HPP
#define TILECAST_TILECAST_HPP

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tilecast/tilecast.h"

namespace tilecast {

class Error : public std::runtime_error {
 public:
  Error(tilecast_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] tilecast_status status() const noexcept { return status_; }

 private:
  tilecast_status status_;
};

/** Throws Error with this thread's last message, unless `status` is TILECAST_OK. */
inline void check(tilecast_status status) {
  if (status != TILECAST_OK) throw Error(status, tilecast_last_error());
}

/** A tilecast_buffer that is easy to make and to measure. */
struct Buffer : tilecast_buffer {
  Buffer(const tilecast_buffer& buffer) : tilecast_buffer(buffer) {}

  Buffer(const void* address, tilecast_dtype type, const std::vector<int64_t>& extents,
         int64_t stride = 0)
      : tilecast_buffer{const_cast<void*>(address), type, 0, {}, stride} {
    if (extents.size() > TILECAST_MAX_RANK) {
      throw Error(TILECAST_ERROR_INVALID_ARGUMENT,
                  "tilecast::Buffer: the rank is " + std::to_string(extents.size()) +
                      ", but must be 0 to " + std::to_string(TILECAST_MAX_RANK));
    }
    rank = static_cast<int32_t>(extents.size());
    std::copy(extents.begin(), extents.end(), shape);
  }

  [[nodiscard]] std::vector<int64_t> extents() const { return {shape, shape + rank}; }
  [[nodiscard]] int64_t width() const { return rank == 0 ? 1 : shape[rank - 1]; }
  [[nodiscard]] int64_t rows() const {
    int64_t product = 1;
    for (int32_t axis = 0; axis + 1 < rank; ++axis) product *= shape[axis];
    return product;
  }

  /** From the first element to the end of the last, with the gaps between rows. */
  [[nodiscard]] size_t bytes() const {
    if (rows() == 0 || width() == 0) return 0;
    const auto span = static_cast<size_t>((rows() - 1) * std::max(row_stride, width()) + width());
    const auto bits = static_cast<size_t>(tilecast_dtype_bits(dtype));
    return span / 8 * bits + (span % 8 * bits + 7) / 8;
  }
};

/** Owns a tensor handle, not the memory in its slots. Move-only. */
class Tensor {
 public:
  explicit Tensor(tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR) {
    tilecast_tensor created = nullptr;
    check(tilecast_tensor_create(recipe, &created));
    handle_.reset(created);
  }

  /** Null once moved from. */
  [[nodiscard]] tilecast_tensor handle() const noexcept { return handle_.get(); }

  Tensor& set_slot(tilecast_slot which, const Buffer& buffer) {
    check(tilecast_tensor_set_slot(handle(), which, &buffer));
    return *this;
  }

  Tensor& set_data(const void* data, tilecast_dtype dtype, const std::vector<int64_t>& extents,
                   int64_t row_stride = 0) {
    return set_slot(TILECAST_SLOT_DATA, Buffer(data, dtype, extents, row_stride));
  }

  /** Points a scale or amax slot at `data`, with the dtype and shape that plan_slot() gives. */
  Tensor& set_planned_slot(tilecast_slot which, const void* data) {
    Buffer buffer = plan_slot(which);
    buffer.data = const_cast<void*>(data);
    return set_slot(which, buffer);
  }

  Tensor& clear_slot(tilecast_slot which) {
    check(tilecast_tensor_set_slot(handle(), which, nullptr));
    return *this;
  }

  Tensor& set_attribute(tilecast_tensor_attribute which, int64_t value) {
    check(tilecast_tensor_set_attribute(handle(), which, value));
    return *this;
  }

  [[nodiscard]] int64_t attribute(tilecast_tensor_attribute which) const {
    int64_t value = 0;
    check(tilecast_tensor_get_attribute(handle(), which, &value));
    return value;
  }

  [[nodiscard]] Buffer slot(tilecast_slot which) const {
    tilecast_buffer buffer{};
    check(tilecast_tensor_get_slot(handle(), which, &buffer));
    return buffer;
  }

  [[nodiscard]] Buffer plan_slot(tilecast_slot which) const {
    tilecast_buffer buffer{};
    check(tilecast_tensor_plan_slot(handle(), which, &buffer));
    return buffer;
  }

  /** The dtype and logical shape, with null `data`. */
  [[nodiscard]] Buffer shape() const {
    tilecast_buffer buffer{};
    check(tilecast_tensor_get_shape(handle(), &buffer));
    return buffer;
  }

  void zero(tilecast_stream stream = nullptr) const {
    check(tilecast_tensor_zero(handle(), stream));
  }

 private:
  struct Destroy {
    void operator()(tilecast_tensor tensor) const noexcept { tilecast_tensor_destroy(tensor); }
  };
  std::unique_ptr<tilecast_tensor_handle, Destroy> handle_;
};

/** Owns a config handle. Move-only. */
class Config {
 public:
  Config() {
    tilecast_config created = nullptr;
    check(tilecast_config_create(&created));
    handle_.reset(created);
  }

  /** Null once moved from. */
  [[nodiscard]] tilecast_config handle() const noexcept { return handle_.get(); }

  Config& set_int(tilecast_config_option option, int64_t value) {
    check(tilecast_config_set_int(handle(), option, value));
    return *this;
  }

  Config& set_float(tilecast_config_option option, float value) {
    check(tilecast_config_set_float(handle(), option, value));
    return *this;
  }

  /** `value` must be alive whenever this config is used. */
  Config& set_tensor(tilecast_config_option option, const Tensor& value) {
    check(tilecast_config_set_tensor(handle(), option, value.handle()));
    return *this;
  }

 private:
  struct Destroy {
    void operator()(tilecast_config config) const noexcept { tilecast_config_destroy(config); }
  };
  std::unique_ptr<tilecast_config_handle, Destroy> handle_;
};

/** Owns device memory, which starts uninitialized. Move-only. */
class Memory {
 public:
  Memory() = default;

  explicit Memory(size_t bytes, tilecast_device device = TILECAST_DEVICE_AUTO) : bytes_(bytes) {
    // Resolved now, because the thread's current GPU may change before the memory is freed.
    int64_t id = 0;
    check(tilecast_device_get_attribute(device, TILECAST_DEVICE_ID, &id));
    memory_.get_deleter().device = static_cast<tilecast_device>(id);
    void* allocated = nullptr;
    check(tilecast_memory_allocate(this->device(), bytes, &allocated));
    memory_.reset(allocated);
  }

  [[nodiscard]] void* data() const noexcept { return memory_.get(); }
  [[nodiscard]] size_t size() const noexcept { return memory_ ? bytes_ : 0; }
  [[nodiscard]] tilecast_device device() const noexcept { return memory_.get_deleter().device; }

  /** Copies into the first `bytes` bytes, after the work on `stream`, and waits. */
  void copy_from(const void* source, size_t bytes, tilecast_stream stream = nullptr) {
    copy(data(), source, bytes, stream);
  }

  /** Copies out the first `bytes` bytes, after the work on `stream`, and waits. */
  void copy_to(void* destination, size_t bytes, tilecast_stream stream = nullptr) const {
    copy(destination, data(), bytes, stream);
  }

  /** Enqueues setting every byte to `value`. */
  void fill(uint8_t value, tilecast_stream stream = nullptr) {
    if (size() != 0) check(tilecast_memory_fill(device(), data(), value, size(), stream));
  }

 private:
  void copy(void* destination, const void* source, size_t bytes, tilecast_stream stream) const {
    if (bytes > size()) {
      throw Error(TILECAST_ERROR_INVALID_ARGUMENT,
                  "tilecast::Memory: cannot copy " + std::to_string(bytes) +
                      " bytes, because it holds " + std::to_string(size()));
    }
    if (bytes != 0) check(tilecast_memory_copy(device(), destination, source, bytes, stream));
  }

  struct Free {
    tilecast_device device;
    void operator()(void* memory) const noexcept { tilecast_memory_free(device, memory); }
  };
  std::unique_ptr<void, Free> memory_{nullptr, Free{TILECAST_DEVICE_AUTO}};
  size_t bytes_ = 0;
};

inline void quantize(const Tensor& input, const Tensor& output, tilecast_stream stream = nullptr) {
  check(tilecast_quantize(input.handle(), output.handle(), nullptr, stream));
}

inline void quantize(const Tensor& input, const Tensor& output, const Config& config,
                     tilecast_stream stream = nullptr) {
  check(tilecast_quantize(input.handle(), output.handle(), config.handle(), stream));
}

inline void dequantize(const Tensor& input, const Tensor& output,
                       tilecast_stream stream = nullptr) {
  check(tilecast_dequantize(input.handle(), output.handle(), stream));
}

inline void compute_amax(const Tensor& input, const Tensor& output,
                         tilecast_stream stream = nullptr) {
  check(tilecast_compute_amax(input.handle(), output.handle(), nullptr, stream));
}

inline void compute_amax(const Tensor& input, const Tensor& output, const Config& config,
                         tilecast_stream stream = nullptr) {
  check(tilecast_compute_amax(input.handle(), output.handle(), config.handle(), stream));
}

inline void compute_scale(const Tensor& tensor, tilecast_stream stream = nullptr) {
  check(tilecast_compute_scale(tensor.handle(), nullptr, stream));
}

inline void compute_scale(const Tensor& tensor, const Config& config,
                          tilecast_stream stream = nullptr) {
  check(tilecast_compute_scale(tensor.handle(), config.handle(), stream));
}

inline size_t quantize_workspace_size(const Tensor& input, const Tensor& output,
                                      const Config& config) {
  size_t bytes = 0;
  check(tilecast_quantize_workspace_size(input.handle(), output.handle(), config.handle(), &bytes));
  return bytes;
}

/** Handles that stay their owners'. */
using TensorList = std::vector<tilecast_tensor>;

namespace detail {

inline size_t common_length(const TensorList& inputs, const TensorList& outputs) {
  if (inputs.size() != outputs.size()) {
    throw Error(TILECAST_ERROR_INVALID_ARGUMENT,
                "tilecast: the lists have " + std::to_string(inputs.size()) + " inputs, but " +
                    std::to_string(outputs.size()) + " outputs");
  }
  return inputs.size();
}

inline std::string take_emitted(char* bytes, size_t size) {
  const std::unique_ptr<char, decltype(&tilecast_bytes_free)> owner(bytes, tilecast_bytes_free);
  return {bytes, size};
}

}  // namespace detail

inline void quantize_list(const TensorList& inputs, const TensorList& outputs,
                          tilecast_stream stream = nullptr) {
  check(tilecast_quantize_list(inputs.data(), outputs.data(),
                               detail::common_length(inputs, outputs), nullptr, stream));
}

inline void quantize_list(const TensorList& inputs, const TensorList& outputs, const Config& config,
                          tilecast_stream stream = nullptr) {
  check(tilecast_quantize_list(inputs.data(), outputs.data(),
                               detail::common_length(inputs, outputs), config.handle(), stream));
}

inline void dequantize_list(const TensorList& inputs, const TensorList& outputs,
                            tilecast_stream stream = nullptr) {
  check(tilecast_dequantize_list(inputs.data(), outputs.data(),
                                 detail::common_length(inputs, outputs), stream));
}

inline void compute_amax_list(const TensorList& inputs, const TensorList& outputs,
                              tilecast_stream stream = nullptr) {
  check(tilecast_compute_amax_list(inputs.data(), outputs.data(),
                                   detail::common_length(inputs, outputs), nullptr, stream));
}

inline void compute_amax_list(const TensorList& inputs, const TensorList& outputs,
                              const Config& config, tilecast_stream stream = nullptr) {
  check(tilecast_compute_amax_list(inputs.data(), outputs.data(),
                                   detail::common_length(inputs, outputs), config.handle(),
                                   stream));
}

inline void transpose(const Tensor& input, const Tensor& output, tilecast_stream stream = nullptr) {
  check(tilecast_transpose(input.handle(), output.handle(), nullptr, stream));
}

inline void transpose(const Tensor& input, const Tensor& output, const Config& config,
                      tilecast_stream stream = nullptr) {
  check(tilecast_transpose(input.handle(), output.handle(), config.handle(), stream));
}

inline void convert_scales(const Tensor& input, const Tensor& output,
                           tilecast_stream stream = nullptr) {
  check(tilecast_convert_scales(input.handle(), output.handle(), stream));
}

/** In place, with no reduced amaxes; the C function has the other forms. */
inline void update_scales(const Tensor& history, const Tensor& scales, tilecast_dtype dtype,
                          const Config& config, tilecast_stream stream = nullptr) {
  check(tilecast_update_scales(history.handle(), scales.handle(), nullptr, nullptr, nullptr, dtype,
                               config.handle(), stream));
}

inline void reserve_random(const Tensor& generator, int64_t count, const Tensor& state,
                           tilecast_stream stream = nullptr) {
  check(tilecast_reserve_random(generator.handle(), count, state.handle(), stream));
}

inline void gemm(const Tensor& activations, const Tensor& weights, const Tensor& output,
                 tilecast_stream stream = nullptr) {
  check(tilecast_gemm(activations.handle(), weights.handle(), output.handle(), nullptr, stream));
}

inline void gemm(const Tensor& activations, const Tensor& weights, const Tensor& output,
                 const Config& config, tilecast_stream stream = nullptr) {
  check(tilecast_gemm(activations.handle(), weights.handle(), output.handle(), config.handle(),
                      stream));
}

/** Here and in the queries, `batch_rows` has an entry for each batch, or is null. */
inline void batched_gemm(const Tensor& activations, const Tensor& weights, const Tensor& output,
                         const int32_t* batch_rows, const Config& config,
                         tilecast_stream stream = nullptr) {
  check(tilecast_batched_gemm(activations.handle(), weights.handle(), output.handle(), batch_rows,
                              config.handle(), stream));
}

inline size_t gemm_workspace_size(const Tensor& activations, const Tensor& weights,
                                  const Tensor& output, const int32_t* batch_rows,
                                  const Config& config) {
  size_t bytes = 0;
  check(tilecast_gemm_workspace_size(activations.handle(), weights.handle(), output.handle(),
                                     batch_rows, config.handle(), &bytes));
  return bytes;
}

inline std::vector<int64_t> gemm_schedules(const Tensor& activations, const Tensor& weights,
                                           const Tensor& output, const int32_t* batch_rows,
                                           const Config& config) {
  std::vector<int64_t> schedules;
  size_t count = 256;  // Usually enough, which saves ranking twice.
  while (count > schedules.size()) {
    schedules.resize(count);
    check(tilecast_gemm_schedules(activations.handle(), weights.handle(), output.handle(),
                                  batch_rows, config.handle(), schedules.data(), schedules.size(),
                                  &count));
  }
  schedules.resize(count);
  return schedules;
}

inline std::string gemm_spec(const Tensor& activations, const Tensor& weights, const Tensor& output,
                             const int32_t* batch_rows, const Config& config) {
  char* text = nullptr;
  check(tilecast_gemm_spec(activations.handle(), weights.handle(), output.handle(), batch_rows,
                           config.handle(), &text));
  return detail::take_emitted(text, std::char_traits<char>::length(text));
}

inline std::string emit(const std::string& spec, tilecast_stage stage) {
  char* bytes = nullptr;
  size_t size = 0;
  check(tilecast_emit(spec.c_str(), stage, &bytes, &size));
  return detail::take_emitted(bytes, size);
}

/** Owns the handle of a program in the `tile` dialect. Move-only. */
class Program {
 public:
  explicit Program(const std::string& text) {
    tilecast_program created = nullptr;
    check(tilecast_program_create(text.data(), text.size(), &created));
    handle_.reset(created);
  }

  /** Null once moved from. */
  [[nodiscard]] tilecast_program handle() const noexcept { return handle_.get(); }

  void launch(int64_t rows, int64_t width, const TensorList& tensors,
              const std::vector<double>& scalars = {}, tilecast_stream stream = nullptr) const {
    check(tilecast_program_launch(handle(), rows, width, tensors.data(), tensors.size(),
                                  scalars.data(), scalars.size(), stream));
  }

  [[nodiscard]] std::string emit(const std::string& fields, tilecast_stage stage) const {
    char* bytes = nullptr;
    size_t size = 0;
    check(tilecast_program_emit(handle(), fields.c_str(), stage, &bytes, &size));
    return detail::take_emitted(bytes, size);
  }

 private:
  struct Destroy {
    void operator()(tilecast_program program) const noexcept { tilecast_program_destroy(program); }
  };
  std::unique_ptr<tilecast_program_handle, Destroy> handle_;
};

}  // namespace tilecast

#endif
