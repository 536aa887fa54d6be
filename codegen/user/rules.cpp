// What a user's program may contain. The passes rely on these rules to stay inside their buffers.
#include <mlir/IR/TypeUtilities.h>

#include <map>

#include "codegen/dialect/marks.h"
#include "codegen/spec/arguments.h"
#include "codegen/user/kernel.h"
#include "codegen/user/operations.h"

namespace tilecast::codegen {
namespace {

namespace arith = mlir::arith;
using mlir::Type;
using mlir::Value;
using mlir::func::FuncOp;
using tile::Extents;

constexpr std::size_t max_operations = 1000;
constexpr int max_depth = 200;
constexpr std::int64_t max_tile_elements = max_narrow_extent;

bool is_word(Type type) { return type.isF32() || type.isSignlessInteger(32); }

void check_view(tile::ViewType type, mlir::Location at) {
  const ViewShape view = view_shape_of(type);
  require(view.align == 1, at, "a view cannot set `align`, which comes from its address");
  require(view.shift == 0, at, "a view cannot set `shift`");
  require(view.wrap == 0 || (!view.transposed && view.packing == Packing::none), at,
          "a view that wraps cannot be transposed or packed");
  require(std::max(view.per.rows, view.per.columns) <= max_tile_elements, at,
          "`per` is over the limit of ", max_tile_elements);
  const bool padded = view.pad != Extents{1, 1};
  const std::int64_t bits = tile::stored_bits(type.getElement());
  require(bits >= 8 || (has_vector_accesses(view) && !padded), at,
          "a view of 4-bit entries needs one for each element of its rows, and no `pad`");
  require(bits < 64 || (!padded && !view.transposed), at,
          "a view of i64 cannot be padded or transposed");
  if (!is_swizzled(view.packing)) return;
  Extents unit{view.packing == Packing::swizzled_128x4 ? 128 : 8, 4};
  if (view.transposed) std::swap(unit.rows, unit.columns);
  require(view.pad.rows % unit.rows == 0 && view.pad.columns % unit.columns == 0, at,
          "this packing needs `pad` = [", unit.rows, ", ", unit.columns, "], or multiples of that");
}

/// Whether `value` is a view that has whole bytes for each element, in the order of the domain.
bool is_plain_view(Value value) {
  auto type = llvm::dyn_cast<tile::ViewType>(value.getType());
  return type && has_each_element(view_shape_of(type)) && !type.getTransposed() &&
         type.getWrap() == 0 && tile::stored_bits(type.getElement()) >= 8;
}

void check_marks(FuncOp kernel, mlir::BlockArgument argument) {
  const mlir::DictionaryAttr marks = kernel.getArgAttrDict(argument.getArgNumber());
  if (!marks || marks.empty()) return;
  auto first = marks.getAs<mlir::IntegerAttr>(tile::first_column_name);
  const bool supplied = tile::supplied_for(argument) != Supplied::nothing;
  require(marks.size() == 1 && (first || supplied || marks.getAs<mlir::UnitAttr>(tile::slice_name)),
          kernel.getLoc(),
          "an argument's one attribute can be tile.slice or tile.first_column, or in a GEMM "
          "tile.accumulator or tile.result");
  if (supplied) {
    return require(is_plain_view(argument) &&
                       llvm::cast<tile::ViewType>(argument.getType()).getElement().isF32(),
                   argument.getLoc(), "an accumulator or a result must be a !tile.view<f32>");
  }
  if (first) {
    auto view = llvm::dyn_cast<tile::ViewType>(argument.getType());
    require(view && view.getPacking() == tile::Packing::none && view.getPer() != Extents{0, 0},
            argument.getLoc(), "tile.first_column needs a view that is not packed, nor one entry");
    require(first.getType().isSignlessInteger(64) && first.getInt() >= 0 &&
                first.getInt() < max_elements &&
                first.getInt() * tile::stored_bits(view.getElement()) % 8 == 0,
            argument.getLoc(),
            "tile.first_column must be a column, from 0, at which a byte starts");
    return;
  }
  require(is_plain_view(argument), argument.getLoc(),
          "a slice must be a view with no fields, and of at least 8 bits");
  require(kernel.getNumArguments() < max_operands, kernel.getLoc(),
          "a function with a slice has at most ", max_operands - 1, " arguments");
}

void check_signature(FuncOp kernel) {
  const mlir::Location at = kernel.getLoc();
  require(!kernel.isExternal(), at, "the function needs a body");
  require(kernel.getNumResults() == 0, at, "the function cannot return values; store them");
  require(kernel.getNumArguments() <= max_operands, at, "the function has ",
          kernel.getNumArguments(), " arguments, over the limit of ", max_operands);
  for (const mlir::NamedAttribute attribute : kernel->getDiscardableAttrs()) {
    require(attribute.getName() == tile::domain_name || attribute.getName() == tile::free_name, at,
            "the function cannot have the attribute ", attribute.getName().strref());
  }
  const tile::DomainAttr domain = tile::domain_of(kernel);
  require(domain != nullptr, at,
          "the function needs `attributes {tile.domain = #tile.domain<tile = [ROWS, COLUMNS]>}`");
  const Extents tile = domain.getTile();
  require(domain == tile::DomainAttr::get(kernel.getContext(), tile, domain.getWidth(), {1, 1},
                                          tile::Members::one, false, false),
          at, "the domain can only set `tile` and `width`; the rest comes from the launch");
  require(tile.rows <= max_tile_elements / tile.columns, at, "the tile is over the limit of ",
          max_tile_elements, " elements");
  require(domain.getWidth() >= 0 && domain.getWidth() <= max_elements, at,
          "the width must be from 1 to ", max_elements);
  const bool is_free = kernel->hasAttr(tile::free_name);
  const auto is_nominal = [&](Extents block) {
    return !is_free || (block.rows < tile.rows && block.columns < tile.columns);
  };
  require(is_nominal({1, 1}), at, "a free tile needs at least 2 rows and 2 columns");
  for (const mlir::BlockArgument argument : kernel.getArguments()) {
    check_marks(kernel, argument);
    if (auto view = llvm::dyn_cast<tile::ViewType>(argument.getType())) {
      check_view(view, argument.getLoc());
      require(is_nominal(view.getPer()), argument.getLoc(),
              "a free tile must be longer than `per`");
    } else {
      require(is_word(argument.getType()), argument.getLoc(),
              "an argument must be a view, f32 or i32, not ", argument.getType());
    }
  }
}

void check_result(Type type, Extents tile, mlir::Location at) {
  Type element = type;
  if (auto tensor = llvm::dyn_cast<mlir::RankedTensorType>(type)) {
    require(tensor.getRank() == 2 && !tensor.getEncoding(), at,
            "a tensor must have two extents and no encoding");
    for (const int axis : {tile::row_axis, tile::column_axis}) {
      require(tensor.getDimSize(axis) > 0 && tile[axis] % tensor.getDimSize(axis) == 0, at,
              "the shape of ", type, " does not divide the tile, ", tile.rows, 'x', tile.columns);
    }
    element = tensor.getElementType();
  }
  require(is_word(element) || element.isSignlessInteger(1) ||
              !tile::narrow_format_name(element).empty(),
          at, "a value cannot have the type ", type);
}

void check_arithmetic(mlir::Operation& op, const UserOperation& kind) {
  const auto check = [&](Type type, bool may_be_i1) {
    const Type element = mlir::getElementTypeOrSelf(type);
    require(is_word(element) || (may_be_i1 && element.isSignlessInteger(1)), op.getLoc(), kind.name,
            " cannot work on ", element, "; arithmetic is on f32 and i32, and logic on i1");
  };
  for (const Type type : op.getOperandTypes()) check(type, kind.takes_i1);
  check(op.getResult(0).getType(), kind.takes_i1 || llvm::isa<arith::CmpIOp, arith::CmpFOp>(op));
  if (auto constant = llvm::dyn_cast<arith::ConstantOp>(op)) {
    require(llvm::isa_and_present<mlir::IntegerAttr, mlir::FloatAttr, mlir::SplatElementsAttr>(
                constant.getValueAttr()),
            op.getLoc(), "a constant must have one value for all its elements");
  }
}

/// Flags would let the passes change results, or leave them undefined.
bool is_allowed(llvm::StringRef operation, mlir::NamedAttribute attribute) {
  if (auto flags = llvm::dyn_cast<arith::FastMathFlagsAttr>(attribute.getValue())) {
    const bool may_be_rough = operation == "math.exp2" || operation == "arith.divf";
    return flags.getValue() == arith::FastMathFlags::none ||
           (may_be_rough && flags.getValue() == arith::FastMathFlags::afn);
  }
  if (auto flags = llvm::dyn_cast<arith::IntegerOverflowFlagsAttr>(attribute.getValue())) {
    return flags.getValue() == arith::IntegerOverflowFlags::none;
  }
  return llvm::is_contained<llvm::StringRef>(
      {"activation", "alpha", "axis", "block", "columnwise", "combiner", "distance", "limit",
       "of_up", "predicate", "recipe", "rule", "table", "value"},
      attribute.getName().strref());
}

void check_operation(mlir::Operation& op, Extents tile) {
  const llvm::StringRef name = op.getName().getStringRef();
  const UserOperation* kind = find_operation(name);
  require(kind != nullptr, op.getLoc(), "'", name, "' is not an operation that programs can use");
  for (const mlir::NamedAttribute attribute : op.getAttrDictionary()) {
    require(is_allowed(name, attribute) && !op.getDiscardableAttr(attribute.getName()), op.getLoc(),
            name, " cannot have the attribute ", attribute.getName().strref());
  }
  for (const Type type : op.getResultTypes()) check_result(type, tile, op.getLoc());
  if (name.starts_with("arith.") || name.starts_with("math.")) check_arithmetic(op, *kind);
}

/// The rows that `op` reads or writes, if they are not the domain's own.
Value indexed_rows(mlir::Operation* op) {
  if (auto gather = llvm::dyn_cast<tile::GatherOp>(op)) return gather.getRows();
  auto scatter = llvm::dyn_cast<tile::ScatterOp>(op);
  return scatter ? scatter.getRows() : Value();
}

/// Nothing orders one thread's reads and another's writes, so a view is updated in place only where
/// each entry has one thread.
void check_view_uses(Value view) {
  const auto type = llvm::cast<tile::ViewType>(view.getType());
  const bool is_state = type.getElement().isInteger(64) && type.getPer() == Extents{0, 0};
  const auto users = llvm::to_vector(view.getUsers());
  const auto* const write = llvm::find_if(users, tile::writes_view);
  for (mlir::Operation* user : users) {
    const mlir::Location at = user->getLoc();
    require(is_state == llvm::isa<tile::RandomOp>(user), at,
            "the state of tile.random, and nothing else, is a view of <i64, per = [0, 0]>");
    const bool indexed = indexed_rows(user) != nullptr;
    require(indexed == (indexed_rows(users.front()) != nullptr), at,
            "a view that is gathered or scattered to cannot be used in another way");
    if (write == users.end()) continue;
    require(type.getWrap() == 0, at, "a view that wraps cannot be written");
    if (user == *write) continue;
    require(!tile::writes_view(user) && user->isBeforeInBlock(*write), at,
            "a view is written only once, after all that reads it");
    require(type.getPer() == Extents{1, 1} && !type.getTransposed(), at,
            "a view that is both read and written needs an entry for each element, untransposed");
    require(indexed_rows(user) == indexed_rows(*write), at,
            "a view that is gathered and scattered to needs the same rows for both");
  }
}

/// A launch checks the tensor's rows against the count, so it must know that.
void check_indexed(FuncOp kernel, auto op) {
  const auto view = llvm::cast<mlir::BlockArgument>(op.getView());
  const tile::ViewType type = op.getView().getType();
  const llvm::StringRef name = op.getOperationName();
  require(!type.getTransposed() && type.getPacking() == tile::Packing::none &&
              type.getPad() == Extents{1, 1} &&
              !kernel.getArgAttr(view.getArgNumber(), tile::slice_name),
          op.getLoc(), name, " needs a view that is not transposed, packed, padded or a slice");
  const bool same_count = llvm::all_of(view.getUsers(), [&](mlir::Operation* user) {
    return llvm::is_contained(user->getOperands(), op.getCount());
  });
  require(llvm::isa<mlir::BlockArgument>(op.getCount()) && same_count, op.getLoc(), "the count of ",
          name, " must be an argument of the function, and one for each view");
}

void check_pick(FuncOp kernel, tile::PickOp pick) {
  const auto view = llvm::cast<mlir::BlockArgument>(pick.getView());
  require(is_plain_view(view) && !kernel.getArgAttr(view.getArgNumber(), tile::slice_name),
          pick.getLoc(), "tile.pick needs a view with no fields, that is no slice");
  // Otherwise another tile may have overwritten the element.
  const bool has_whole_rows = llvm::any_of(kernel.getOps<tile::ReduceOp>(), [](tile::ReduceOp it) {
    return tile::shape_of(it).columns == 1 && it.getBlock()[1] > 1;
  });
  require(has_whole_rows || llvm::none_of(view.getUsers(), tile::writes_view), pick.getLoc(),
          "to pick from a view that it writes, a program must reduce whole rows");
}

void check_may_exit(FuncOp kernel, mlir::Location at) {
  for (mlir::Operation& op : kernel.front()) {
    require(!tile::writes_view(&op) || llvm::isa<tile::ScatterOp>(op), at,
            "a program with tile.exit_unless writes only by tile.scatter");
  }
}

/// One layout must serve all the blocks along an axis.
void check_nesting(FuncOp kernel, int axis) {
  std::map<std::int64_t, unsigned> lines;
  for (mlir::Operation& op : kernel.front()) {
    const std::int64_t length = tile::block_of(op)[axis];
    for (const auto& [other, line] : lines) {
      require(other % length == 0 || length % other == 0, op.getLoc(), "blocks of ", length,
              " here, and of ", other, " on line ", line, ", do not nest");
    }
    lines.try_emplace(length, place_of(op.getLoc()).line);
  }
}

}  // namespace

FuncOp check_contents(mlir::ModuleOp module) {
  mlir::Block& top = *module.getBody();
  require(!top.empty(), module.getLoc(), "the program has no func.func");
  for (mlir::Operation& op : top) {
    require(llvm::isa<FuncOp>(op) && &op == &top.front(), op.getLoc(),
            "a program is one func.func, with nothing but aliases around it");
  }
  auto kernel = llvm::cast<FuncOp>(top.front());
  check_signature(kernel);
  for (std::size_t count = 0; mlir::Operation& op : kernel.front()) {
    require(++count <= max_operations, op.getLoc(), "the program is over the limit of ",
            max_operations, " operations");
    check_operation(op, tile::domain_of(kernel).getTile());
  }
  return kernel;
}

void check_uses(FuncOp kernel) {
  for (const Value argument : kernel.getArguments()) {
    if (llvm::isa<tile::ViewType>(argument.getType())) check_view_uses(argument);
  }
  llvm::DenseMap<mlir::Operation*, int> depths;
  bool writes = false;
  for (mlir::Operation& op : kernel.front()) {
    if (auto it = llvm::dyn_cast<tile::GatherOp>(op)) check_indexed(kernel, it);
    if (auto it = llvm::dyn_cast<tile::ScatterOp>(op)) check_indexed(kernel, it);
    if (auto it = llvm::dyn_cast<tile::PickOp>(op)) check_pick(kernel, it);
    if (llvm::isa<tile::ExitUnlessOp>(op)) check_may_exit(kernel, op.getLoc());
    const bool has_fixed_block = llvm::isa<tile::HadamardOp, tile::SwapOp>(op);
    const Extents tile = tile::domain_of(kernel).getTile();
    require(!has_fixed_block || !kernel->hasAttr(tile::free_name) ||
                (tile::block_of(op).rows < tile.rows && tile::block_of(op).columns < tile.columns),
            op.getLoc(), "a free tile must be longer than the blocks of ",
            op.getName().getStringRef());
    int depth = 1;
    for (const Value operand : op.getOperands()) {
      depth = std::max(depth, depths.lookup(operand.getDefiningOp()) + 1);
    }
    depths[&op] = depth;
    require(depth <= max_depth, op.getLoc(),
            "this chain of dependent operations is over the limit of ", max_depth);
    require(!writes || !llvm::isa<tile::ExitIfOp, tile::ExitUnlessOp>(op), op.getLoc(),
            op.getName().getStringRef(), " must come before all writes");
    writes = writes || tile::writes_view(&op) || llvm::isa<tile::AssertOp>(op);
  }
  require(writes, kernel.getLoc(),
          "the program has no tile.store or tile.raise, nor any other write");
  for (const int axis : {tile::row_axis, tile::column_axis}) check_nesting(kernel, axis);
}

}  // namespace tilecast::codegen
