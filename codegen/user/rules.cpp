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

template <class... Parts>
void require(bool condition, mlir::Location location, const Parts&... parts) {
  if (condition) return;
  std::string reason;
  llvm::raw_string_ostream stream(reason);
  (stream << ... << parts);
  reject_at(place_of(location), reason);
}

bool is_word(Type type) { return type.isF32() || type.isSignlessInteger(32); }

void check_view(tile::ViewType type, mlir::Location at) {
  const ViewShape view = view_shape_of(type);
  require(view.align == 1, at, "a view cannot set `align`, which comes from its address");
  require(view.wrap == 0, at, "a view cannot set `wrap` or `shift`");
  require(std::max(view.per.rows, view.per.columns) <= max_tile_elements, at,
          "`per` is over the limit of ", max_tile_elements);
  const bool padded = view.pad != Extents{1, 1};
  const std::int64_t bits = tile::stored_bits(type.getElement());
  require(bits >= 8 || (has_vector_accesses(view) && !padded), at,
          "a view of 4-bit entries needs one for each element of its rows, and no `pad`");
  require(bits < 64 || (view.per == Extents{0, 0} && !padded), at,
          "i64 is only for the state of tile.random: <i64, per = [0, 0]>");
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
         tile::stored_bits(type.getElement()) >= 8;
}

void check_marks(FuncOp kernel, mlir::BlockArgument argument) {
  const mlir::DictionaryAttr marks = kernel.getArgAttrDict(argument.getArgNumber());
  if (!marks || marks.empty()) return;
  require(marks.size() == 1 && marks.getAs<mlir::UnitAttr>(tile::slice_name), kernel.getLoc(),
          "arguments cannot have attributes other than tile.slice");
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
    require(attribute.getName() == tile::domain_name, at, "the function cannot have the attribute ",
            attribute.getName().strref());
  }
  const tile::DomainAttr domain = tile::domain_of(kernel);
  require(domain != nullptr, at,
          "the function needs `attributes {tile.domain = #tile.domain<tile = [ROWS, COLUMNS]>}`");
  const Extents tile = domain.getTile();
  require(domain == tile::DomainAttr::get(kernel.getContext(), tile, 0, {1, 1}, tile::Members::one,
                                          false, false),
          at, "the domain can only set `tile`; the rest comes from the launch");
  require(tile.rows <= max_tile_elements / tile.columns, at, "the tile is over the limit of ",
          max_tile_elements, " elements");
  for (const mlir::BlockArgument argument : kernel.getArguments()) {
    check_marks(kernel, argument);
    if (auto view = llvm::dyn_cast<tile::ViewType>(argument.getType())) {
      check_view(view, argument.getLoc());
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
bool is_allowed(mlir::NamedAttribute attribute) {
  if (auto flags = llvm::dyn_cast<arith::FastMathFlagsAttr>(attribute.getValue())) {
    return flags.getValue() == arith::FastMathFlags::none;
  }
  if (auto flags = llvm::dyn_cast<arith::IntegerOverflowFlagsAttr>(attribute.getValue())) {
    return flags.getValue() == arith::IntegerOverflowFlags::none;
  }
  return llvm::is_contained<llvm::StringRef>({"axis", "block", "combiner", "predicate", "value"},
                                             attribute.getName().strref());
}

void check_operation(mlir::Operation& op, Extents tile) {
  const llvm::StringRef name = op.getName().getStringRef();
  const UserOperation* kind = find_operation(name);
  require(kind != nullptr, op.getLoc(), "'", name, "' is not an operation that programs can use");
  for (const mlir::NamedAttribute attribute : op.getAttrDictionary()) {
    require(is_allowed(attribute) && !op.getDiscardableAttr(attribute.getName()), op.getLoc(), name,
            " cannot have the attribute ", attribute.getName().strref());
  }
  for (const Type type : op.getResultTypes()) check_result(type, tile, op.getLoc());
  if (name.starts_with("arith.") || name.starts_with("math.")) check_arithmetic(op, *kind);
}

/// Threads share the entries of a view, and nothing orders one's reads and another's writes.
void check_view_uses(Value view) {
  const bool is_state = llvm::cast<tile::ViewType>(view.getType()).getElement().isInteger(64);
  for (mlir::Operation* user : view.getUsers()) {
    require(is_state == llvm::isa<tile::RandomOp>(user), user->getLoc(),
            "the state of tile.random, and nothing else, is a view of <i64, per = [0, 0]>");
    require(!llvm::isa<tile::StoreOp, tile::RaiseOp>(user) || view.hasOneUse(), user->getLoc(),
            "a view that is written can be used only once");
  }
}

/// A launch checks the tensor's rows against the count, so it must know that.
void check_gather(FuncOp kernel, tile::GatherOp gather) {
  const auto view = llvm::cast<mlir::BlockArgument>(gather.getView());
  require(is_plain_view(view) && !kernel.getArgAttr(view.getArgNumber(), tile::slice_name),
          gather.getLoc(),
          "tile.gather needs a view with no fields, of at least 8 bits, that is no slice");
  require(view.hasOneUse(), gather.getLoc(), "a view that is gathered can be used only once");
  require(llvm::isa<mlir::BlockArgument>(gather.getCount()), gather.getLoc(),
          "the count of tile.gather must be an argument of the function");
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
    if (auto gather = llvm::dyn_cast<tile::GatherOp>(op)) check_gather(kernel, gather);
    int depth = 1;
    for (const Value operand : op.getOperands()) {
      depth = std::max(depth, depths.lookup(operand.getDefiningOp()) + 1);
    }
    depths[&op] = depth;
    require(depth <= max_depth, op.getLoc(),
            "this chain of dependent operations is over the limit of ", max_depth);
    require(!writes || !llvm::isa<tile::ExitIfOp>(op), op.getLoc(),
            "tile.exit_if must come before all writes");
    writes = writes || llvm::isa<tile::StoreOp, tile::RaiseOp>(op);
  }
  require(writes, kernel.getLoc(), "the program has no tile.store or tile.raise");
  for (const int axis : {tile::row_axis, tile::column_axis}) check_nesting(kernel, axis);
}

}  // namespace tilecast::codegen
