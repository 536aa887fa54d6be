// The operations of one thread, which tile-distribute lowers programs to.

include "codegen/dialect/tile_ops.td"

def Tile_CallOp : Tile_Op<"call", [Pure]> {
  let summary = "Calls a device primitive that only computes";
  let arguments = (ins StrAttr:$primitive, Variadic<AnyType>:$inputs);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $primitive `(` $inputs `)` attr-dict `:` functional-type($inputs, $result)
  }];
}

def Tile_RunOp : Tile_Op<"run"> {
  let summary = "Calls a device primitive that has an effect, or that other threads take part in";
  let arguments = (ins StrAttr:$primitive, Variadic<AnyType>:$inputs);
  let results = (outs Optional<AnyType>:$result);
  let assemblyFormat = [{
    $primitive `(` $inputs `)` attr-dict `:` functional-type($inputs, results)
  }];
}

def Tile_ReturnIfOp : Tile_Op<"return_if"> {
  let summary = "Ends the thread; the condition is the same in the whole block";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}

def Tile_SharedOp : Tile_Op<"shared", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Gives the address of a new buffer in shared memory";
  let arguments = (ins I64Attr:$bytes);
  let results = (outs I32:$address);
  let assemblyFormat = "$bytes attr-dict";
}

def Tile_ReadOp : Tile_Op<"read", [AllTypesMatch<["base", "offset"]>, MemoryEffects<[MemRead]>]> {
  let summary = "Reads 1, 2, 4, 8 or 16 aligned bytes as words, or zeros if not `inside`";
  let description = [{
    An i64 `base` is in device memory, an i32 one in shared memory. An `uncached` read bypasses L1.
  }];
  let arguments = (ins AnyTypeOf<[I32, I64]>:$base, AnyTypeOf<[I32, I64]>:$offset, I1:$inside,
                       I64Attr:$bytes, UnitAttr:$uncached);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = [{
    $bytes `at` $base `[` $offset `]` `if` $inside attr-dict `:` type($base) `->` type($words)
  }];
}

def Tile_WriteOp : Tile_Op<"write", [AllTypesMatch<["base", "offset"]>,
                                     MemoryEffects<[MemWrite]>]> {
  let summary = "Writes 1, 2, 4, 8 or 16 aligned bytes, if `inside`";
  let arguments = (ins AnyTypeOf<[I32, I64]>:$base, AnyTypeOf<[I32, I64]>:$offset, I1:$inside,
                       I64Attr:$bytes, Variadic<I32>:$words);
  let assemblyFormat = [{
    $bytes `at` $base `[` $offset `]` `if` $inside `,` $words attr-dict `:` type($base)
  }];
}

def Tile_ExtractOp : Tile_Op<"extract", [Pure]> {
  let summary = "Takes a narrow element out of a word; element 0 has the lowest bits";
  let arguments = (ins I32:$word, I64Attr:$position);
  let results = (outs AnyType:$element);
  let assemblyFormat = "$word `[` $position `]` attr-dict `:` type($element)";
}

def Tile_PackOp : Tile_Op<"pack", [Pure, SameTypeOperands]> {
  let summary = "Puts narrow elements into a word, from its lowest bits; the rest is unspecified";
  let arguments = (ins Variadic<AnyType>:$elements);
  let results = (outs I32:$word);
  let assemblyFormat = "$elements attr-dict `:` type($elements)";
}

def Tile_AbsMaxOp : Tile_Op<"absmax", [Pure]> {
  let summary = "The largest magnitude among the inputs, from 0; ignores NaN unless `or_nan`";
  let arguments = (ins Variadic<F32>:$inputs, UnitAttr:$or_nan);
  let results = (outs F32:$result);
  let assemblyFormat = "$inputs attr-dict";
}
