// Many pairs of tensors, in as few launches as their differences allow.
#pragma once

#include <boost/container/small_vector.hpp>

#include "bindings/nvte/argument.h"
#include "tilecast/quantize.h"

namespace tilecast::nvte {

class List {
 public:
  using Operation = decltype(tilecast_quantize_list);

  /// `dtype` is the input's.
  void add(Staged input, tilecast_dtype dtype, Staged output);

  void run(Operation operation, const Options& options, cudaStream_t stream) const;

 private:
  struct Member {
    Staged input;
    Staged output;
    std::uint64_t kind;  ///< Equal for members that may share a kernel.
  };

  template <class T>
  using Vector = boost::container::small_vector<T, 64>;

  Vector<Member> members_;
  Vector<tilecast_tensor> inputs_;
  Vector<tilecast_tensor> outputs_;
};

/// Calls `visit(i)` for each i below `count`, and says in a failure which it was.
template <class Visit>
void for_each_member(std::size_t count, Visit visit) {
  for (std::size_t i = 0; i < count; ++i) {
    try {
      visit(i);
    } catch (const std::runtime_error& error) {
      refuse("member {}: {}", i, error.what());
    }
  }
}

}  // namespace tilecast::nvte
