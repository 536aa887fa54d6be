// The dialect's registration, and the text form and rules of its types and attributes.
#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/DialectImplementation.h>

#include "codegen/dialect/tile.h"

namespace tilecast::tile {
namespace {

using mlir::failure;
using mlir::FailureOr;
using mlir::LogicalResult;
using mlir::success;
using ErrorEmitter = llvm::function_ref<mlir::InFlightDiagnostic()>;

/// Bounds every extent, so that no index arithmetic of the passes overflows.
constexpr std::int64_t max_extent = std::int64_t{1} << 40;

FailureOr<Extents> parse_extents(mlir::AsmParser& parser) {
  Extents extents;
  if (parser.parseLSquare() || parser.parseInteger(extents.rows) || parser.parseComma() ||
      parser.parseInteger(extents.columns) || parser.parseRSquare()) {
    return failure();
  }
  return extents;
}

void print_extents(mlir::AsmPrinter& printer, Extents extents) {
  printer << '[' << extents.rows << ", " << extents.columns << ']';
}

FailureOr<bool> parse_flag(mlir::AsmParser& parser) {
  if (succeeded(parser.parseOptionalKeyword("true"))) return true;
  if (parser.parseKeyword("false", " or 'true'")) return failure();
  return false;
}

mlir::ParseResult parse_digits(mlir::AsmParser& parser, llvm::StringRef name, Digits& digits) {
  if (parser.parseKeyword(name) || parser.parseEqual()) return failure();
  return parser.parseCommaSeparatedList(
      mlir::AsmParser::Delimiter::Square, [&]() -> mlir::ParseResult {
        const llvm::SMLoc place = parser.getCurrentLocation();
        llvm::StringRef word;
        if (parser.parseKeyword(&word)) return failure();
        Digit& digit = digits.emplace_back();
        if (word != "_") {
          digit.axis = word.front() == 'r' ? row_axis : column_axis;
          if (!(word.consume_front("r") || word.consume_front("c")) ||
              word.getAsInteger(10, digit.stride) || digit.stride < 1) {
            return parser.emitError(place, "expected a digit such as r4, c8 or _");
          }
        }
        if (failed(parser.parseOptionalStar())) return success();
        return parser.parseInteger(digit.radix);
      });
}

void print_digits(mlir::AsmPrinter& printer, llvm::StringRef name, const Digits& digits) {
  printer << name << " = [";
  llvm::interleaveComma(digits, printer, [&](const Digit& digit) {
    if (digit.stride == 0) {
      printer << '_';
    } else {
      printer << (digit.axis == row_axis ? 'r' : 'c') << digit.stride;
    }
    if (digit.radix != 2) printer << '*' << digit.radix;
  });
  printer << ']';
}

bool within(Extents extents, std::int64_t least, std::int64_t most) {
  return std::min(extents.rows, extents.columns) >= least &&
         std::max(extents.rows, extents.columns) <= most;
}

}  // namespace
}  // namespace tilecast::tile

#include "codegen/dialect/dialect.cpp.inc"
#include "codegen/dialect/enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "codegen/dialect/attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "codegen/dialect/types.cpp.inc"

namespace tilecast::tile {

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "codegen/dialect/attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "codegen/dialect/types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "codegen/dialect/ops.cpp.inc"
      >();
}

llvm::hash_code hash_value(const Extents& extents) {
  return llvm::hash_combine(extents.rows, extents.columns);
}

llvm::hash_code hash_value(const Digit& digit) {
  return llvm::hash_combine(digit.axis, digit.stride, digit.radix);
}

llvm::hash_code hash_value(const Layout& layout) {
  return llvm::hash_combine(llvm::hash_combine_range(layout.reg),
                            llvm::hash_combine_range(layout.thread_digits()));
}

mlir::Attribute LayoutAttr::parse(mlir::AsmParser& parser, mlir::Type /*type*/) {
  const llvm::SMLoc place = parser.getCurrentLocation();
  Layout layout;
  if (parser.parseLess() || parse_digits(parser, "reg", layout.reg) || parser.parseComma() ||
      parse_digits(parser, "lane", layout.lane) || parser.parseComma() ||
      parse_digits(parser, "warp", layout.warp) || parser.parseGreater()) {
    return {};
  }
  if (const char* defect = layout.defect()) {
    parser.emitError(place, "the layout ") << defect;
    return {};
  }
  return get(parser.getContext(), layout);
}

void LayoutAttr::print(mlir::AsmPrinter& printer) const {
  const Layout layout = getValue();
  print_digits(printer, "<reg", layout.reg);
  print_digits(printer, ", lane", layout.lane);
  print_digits(printer, ", warp", layout.warp);
  printer << '>';
}

LogicalResult ViewType::verify(ErrorEmitter error, mlir::Type element, Extents per,
                               bool /*transposed*/, Packing packing, Extents pad,
                               std::int64_t align, std::int64_t wrap, std::int64_t shift) {
  const bool integer = element.isSignlessInteger(32) || element.isSignlessInteger(64);
  if (!element.isF32() && !integer && narrow_format_name(element).empty()) {
    return error() << "a view cannot hold " << element;
  }
  if (!within(per, 0, max_extent)) return error() << "`per` must lie between 0 and 2^40";
  if (!within(pad, 1, 128)) return error() << "`pad` must lie between 1 and 128";
  if (packing != Packing::none && stored_bits(element) != 8) {
    return error() << "only 8-bit entries can be packed";
  }
  if (align < 1 || !llvm::isPowerOf2_64(align)) return error() << "`align` must be a power of two";
  if (wrap < 0 || wrap > max_extent || shift < 0 || shift > wrap || wrap % align != 0 ||
      shift % align != 0 || (wrap != 0 && per.columns != 1)) {
    return error()
           << "`wrap` and `shift` must be multiples of `align`, in a view of single columns";
  }
  return success();
}

LogicalResult DomainAttr::verify(ErrorEmitter error, Extents tile, std::int64_t width,
                                 Extents align, Members /*members*/, bool /*first_dims*/,
                                 bool /*offsets*/) {
  if (!within(tile, 1, max_extent) || width < 0 || width > max_extent) {
    return error() << "`tile` and `width` must lie between 1 and 2^40";
  }
  if (!within(align, 1, max_extent) || tile.rows % align.rows != 0 ||
      tile.columns % align.columns != 0 || width % align.columns != 0) {
    return error() << "`align` must divide `tile` and `width`";
  }
  return success();
}

LogicalResult ScheduleAttr::verify(ErrorEmitter error, LayoutAttr walk, LayoutAttr cross,
                                   std::int64_t threads, std::int64_t strip, Axis sweep,
                                   bool /*wide*/, bool /*reverse*/) {
  const Layout layout = walk.getValue();
  if (threads < 1 || threads > 1024 || threads % warp_size != 0 || threads % layout.team() != 0) {
    return error() << "`threads` must be whole warps and whole teams, at most 1024";
  }
  if (cross &&
      (cross.getValue().team() != layout.team() || cross.getValue().cover() != layout.cover())) {
    return error() << "`cross` must have the threads and the shape of `walk`";
  }
  if (strip < 0 || strip > layout.cover()[static_cast<int>(sweep)]) {
    return error() << "`strip` must not be wider than `walk`";
  }
  return success();
}

}  // namespace tilecast::tile
