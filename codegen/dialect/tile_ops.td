// The operations that programs are written in. Arithmetic is upstream's, on f32, i32 and i1.

include "codegen/dialect/tile_base.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Tile : Type<And<[AnyStaticShapeTensor.predicate, HasAnyRankOfPred<[2]>]>,
                     "static 2-D tensor", "::mlir::RankedTensorType">;
def Tile_FloatTile : Type<And<[Tile_Tile.predicate, TensorOf<[F32]>.predicate]>,
                          "static 2-D tensor of f32", "::mlir::RankedTensorType">;

def Tile_LoadOp : Tile_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads the entries of a view that the tile covers";
  let description = [{ Entries past the domain's edge read as zero bits. An i64 gives an i32, saturated. }];
  let arguments = (ins Tile_ViewType:$view);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$view attr-dict `:` qualified(type($view)) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_LoadColumnOp : Tile_Op<"load_column", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads one of several numbers that each row has";
  let description = [{
    It is `load` of a view with `per = [1, 0]` whose rows in memory go on: it reads entry `column`.
  }];
  let arguments = (ins Tile_ViewType:$view, ConfinedAttr<I64Attr, [IntNonNegative]>:$column);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $view `[` $column `]` attr-dict `:` qualified(type($view)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_GatherOp : Tile_Op<"gather", [MemoryEffects<[MemRead]>]> {
  let summary = "Loads, for each row of the tile, the row of a view that `rows` names";
  let description = [{
    `rows` has an unsigned i32 for each row of the tile. Those from `count` on read as zero bits.
  }];
  let arguments = (ins Tile_ViewType:$view, Tile_Tile:$rows, I32:$count);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $view `[` $rows `below` $count `]` attr-dict `:` qualified(type($view)) `,` type($rows) `->`
    type($result)
  }];
  let hasVerifier = 1;
}

def Tile_PickOp : Tile_Op<"pick", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads one element of each row of a view";
  let description = [{ `columns` has an unsigned i32 for each row. Those past the width give zeros. }];
  let arguments = (ins Tile_ViewType:$view, Tile_Tile:$columns);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $view `[` $columns `]` attr-dict `:` qualified(type($view)) `,` type($columns) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ScatterOp : Tile_Op<"scatter", [MemoryEffects<[MemWrite]>]> {
  let summary = "Stores each row of the tile to the row of a view that `rows` names";
  let description = [{
    `rows` has an unsigned i32 for each row of the tile. Those from `count` on are skipped. A row
    that is named twice gets elements of either.
  }];
  let arguments = (ins Tile_Tile:$value, Tile_Tile:$rows, I32:$count, Tile_ViewType:$view);
  let assemblyFormat = [{
    $value `,` $view `[` $rows `below` $count `]` attr-dict `:` type($value) `,` type($rows) `->`
    qualified(type($view))
  }];
  let hasVerifier = 1;
}

def Tile_TotalOp : Tile_Op<"total", [MemoryEffects<[MemWrite]>]> {
  let summary = "Stores the sum over all the domain's rows, in the same order in every run";
  let description = [{
    The view has `per = [0, 1]`, or [0, 0] for a value with one element a row. The kernel stores
    partial sums, and the launch adds a second one that sums those.
  }];
  let arguments = (ins Tile_FloatTile:$value, Tile_ViewType:$view);
  let assemblyFormat = "$value `,` $view attr-dict `:` type($value) `->` qualified(type($view))";
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes the entries of a view that the tile covers";
  let description = [{
    Entries past the domain's edge are not written. An entry that spans several tiles is written by
    the first of them.
  }];
  let arguments = (ins Tile_Tile:$value, Tile_ViewType:$view);
  let assemblyFormat = "$value `,` $view attr-dict `:` type($value) `->` qualified(type($view))";
  let hasVerifier = 1;
}

def Tile_RaiseOp : Tile_Op<"raise", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Atomically raises one f32 in memory to the largest magnitude in a tile";
  let description = [{ NaN, and elements past the domain's edge, do not contribute. }];
  let arguments = (ins Tile_FloatTile:$value, Tile_ViewType:$view);
  let assemblyFormat = "$value `,` $view attr-dict `:` type($value) `->` qualified(type($view))";
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "Reduces each block of a tile to one value";
  let description = [{
    `block` must divide the tile: [1, 32] turns 64x128 into 64x4.
    Elements past the domain's edge do not contribute.
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_FloatTile:$input, DenseI64ArrayAttr:$block);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $combiner $input `over` $block attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure]> {
  let summary = "Repeats each element over a block, or a scalar over the whole result";
  let arguments = (ins AnyTypeOf<[Tile_Tile, F32, I32, I1]>:$input);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_ConvertOp : Tile_Op<"convert", [Pure]> {
  let summary = "Converts between f32 and a narrow format";
  let description = [{
    Widening is exact. Narrowing rounds to nearest, ties to even. To FP8 and FP4 it saturates,
    infinity included, and NaN becomes 0x7F or 7. To i8 it saturates too. To E8M0 it keeps the
    exponent field and drops the rest.
  }];
  let arguments = (ins AnyType:$input);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_LookupOp : Tile_Op<"lookup", [Pure]> {
  let summary = "Replaces each i32 by its entry in a table of up to 32 constants";
  let description = [{ An index outside the table gives the last entry. }];
  let arguments = (ins Tile_Tile:$index, DenseF32ArrayAttr:$table);
  let results = (outs Tile_FloatTile:$result);
  let assemblyFormat = "$index `in` $table attr-dict `:` type($index) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_SwapOp : Tile_Op<"swap", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Gives column c the element of column c xor `distance`";
  let description = [{ 1 swaps the elements of each pair, and 64 the halves of each 128. }];
  let arguments = (ins Tile_Tile:$input, I64Attr:$distance);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$input `by` $distance attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Tile_QuantizeOp : Tile_Op<"quantize", [Pure]> {
  let summary = "Applies a built-in recipe, with its default options, along rows or columns";
  let description = [{
    The recipes that follow the tensor's amax take it as an operand. The shape of a group's scales
    gives its size. `columnwise` turns the recipe's blocks, for FP8 in blocks of a fixed size. The
    recipe's program is inlined as the text is read.
  }];
  let arguments = (ins FlatSymbolRefAttr:$recipe, Tile_FloatTile:$input,
                       Optional<Tile_FloatTile>:$amax, UnitAttr:$columnwise);
  let results = (outs Tile_Tile:$codes, Tile_Tile:$scales);
  let assemblyFormat = [{
    $recipe $input (`amax` $amax^)? (`columnwise` $columnwise^)? attr-dict
    `:` type($input) `` custom<OneNumber>(ref($amax), type($amax))
    `->` type($codes) `,` type($scales)
  }];
  let hasVerifier = 1;
}

def Tile_ActivateOp : Tile_Op<"activate", [Pure, AllTypesMatch<["input", "result"]>,
    OptionalTypesMatchWith<"`up` has the type of the input", "input", "up", "$_self">]> {
  let summary = "Applies a built-in activation, which with `up` is gated";
  let description = [{ Its program is inlined as the text is read. }];
  let arguments = (ins FlatSymbolRefAttr:$activation, Tile_FloatTile:$input,
                       Optional<Tile_FloatTile>:$up, F32Attr:$alpha, F32Attr:$limit);
  let results = (outs Tile_FloatTile:$result);
  let assemblyFormat = [{
    $activation $input (`times` $up^)? ` ` `[` $alpha `,` $limit `]` attr-dict `:` type($input)
  }];
  let hasVerifier = 1;
}

def Tile_BackwardOp : Tile_Op<"backward", [Pure, AllTypesMatch<["input", "gradient", "result"]>,
    OptionalTypesMatchWith<"`up` has the type of the input", "input", "up", "$_self">]> {
  let summary = "The gradient of an activation's input, or with `of_up` that of `up`";
  let description = [{
    `gradient` is that of the activation's result. Where a value is clamped, its gradient is 0.
  }];
  let arguments = (ins FlatSymbolRefAttr:$activation, Tile_FloatTile:$input,
                       Optional<Tile_FloatTile>:$up, Tile_FloatTile:$gradient, F32Attr:$alpha,
                       F32Attr:$limit, UnitAttr:$of_up);
  let results = (outs Tile_FloatTile:$result);
  let assemblyFormat = [{
    $activation $input (`times` $up^)? ` ` `[` $alpha `,` $limit `]` `from` $gradient
    (`of_up` $of_up^)? attr-dict `:` type($input)
  }];
  let hasVerifier = 1;
}

def Tile_HadamardOp : Tile_Op<"hadamard", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Applies the orthonormal 16-point Hadamard transform down the columns";
  let description = [{
    Row k of each 16 is multiplied by 1/4, or by -1/4 if bit k of `signs` is set. Butterflies of
    stride 8, 4, 2 and 1 follow, in that order. No result is -0.
  }];
  let arguments = (ins Tile_FloatTile:$input, I32:$signs);
  let results = (outs Tile_FloatTile:$result);
  let assemblyFormat = "$input `,` $signs attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Tile_IndexOp : Tile_Op<"index", [Pure]> {
  let summary = "Gives each element its row or column in the domain, modulo 2^32";
  let arguments = (ins Tile_Axis:$axis);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_RandomOp : Tile_Op<"random", [MemoryEffects<[MemRead]>]> {
  let summary = "Gives each element of the tile one of 65,536 evenly spaced numbers in (0, 1)";
  let description = [{
    The number depends only on the element's place, on `axis`, along which eight elements share a
    Philox block, and on the 64-bit seed and offset that `state` starts with (zeros if absent).
  }];
  let arguments = (ins Tile_Axis:$axis, Optional<Tile_ViewType>:$state);
  let results = (outs Tile_FloatTile:$result);
  let assemblyFormat = [{
    $axis (`from` $state^ `:` qualified(type($state)))? attr-dict `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ReserveOp : Tile_Op<"reserve", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Copies a seed and offset to `state`, and atomically advances that offset";
  let arguments = (ins Tile_ViewType:$generator, I32:$count, Tile_ViewType:$state);
  let assemblyFormat = [{
    $count `from` $generator `into` $state attr-dict `:` qualified(type($generator)) `,`
    qualified(type($state))
  }];
}

def Tile_RelayoutOp : Tile_Op<"relayout", [Pure]> {
  let summary = "Passes a value to other threads, through shared memory";
  let description = [{ Made by tile-assign-layouts. }];
  let arguments = (ins Tile_Tile:$input);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Tile_ExitIfOp : Tile_Op<"exit_if"> {
  let summary = "Ends the kernel if a flag in memory is 1.0";
  let arguments = (ins Tile_ViewType:$view);
  let assemblyFormat = "$view attr-dict `:` qualified(type($view))";
  let hasVerifier = 1;
}

def Tile_ExitUnlessOp : Tile_Op<"exit_unless"> {
  let summary = "Lets a thread block end if an i1 is false for all its rows";
  let description = [{ It is a hint, so rows for which it is false must have nothing to store. }];
  let arguments = (ins Tile_Tile:$mask);
  let assemblyFormat = "$mask attr-dict `:` type($mask)";
  let hasVerifier = 1;
}

def Tile_AssertOp : Tile_Op<"assert", [MemoryEffects<[MemWrite]>, AllTypesMatch<["mask", "result"]>]> {
  let summary = "Traps, and prints its name, if an i1 is false anywhere, and otherwise gives it back";
  let description = [{
    Elements past the domain's edge count too. On a GPU a trap spoils the context, so this is for
    what the host cannot check.
  }];
  let arguments = (ins AnyType:$mask, SymbolNameAttr:$rule);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$rule $mask attr-dict `:` type($mask)";
  let hasVerifier = 1;
}

def Tile_SweepOp : Tile_Op<"sweep", [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Runs its body for each strip of a tile that is too wide for registers";
  let description = [{
    In the body, the tile is the strip. With a `combiner`, the result is the reduction of what all
    the strips yield. Made by tile-strip-mine.
  }];
  let arguments = (ins OptionalAttr<Tile_Combiner>:$combiner);
  let results = (outs Optional<Tile_FloatTile>:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "($combiner^)? (`->` type($result)^)? $region attr-dict";
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, HasParent<"SweepOp">]> {
  let summary = "Ends a strip of a sweep";
  let arguments = (ins Optional<Tile_FloatTile>:$value);
  let assemblyFormat = "attr-dict ($value^ `:` type($value))?";
}
