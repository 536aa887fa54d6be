// Many pairs of tensors, in as few launches as their differences allow.
#pragma once

#include <boost/container/small_vector.hpp>
#include <optional>

#include "bindings/nvte/argument.h"
#include "bindings/nvte/native.h"
#include "tilecast/quantize.h"

namespace tilecast::nvte {

class List {
 public:
  using Operation = decltype(tilecast_quantize_list);

  /// `dtype` is the input's. `index` is the member's place in the caller's arrays, if it has one.
  void add(Staged input, tilecast_dtype dtype, Staged output, std::optional<std::size_t> index);

  [[nodiscard]] bool empty() const { return members_.empty(); }

  /// Launches nothing if any member is refused.
  void run(Operation operation, const Options& options, cudaStream_t stream) const;

 private:
  struct Member {
    Staged input;
    Staged output;
    std::uint64_t kind;  ///< Equal for members that may share a kernel.
    std::optional<std::size_t> index;
  };

  /// Throws the native error of the members from `first` to `end`, which counts them from 0.
  [[noreturn]] void refuse_members(std::size_t first, std::size_t end) const;

  template <class T>
  using Vector = boost::container::small_vector<T, 64>;

  Vector<Member> members_;
  Vector<tilecast_tensor> inputs_;
  Vector<tilecast_tensor> outputs_;
};

/// Calls `visit(i)`, and says in a failure which member it was.
template <class Visit>
void visit_member(std::size_t i, const Visit& visit) {
  try {
    visit(i);
  } catch (const std::runtime_error& error) {
    refuse("member {}: {}", i, error.what());
  }
}

template <class Visit>
void for_each_member(std::size_t count, const Visit& visit) {
  for (std::size_t i = 0; i < count; ++i) visit_member(i, visit);
}

/// For a `launch(i)` that makes a native call. Launches nothing if any member is refused.
void launch_each_member(std::size_t count, const auto& launch) {
  all_or_none(count, [&](std::size_t i) { visit_member(i, launch); });
}

}  // namespace tilecast::nvte
