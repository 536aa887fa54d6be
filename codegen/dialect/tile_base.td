// The tile dialect, its types and its attributes.

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::tilecast::tile";
  let summary = "Programs on static 2-D tiles of a matrix";
  let description = [{
    A kernel is a `func.func` with a `tile.domain` attribute. Its arguments are views and f32
    scalars, and its body runs once for each tile of the domain. A value is a tensor with one element
    for each block of the tile: in a 64x128 tile, a 64x4 value has one for each 1x32.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

class Tile_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::tilecast::tile";
}

def Tile_Combiner : Tile_Enum<"Combiner", "how elements are combined", [
  I32EnumAttrCase<"absmax", 0>,        // The largest magnitude, from 0, ignoring NaN.
  I32EnumAttrCase<"add", 1>,           // In an order that the schedule decides.
  I32EnumAttrCase<"absmax_or_nan", 2>, // As absmax, but NaN if any element is.
  I32EnumAttrCase<"max", 3>,           // These two are NaN if any element is.
  I32EnumAttrCase<"min", 4>,
  I32EnumAttrCase<"logsumexp", 5>,     // In one pass, with the hardware's exponential.
  I32EnumAttrCase<"argmax", 6>         // The domain's column of the first largest, or first NaN.
]>;

def Tile_Packing : Tile_Enum<"Packing", "where entry (r, c) of a view lies", [
  I32EnumAttrCase<"none", 0>,            // Column c of row r.
  I32EnumAttrCase<"words", 1>,           // Byte c % 4 of word r of row c / 4.
  I32EnumAttrCase<"swizzled_128x4", 2>,  // At [r / 128, c / 4, r % 32, r % 128 / 32, c % 4].
  I32EnumAttrCase<"swizzled_8x4", 3>     // At [r / 8, c / 4, r % 8, c % 4].
]>;

def Tile_Axis : Tile_Enum<"Axis", "the index that runs", [
  I32EnumAttrCase<"rows", 0>,
  I32EnumAttrCase<"columns", 1>
]>;

def Tile_Members : Tile_Enum<"Members", "how many matrices a launch has", [
  I32EnumAttrCase<"one", 0>,
  I32EnumAttrCase<"grouped", 1>,  // In shared buffers, with sizes that are read on the device.
  I32EnumAttrCase<"list", 2>      // Separate ones, in a table among the parameters.
]>;

class Tile_Extents<string default = ""> : AttrOrTypeParameter<"::tilecast::tile::Extents", ""> {
  let parser = "::tilecast::tile::parse_extents($_parser)";
  let printer = "::tilecast::tile::print_extents($_printer, $_self)";
  let defaultValue = !if(!empty(default), ?, "(::tilecast::tile::Extents{" # default # "})");
}

class Tile_Flag : DefaultValuedParameter<"bool", "false"> {
  let parser = "::tilecast::tile::parse_flag($_parser)";
  let printer = [{ $_printer << ($_self ? "true" : "false") }];
}

def Tile_ViewType : TypeDef<Tile_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "A matrix in device memory, laid over the domain";
  let description = [{
    The view has one entry for each `per` block of the domain; 0 stands for a whole axis, so [0, 0]
    is one number and [0, 1] is one for each column. A `transposed` view swaps row and column before
    `packing` applies. A store zeroes the entries that round the view's shape up to multiples of
    `pad`. Rows in memory start at multiples of `align` elements, or of 16 bytes. With `wrap`,
    column c of the domain is column (c + `shift`) % `wrap` of the view.
  }];
  let parameters = (ins
    "::mlir::Type":$element,
    Tile_Extents<"1, 1">:$per,
    Tile_Flag<>:$transposed,
    DefaultValuedParameter<"Packing", "Packing::none">:$packing,
    Tile_Extents<"1, 1">:$pad,
    DefaultValuedParameter<"int64_t", "1">:$align,
    DefaultValuedParameter<"int64_t", "0">:$wrap,
    DefaultValuedParameter<"int64_t", "0">:$shift);
  let assemblyFormat = [{
    `<` $element (`,` struct($per, $transposed, $packing, $pad, $align, $wrap, $shift)^)? `>`
  }];
  let genVerifyDecl = 1;
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Which thread holds which element; layout.h explains the notation";
  let parameters = (ins "::tilecast::tile::Layout":$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_DomainAttr : AttrDef<Tile_Dialect, "Domain"> {
  let mnemonic = "domain";
  let summary = "The matrix that a kernel is run over, and its division into tiles";
  let description = [{
    The row count is given at launch, and so is a `width` of 0. Along each axis the matrix's extent
    and the tile's are multiples of `align`, so that elements lie inside or outside in runs of that
    length. A grouped domain reads its members' widths if `width` is 0, and their rows and offsets
    as `first_dims` and `offsets` say.
  }];
  let parameters = (ins
    Tile_Extents<>:$tile,
    DefaultValuedParameter<"int64_t", "0">:$width,
    Tile_Extents<"1, 1">:$align,
    DefaultValuedParameter<"Members", "Members::one">:$members,
    Tile_Flag<>:$first_dims,
    Tile_Flag<>:$offsets);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Tile_ScheduleAttr : AttrDef<Tile_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "How a kernel's tiles are mapped to threads";
  let description = [{
    A team of threads holds a tile in the layout `walk`, and a block of `threads` holds whole
    teams, which take consecutive tiles (from the last, if `reverse`). What is read or written
    transposed is held in the layout `cross`, if there is one. A tile that is too large for
    registers is swept in strips of `strip` along `sweep`. `wide` makes indices 64 bits.
  }];
  let parameters = (ins
    "LayoutAttr":$walk,
    OptionalParameter<"LayoutAttr">:$cross,
    "int64_t":$threads,
    DefaultValuedParameter<"int64_t", "0">:$strip,
    DefaultValuedParameter<"Axis", "Axis::columns">:$sweep,
    Tile_Flag<>:$wide,
    Tile_Flag<>:$reverse);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}
