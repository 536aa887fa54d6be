// What is different in an epilogue: a function that a main loop calls for each tile.
#pragma once

#include "codegen/passes/distribute/members.h"

namespace tilecast::tile {

/// The caller says where the tile lies.
Position locate_epilogue(ThreadBuilder& b, Launch& launch, mlir::func::FuncOp kernel,
                         bool counts_columns);

/// Gives a view that is marked tile.sums or tile.staged its parameters.
void bind_marked_view(ThreadBuilder& b, Launch& launch, const std::string& name,
                      mlir::DictionaryAttr marks, BoundView& view);

Registers load_sums(ThreadBuilder& b, const BoundView& view, Value tile);
void store_words(ThreadBuilder& b, const BoundView& view, const Registers& elements);

void store_staged(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                  const Registers& elements);

}  // namespace tilecast::tile
