// Lets tile programs be written as C++ expressions.
#pragma once

#include <string>

#include "codegen/dialect/tile.h"
#include "codegen/spec/arguments.h"

namespace tilecast::codegen {

using tile::Extents;

class Program;

/// A value of a program. Operators broadcast a smaller operand over a larger one.
struct Tile {
  Program* program = nullptr;
  mlir::Value value;

  [[nodiscard]] Extents shape() const { return tile::shape_of(value); }
};

/// A tile, or a number that stands for a tile full of it.
struct Term {
  Term(Tile value) : tile(value) {}           // NOLINT(google-explicit-constructor)
  Term(float value) : number(value) {}        // NOLINT(google-explicit-constructor)
  Term(std::uint32_t value) : bits(value) {}  // NOLINT(google-explicit-constructor)

  Tile tile;
  std::optional<float> number;
  std::uint32_t bits = 0;
};

/// How a view lies over the domain; see the `view` type.
struct ViewShape {
  Extents per{1, 1};
  bool transposed = false;
  tile::Packing packing = tile::Packing::none;
  Extents pad{1, 1};
  std::int64_t align = 1;
};

class Program {
 public:
  Program(mlir::ModuleOp module, llvm::StringRef name, tile::DomainAttr domain,
          tile::ScheduleAttr schedule);

  /// Each of these adds an argument to the kernel.
  mlir::Value view(Operand operand, mlir::Type element, const ViewShape& shape);
  /// A view of one f32.
  mlir::Value cell(Operand operand) { return view(operand, b.getF32Type(), {.per = {0, 0}}); }
  Tile scalar(Operand operand);

  /// Promises what tile.settled says.
  void settle(mlir::Value view);

  Tile load(mlir::Value view);
  /// Converts to the view's element type if need be.
  void store(Term value, mlir::Value view);
  void raise(Tile value, mlir::Value view);
  void exit_if(mlir::Value view);

  /// `term` as a value of `shape`.
  mlir::Value expand(const Term& term, Extents shape);

  const Extents tile;
  mlir::ImplicitLocOpBuilder b;

 private:
  mlir::Value add_argument(Operand operand, mlir::Type type);

  mlir::func::FuncOp kernel_;
};

/// Does nothing if `x` has that type already.
Tile convert(Tile x, mlir::Type element);
/// Reduces each `block` of elements of `x`; 0 stands for a whole axis.
Tile absmax(Tile x, Extents block);

Tile to_bits(Tile x);
Tile from_bits(Tile x);

// On f32 or, as unsigned numbers, on i32. `max` and `min` ignore NaN.
Tile operator+(Term x, Term y);
Tile operator-(Term x, Term y);
Tile operator*(Term x, Term y);
Tile operator/(Term x, Term y);
Tile max(Term x, Term y);
Tile min(Term x, Term y);
Tile operator<(Term x, Term y);
Tile operator==(Term x, Term y);

Tile operator-(Tile x);
Tile fma(Term x, Term y, Term z);
Tile operator&(Term x, Term y);
Tile operator|(Term x, Term y);
Tile select(Tile condition, Term x, Term y);

}  // namespace tilecast::codegen
