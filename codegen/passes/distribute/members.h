// A kernel's parameters, and how a block finds its matrix among those of a launch.
#pragma once

#include <deque>

#include "codegen/passes/distribute/memory.h"

namespace tilecast::tile {

class Launch {
 public:
  using Body = llvm::function_ref<void(const Matrix&)>;

  Launch(ThreadBuilder& b, mlir::func::FuncOp kernel);

  Value add_parameter(const llvm::Twine& name, mlir::Type type, std::size_t argument,
                      bool settled = false);

  /// While the body of for_each_matrix() runs, the result is the view of that matrix.
  BoundView& add_view(const std::string& name, ViewType type, std::size_t operand, bool settled,
                      bool shared);

  [[nodiscard]] Point shape() const { return shape_; }

  /// Builds `body` once, for the matrix or matrices that the running block works on.
  void for_each_matrix(Body body);

 private:
  struct View {
    BoundView bound;
    std::size_t operand;
    bool shared;
  };

  void find_in_list(Value block, Body body);

  ThreadBuilder& b_;
  mlir::func::FuncOp kernel_;
  Point shape_;
  std::deque<View> views_;
};

/// The blocks that a matrix of `shape` needs.
Value blocks_for(ThreadBuilder& b, mlir::func::FuncOp kernel, Point shape);

/// What a block knows of a grouped tensor before it has found its member.
struct Group {
  Point bound;  ///< The members' size along an axis, or a bound on it if that varies.
  Value members;
  std::array<Value, 2> dims;  ///< The address of the sizes along each axis that varies.
  Value offsets;
  /// Their `pitch` is the buffer's size in bytes, until the member is found.
  llvm::SmallVector<BoundView*> views;
};

/// Runs `body` on the member that has block `block` of the launch's `blocks`, and on any further
/// ones that fall to it if there are too few blocks.
void find_in_group(ThreadBuilder& b, mlir::func::FuncOp kernel, const Group& group, Value block,
                   Value blocks, Launch::Body body);

}  // namespace tilecast::tile
