/**
 * C++17 wrappers that own the handles of the C API and turn its status codes into exceptions.
 * The C headers state the contract of each call.
 */
#ifndef TILECAST_TILECAST_HPP
#define TILECAST_TILECAST_HPP

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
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

/** All of a table of formats.h: table_rows(tilecast_recipe_table). */
template <class Row>
std::vector<Row> table_rows(const Row* (*table)(size_t)) {
  std::vector<Row> rows;
  while (const Row* row = table(rows.size())) rows.push_back(*row);
  return rows;
}

namespace detail {

template <class Row, class Key>
const Row& find_row(const Row* (*table)(size_t), Key Row::* column, Key key) {
  for (size_t index = 0; const Row* row = table(index); ++index) {
    if (row->*column == key) return *row;
  }
  throw Error(TILECAST_ERROR_INVALID_ARGUMENT,
              "tilecast: the library has no dtype or recipe numbered " + std::to_string(key));
}

/** Owns a handle. Move-only. */
template <class Handle, tilecast_status (*destroy)(Handle*)>
class Owner {
 public:
  /** Null once moved from. */
  [[nodiscard]] Handle* handle() const noexcept { return handle_.get(); }

 protected:
  /** Takes the handle that `create` gives through its last parameter. */
  template <class Create, class... Arguments>
  explicit Owner(Create* create, Arguments... arguments) {
    Handle* created = nullptr;
    check(create(arguments..., &created));
    handle_.reset(created);
  }

 private:
  struct Destroy {
    void operator()(Handle* handle) const noexcept { destroy(handle); }
  };
  std::unique_ptr<Handle, Destroy> handle_;
};

}  // namespace detail

inline const tilecast_dtype_info& dtype_info(tilecast_dtype dtype) {
  return detail::find_row(tilecast_dtype_table, &tilecast_dtype_info::dtype, dtype);
}

inline const tilecast_recipe_info& recipe_info(tilecast_recipe recipe) {
  return detail::find_row(tilecast_recipe_table, &tilecast_recipe_info::recipe, recipe);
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
class Tensor : public detail::Owner<tilecast_tensor_handle, tilecast_tensor_destroy> {
 public:
  explicit Tensor(tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR)
      : Owner(tilecast_tensor_create, recipe) {}

  Tensor& set_slot(tilecast_slot which, const Buffer& buffer) {
    check(tilecast_tensor_set_slot(handle(), which, &buffer));
    return *this;
  }

  Tensor& set_data(const void* data, tilecast_dtype dtype, const std::vector<int64_t>& extents,
                   int64_t row_stride = 0) {
    return set_slot(TILECAST_SLOT_DATA, Buffer(data, dtype, extents, row_stride));
  }

  /** Points a slot at `data`, with the dtype and shape that plan_slot() gives. */
  Tensor& set_planned_slot(tilecast_slot which, const void* data) {
    Buffer buffer = plan_slot(which);
    buffer.data = const_cast<void*>(data);
    return set_slot(which, buffer);
  }

  /** The same for INT4's scales, whose `dtype` may be BF16, FP16 or FP32. */
  Tensor& set_planned_slot(tilecast_slot which, const void* data, tilecast_dtype dtype) {
    return set_slot(which, Buffer(data, dtype, plan_slot(which).extents()));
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
};

/** Owns a config handle. Move-only. */
class Config : public detail::Owner<tilecast_config_handle, tilecast_config_destroy> {
 public:
  Config() : Owner(tilecast_config_create) {}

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

inline void repack(const Tensor& input, const Tensor& output, tilecast_stream stream = nullptr) {
  check(tilecast_repack(input.handle(), output.handle(), stream));
}

inline Buffer repacked_scales(const Tensor& weights) {
  tilecast_buffer needed{};
  check(tilecast_repacked_scales(weights.handle(), &needed));
  return needed;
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
class Program : public detail::Owner<tilecast_program_handle, tilecast_program_destroy> {
 public:
  explicit Program(const std::string& text)
      : Owner(tilecast_program_create, text.data(), text.size()) {}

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
};

/** Owns a plan. Move-only. */
class Plan : public detail::Owner<tilecast_plan_handle, tilecast_plan_destroy> {
 public:
  /** The plan of the operations that `calls()` makes on this thread, on memory in `regions`. */
  template <class Calls>
  Plan(const std::vector<tilecast_region>& regions, Calls calls)
      : Owner(record<Calls>, regions.data(), regions.size(), &calls) {}

  /** `addresses` has the new place of each region. */
  void run(std::initializer_list<const void*> addresses, tilecast_stream stream = nullptr) const {
    check(tilecast_plan_run(handle(), addresses.begin(), addresses.size(), stream));
  }
  /** The same with other scalars for the plan's program or epilogue. */
  void run_with_scalars(std::initializer_list<const void*> addresses,
                        std::initializer_list<double> scalars,
                        tilecast_stream stream = nullptr) const {
    check(tilecast_plan_run_with_scalars(handle(), addresses.begin(), addresses.size(),
                                         scalars.begin(), scalars.size(), stream));
  }

 private:
  template <class Calls>
  static tilecast_status record(const tilecast_region* regions, size_t count, Calls* calls,
                                tilecast_plan* plan) {
    check(tilecast_plan_begin());
    try {
      (*calls)();
    } catch (...) {
      tilecast_plan_end(nullptr, 0, nullptr);
      throw;
    }
    return tilecast_plan_end(regions, count, plan);
  }
};

}  // namespace tilecast

#endif
