// The native handles that stand in for a tensor of the ABI during a call.
//
// They are kept between calls and only the differences are set, which also saves asking the driver
// again where each pointer lies.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <memory>

#include "bindings/preparing.h"
#include "tilecast/config.h"
#include "tilecast/device.h"

namespace tilecast::nvte {

struct Extents {
  std::int64_t rows = 0;
  std::int64_t width = 0;

  [[nodiscard]] std::int64_t elements() const { return rows * width; }
  [[nodiscard]] Extents transposed() const { return {width, rows}; }
  bool operator==(const Extents&) const = default;
};

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// What a native slot points at. The default is an empty slot.
struct Matrix {
  void* data = nullptr;
  tilecast_dtype dtype = TILECAST_DTYPE_FP32;
  Extents size{-1, 0};
  std::int64_t stride = 0;  ///< 0 for dense rows.

  [[nodiscard]] bool present() const { return size.rows >= 0; }
  /// A matrix of `part` that starts `offset` elements on, with the same stride.
  [[nodiscard]] Matrix at(std::int64_t offset, Extents part) const;
  bool operator==(const Matrix&) const = default;
};

/// A native tensor with more than data. Its slots are those of the ABI, in the same order.
struct Description {
  tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR;
  tilecast_scale_layout layout = TILECAST_SCALES_ROW_MAJOR;
  bool transposed = true;
  std::array<Matrix, TILECAST_SLOT_COLUMNWISE_AMAX + 1> slots;

  Matrix& operator[](tilecast_slot slot) { return slots[slot]; }
  const Matrix& operator[](tilecast_slot slot) const { return slots[slot]; }

  static Description of(const Matrix& data) { return {.slots = {data}}; }
};

/// What makes native tensors grouped. By default they are plain.
struct Members {
  std::int64_t count = 0;
  Matrix first_dims = {};
  Matrix last_dims = {};
  Matrix offsets = {};
  std::int64_t alignment = 1;

  [[nodiscard]] bool vary() const { return first_dims.present() || last_dims.present(); }
};

/// The options of a native config that are not at their defaults.
class Options {
 public:
  void set_int(tilecast_config_option option, std::int64_t value) {
    if (value != 0) entries_.push_back({option, Type::integer, static_cast<std::uint64_t>(value)});
  }
  void set_float(tilecast_config_option option, float value) {
    entries_.push_back({option, Type::real, std::bit_cast<std::uint32_t>(value)});
  }
  void set_tensor(tilecast_config_option option, tilecast_tensor value) {
    if (value != nullptr)
      entries_.push_back({option, Type::tensor, std::bit_cast<std::uint64_t>(value)});
  }
  /// Turns the Hadamard transform on, with the signs of `matrix`.
  void set_transform(tilecast_tensor matrix) {
    set_int(TILECAST_CONFIG_HADAMARD, 1);
    set_tensor(TILECAST_CONFIG_HADAMARD_MATRIX, matrix);
  }

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  void apply_to(tilecast_config config) const;
  bool operator==(const Options&) const = default;

 private:
  enum class Type : std::int32_t { integer, real, tensor };
  struct Entry {
    tilecast_config_option option;
    Type type;
    std::uint64_t bits;

    bool operator==(const Entry&) const = default;
  };

  boost::container::static_vector<Entry, 16> entries_;
};

/// What a tensor is to a call. Each role has its own handles, so that calls which take turns do not
/// undo each other's settings.
enum class Role : std::uint8_t {
  // These have only a data slot.
  data,       ///< Its data, in another shape or dtype than is declared.
  statistic,  ///< Its amax or scales, to a tile program.
  source,     ///< The rows of another tensor that are quantized into it.
  // These have a description.
  quantized,
  planned,  ///< The output of a workspace query.
  dequantized,
  member,  ///< An output of a call with splits.
  amax,
  amaxes,  ///< Before and after a Hadamard transform.
  scale,
  swizzle,
};

/// All that a description was worked out from. While it stays the same, so does the description.
struct Origin {
  std::uint64_t version = 0;  ///< Of the tensor, which has none that is 0.
  std::array<std::int64_t, 7> facts{};

  /// Inlined, unlike the array's own comparison.
  bool operator==(const Origin& other) const {
    std::uint64_t difference = version ^ other.version;
    for (std::size_t i = 0; i < facts.size(); ++i) difference |= facts[i] ^ other.facts[i];
    return difference == 0;
  }
};

/// A native tensor and config, with what they hold.
class Native {
 public:
  Native();
  /// For one call, and not for a shelf.
  Native(const Description& description, const Members& members);
  Native(const Native&) = delete;
  Native& operator=(const Native&) = delete;
  ~Native();

  void set_data(const Matrix& data) { set_slot(TILECAST_SLOT_DATA, data); }
  void describe(const Description& description, const Origin& origin);
  void empty_slots();
  tilecast_config configure(const Options& options);

  [[nodiscard]] tilecast_tensor handle() const { return tensor_; }
  [[nodiscard]] const Origin& origin() const { return origin_; }
  [[nodiscard]] const Description& described() const { return described_; }
  /// Equal for descriptions that may share a kernel.
  [[nodiscard]] std::uint64_t kind() const { return kind_; }

 private:
  void set_slot(std::size_t slot, const Matrix& matrix);

  tilecast_tensor tensor_ = nullptr;
  tilecast_config config_ = nullptr;
  Origin origin_;
  Description described_;
  std::uint64_t kind_ = 0;
  Options options_;
};

/// A tensor's native handles while no call has them.
class Shelf {
 public:
  /// Follows the rowwise data as it is declared. No call changes this one, so all can share it.
  void declare(const Matrix& data);
  [[nodiscard]] tilecast_tensor declared() const { return declared_->handle(); }

  /// Empties their slots: the next tensor may have the same addresses on another device.
  void reset();

 private:
  friend class Staged;
  std::unique_ptr<Native> declared_;
  std::array<std::atomic<Native*>, static_cast<std::size_t>(Role::swizzle) + 1> natives_{};
};

/// Has a native tensor for the length of a call. If another thread or argument has taken the one on
/// the shelf it makes its own, so nothing waits.
class Staged {
 public:
  /// Stands for a tensor that was not given, or for one that is shared and has only its handle.
  explicit Staged(tilecast_tensor shared = nullptr) : handle_(shared) {}
  Staged(Shelf& shelf, Role role) {
    std::atomic<Native*>& place = shelf.natives_[static_cast<std::size_t>(role)];
    Native* kept = place.exchange(nullptr);
    native_ = {kept != nullptr ? kept : new Native, PutBack{&place}};
    handle_ = native_->handle();
  }

  Native* operator->() const { return native_.get(); }
  [[nodiscard]] tilecast_tensor handle() const { return handle_; }

  /// A native config with these options, which lasts as long as this does.
  [[nodiscard]] tilecast_config config(const Options& options) const {
    return options.empty() ? nullptr : native_->configure(options);
  }

 private:
  struct PutBack {
    std::atomic<Native*>* place;
    void operator()(Native* native) const { delete place->exchange(native); }
  };

  std::unique_ptr<Native, PutBack> native_{nullptr, PutBack{nullptr}};
  tilecast_tensor handle_ = nullptr;
};

/// The device that holds `memory`. If none does it is the current one, which will refuse it.
tilecast_device device_holding(void* memory);

/// An FP32 number that nobody reads, on the device that holds `neighbour`.
void* discarded_number_beside(void* neighbour);

/// Calls `step(i)` for each i below `count`, unless any would be refused. A step must itself refuse
/// before it launches, so the first needs no rehearsal.
template <class Step>
void all_or_none(std::size_t count, Step step) {
  if (count > 1) {
    const Preparing preparing;
    for (std::size_t i = 1; i < count; ++i) step(i);
  }
  for (std::size_t i = 0; i < count; ++i) step(i);
}

}  // namespace tilecast::nvte
