#pragma once

#include <boost/core/noncopyable.hpp>
#include <utility>

namespace tilecast::runtime {

/// Calls `action` when the scope ends, however it does.
template <class Action>
class Finally : boost::noncopyable {
 public:
  explicit Finally(Action action) : action_(std::move(action)) {}
  ~Finally() { action_(); }

 private:
  Action action_;
};

}  // namespace tilecast::runtime
