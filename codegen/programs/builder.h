// Lets tile programs be written as C++ expressions.
#pragma once

#include <map>

#include "codegen/dialect/tile.h"
#include "codegen/spec/arguments.h"
#include "codegen/spec/views.h"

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

class Program {
 public:
  Program(mlir::ModuleOp module, llvm::StringRef name, tile::DomainAttr domain,
          tile::ScheduleAttr schedule);
  /// Adds to a kernel that exists, wherever `b` is pointed.
  explicit Program(mlir::func::FuncOp kernel)
      : tile(tile::domain_of(kernel).getTile()), b(kernel.getLoc(), kernel), kernel_(kernel) {}

  /// Makes scalar() and cell_value() give `value` for this operand, which is then no argument.
  void give(Operand operand, Tile value) { cell_values_[operand] = value; }

  /// The first use of an operand adds it to the kernel's arguments.
  mlir::Value view(Operand operand, Format format, const ViewShape& shape);
  mlir::Value argument(Operand operand, mlir::Type type);
  /// A main loop passes its own values to an epilogue by name, so they have no operand.
  mlir::Value view(const std::string& name, Format format, const ViewShape& shape);
  mlir::Value integer(const std::string& name) { return argument(name, b.getI32Type()); }
  /// A view of one f32.
  mlir::Value cell(Operand operand) { return view(operand, Format::fp32, {.per = cell_block}); }
  mlir::Value integer(Operand operand) { return argument(operand, b.getI32Type()); }
  mlir::Value real(Operand operand) { return argument(operand, b.getF32Type()); }
  Tile scalar(Operand operand) {
    return cell_values_.contains(operand) ? cell_values_.at(operand) : splat(real(operand));
  }
  Tile constant(float value) { return {this, expand(value, {1, 1})}; }

  /// Gives an argument, or the kernel, one of the attributes in tile.h.
  mlir::Value mark(mlir::Value argument, llvm::StringRef name, mlir::Attribute value = {});
  void mark_kernel(llvm::StringRef attribute) { kernel_->setAttr(attribute, b.getUnitAttr()); }

  Tile load(mlir::Value view);
  Tile load_f32(mlir::Value view);
  Tile load_column(mlir::Value view, std::int64_t column);
  /// Rows from `count` on are zeros.
  Tile gather(mlir::Value view, Tile rows, mlir::Value count);
  /// An f32 or i32 as a tile.
  Tile splat(mlir::Value number);
  /// Loads a cell once, however often it is asked for.
  Tile cell_value(Operand operand);
  /// Converts to the view's element type if need be.
  void store(Term value, mlir::Value view);
  void raise(Tile value, Operand operand);
  void exit_if(Operand operand);

  Tile column_index();
  Tile random(Direction direction, bool seeded);

  /// Drops what was computed and not used.
  void finish();
  [[nodiscard]] mlir::func::FuncOp kernel() const { return kernel_; }

  [[nodiscard]] mlir::Type type_of(Format format);
  mlir::Type view_type(Format format, const ViewShape& shape);

  /// `term` as a value of `shape`.
  mlir::Value expand(const Term& term, Extents shape);

  const Extents tile;
  /// {1, 0} where each row of the domain stands for a member.
  Extents cell_block{0, 0};
  mlir::ImplicitLocOpBuilder b;

 private:
  mlir::Value argument(const std::string& name, mlir::Type type);

  mlir::func::FuncOp kernel_;
  /// An operand may be seen through several views.
  std::map<std::string, llvm::DenseMap<mlir::Type, mlir::Value>> arguments_;
  std::map<std::size_t, Tile> cell_values_;
  std::map<Format, mlir::Type> types_;
};

/// Does nothing if `x` has that type already.
Tile convert(Tile x, Format format);
/// To `format` and back to f32.
Tile round_to(Tile x, Format format);
/// Reduces each `block` of elements of `x`; 0 stands for a whole axis.
Tile reduce(tile::Combiner combiner, Tile x, Extents block);
Tile absmax(Tile x, Extents block);
Tile absmax_or_nan(Tile x, Extents block);
Tile sum(Tile x, Extents block);
Tile hadamard(Tile x);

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
Tile operator<=(Term x, Term y);
Tile operator==(Term x, Term y);

Tile max_or_nan(Term x, Term y);
Tile min_or_nan(Term x, Term y);
/// To ±`limit`, which NaN becomes too.
Tile clamp_magnitude(Tile x, float limit);

Tile operator-(Tile x);
Tile abs(Tile x);
Tile floor(Tile x);
Tile exp(Tile x);
Tile tanh(Tile x);
Tile erf(Tile x);
Tile rsqrt(Tile x);
/// Within 1 ulp, and 0 where it would be subnormal.
Tile rough_reciprocal(Tile x);
/// Within 2 ulp, likewise.
Tile rough_exp2(Tile x);
Tile fma(Term x, Term y, Term z);
Tile operator&(Term x, Term y);
Tile operator|(Term x, Term y);
Tile select(Tile condition, Term x, Term y);

}  // namespace tilecast::codegen
