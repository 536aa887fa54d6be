#include "codegen/user/slots.h"

#include <fmt/format.h>
#include <mlir/IR/IRMapping.h>

#include <bit>

#include "codegen/dialect/marks.h"
#include "codegen/passes/lower_decoder.h"
#include "codegen/skeletons/gemm/arguments.h"
#include "codegen/skeletons/gemm/epilogue_call.h"
#include "codegen/skeletons/gemm/geometry.h"
#include "codegen/user/kernel.h"

namespace tilecast::codegen {
namespace {

using mlir::BlockArgument;
using mlir::func::FuncOp;

/// The accumulator is only loaded, and the result only stored.
void check_supplied(BlockArgument view, Supplied supplied) {
  const bool is_result = supplied == Supplied::result;
  require(!is_result || !view.use_empty(), view.getLoc(), "nothing is stored to the result");
  for (mlir::Operation* user : view.getUsers()) {
    require(is_result ? llvm::isa<tile::StoreOp>(user) : llvm::isa<tile::LoadOp>(user),
            user->getLoc(),
            is_result ? "the result can only be stored to, whole"
                      : "the accumulator can only be loaded, whole");
  }
}

void check_epilogue_view(FuncOp kernel, BlockArgument argument) {
  const mlir::Location at = argument.getLoc();
  const auto type = llvm::cast<tile::ViewType>(argument.getType());
  const ViewShape view = tile::view_shape_of(type);
  const bool written = llvm::any_of(argument.getUsers(), tile::writes_view);
  require(view.per.rows <= 1 && !(written && view.per.rows == 0), at,
          "an epilogue works on each row by itself, so it cannot write what rows share");
  require(view.per.columns == 0 || std::has_single_bit<std::uint64_t>(view.per.columns), at,
          "in an epilogue, a block of columns must be a power of two");
  require(!view.transposed && view.packing == Packing::none && view.pad == Extents{1, 1} &&
              !kernel.getArgAttr(argument.getArgNumber(), tile::slice_name),
          at, "in an epilogue, a view cannot be transposed, packed, padded or a slice");
  require(tile::stored_bits(type.getElement()) >= 8, at,
          "in an epilogue, only the GEMM's own output can have 4-bit elements");
}

/// Gives SlotFacts::exchanges.
std::uint8_t check_epilogue(FuncOp kernel, std::size_t accumulators) {
  const Extents nominal = tile::domain_of(kernel).getTile();
  int exchanges = 0;
  for (mlir::Operation& op : kernel.front()) {
    const mlir::Location at = op.getLoc();
    require(!llvm::isa<tile::RaiseOp, tile::ExitIfOp, tile::ExitUnlessOp, tile::HadamardOp,
                       tile::RandomOp, tile::AssertOp>(op),
            at, "an epilogue cannot use " + op.getName().getStringRef().str());
    const Extents block = tile::block_of(op);
    require(block.columns == nominal.columns || std::has_single_bit<std::uint64_t>(block.columns),
            at, "in an epilogue, a block of columns must be a power of two");
    auto reduce = llvm::dyn_cast<tile::ReduceOp>(op);
    require(!reduce || reduce.getBlock()[0] == 1, at,
            "an epilogue works on each row by itself, so it cannot reduce across rows");
    if (reduce ? reduce.getBlock()[1] == 1 : !llvm::isa<tile::SwapOp>(op)) continue;
    require(block.columns < nominal.columns && block.columns <= max_epilogue_block, at,
            fmt::format("an epilogue sees one tile of the output, so it can reduce or swap within "
                        "blocks of up to {} columns, but not within longer ones or whole rows",
                        max_epilogue_block));
    exchanges += block.columns > warp_columns ? 1 : 0;
  }
  for (const BlockArgument argument : kernel.getArguments()) {
    if (llvm::isa<tile::ViewType>(argument.getType())) check_epilogue_view(kernel, argument);
  }
  const std::size_t extra = kernel.getNumArguments() - accumulators - 1;
  require(extra <= epilogue_operands.size(), kernel.getLoc(),
          fmt::format("the epilogue has {} operands and extra outputs, over the limit of {}", extra,
                      epilogue_operands.size()));
  return static_cast<std::uint8_t>(std::min(exchanges, UINT8_MAX));
}

void check_decoder(FuncOp kernel) {
  const auto view_at = [&](unsigned number) {
    return llvm::dyn_cast<tile::ViewType>(kernel.getArgument(number).getType());
  };
  require(kernel.getNumArguments() == 3 && view_at(0) && view_at(1) &&
              kernel.getArgAttr(2, tile::result_name),
          kernel.getLoc(),
          "a decoder takes codes, scales and the result; an epilogue starts with a "
          "tile.accumulator");
  const auto is_bare = [&](unsigned number, std::int64_t block) {
    const ViewShape view = tile::view_shape_of(view_at(number));
    return view.per == Extents{1, block} && view.pad == Extents{1, 1} && !view.transposed &&
           view.packing == Packing::none && view.wrap == 0 &&
           !kernel.getArgAttr(number, tile::first_column_name) &&
           !kernel.getArgAttr(number, tile::slice_name);
  };
  require(is_bare(0, 1) && tile::stored_bits(view_at(0).getElement()) <= 8,
          kernel.getArgument(0).getLoc(), "a decoder's codes must be a plain view of 4 or 8 bits");
  const std::int64_t block = view_at(1).getPer().columns;
  const std::int64_t bits = tile::stored_bits(view_at(1).getElement());
  require(
      is_bare(1, block) && is_decoder_block(block) && bits >= 8 && bits <= 32,
      kernel.getArgument(1).getLoc(),
      "a decoder's scales must be row-major, have 8 to 32 bits, and stand for blocks of 16, 32, "
      "64 or 128 columns");
  for (mlir::Operation& op : kernel.front().without_terminator()) {
    const bool is_elementwise =
        !llvm::isa<tile::TileDialect>(op.getDialect()) ||
        llvm::isa<tile::LoadOp, tile::BroadcastOp, tile::ConvertOp, tile::LookupOp, tile::CallOp>(
            op) ||
        (llvm::isa<tile::StoreOp>(op) && op.getOperand(1) == kernel.getArgument(2));
    require(is_elementwise, op.getLoc(),
            "a decoder computes each weight from its code and its scale alone, so it cannot use " +
                op.getName().getStringRef().str());
  }
}

/// The argument of `p` that stands for one of an epilogue's.
mlir::Value operand_for(Program& p, Operand operand, mlir::Type type, const Gemm& gemm) {
  const std::string name = gemm_operand_name(operand);
  operand.name = name.c_str();
  auto view = llvm::dyn_cast<tile::ViewType>(type);
  if (!view) return p.argument(operand, type);
  // A thread holds at most two adjacent elements.
  const bool in_pairs = !gemm.odd_operands && view.getWrap() % 2 == 0 &&
                        has_vector_accesses(tile::view_shape_of(view));
  const mlir::Value argument =
      p.argument(operand, tile::ViewType::get(type.getContext(), view.getElement(), view.getPer(),
                                              false, view.getPacking(), view.getPad(),
                                              in_pairs ? 2 : 1, view.getWrap(), 0));
  if (view.getPer().rows != 0) return argument;
  return p.mark(argument, tile::role_name,
                p.b.getI64IntegerAttr(static_cast<int>(EpilogueRole::expert_row)));
}

}  // namespace

SlotFacts check_slot(FuncOp kernel) {
  std::size_t accumulators = 0;
  std::size_t results = 0;
  for (const BlockArgument argument : kernel.getArguments()) {
    const Supplied supplied = tile::supplied_for(argument);
    if (supplied == Supplied::nothing) continue;
    check_supplied(argument, supplied);
    if (supplied == Supplied::result) {
      ++results;
    } else {
      require(argument.getArgNumber() == accumulators && accumulators < 2, argument.getLoc(),
              "an epilogue starts with its accumulator, or with two: the gate and then up");
      ++accumulators;
    }
  }
  if (accumulators + results == 0) return {};
  require(results == 1, kernel.getLoc(), "an epilogue or a decoder needs one tile.result");
  require(kernel->hasAttr(tile::free_name) && tile::domain_of(kernel).getWidth() == 0,
          kernel.getLoc(), "an epilogue or a decoder needs tile.free, and no width of its own");
  if (accumulators != 0) return {ProgramKind::epilogue, check_epilogue(kernel, accumulators)};
  check_decoder(kernel);
  return {.kind = ProgramKind::decoder, .table = tile::is_table_times_scale(kernel)};
}

Tile inline_epilogue(Program& p, const KernelSpec& gemm, llvm::ArrayRef<Tile> accumulators) {
  const mlir::OwningOpRef module(mlir::ModuleOp::create(p.b.getUnknownLoc()));
  FuncOp epilogue = parse_program(find_program(gemm.program)->text, *module);
  retile(epilogue, p.tile);
  epilogue->setAttr(tile::domain_name, tile::domain_of(p.kernel()));
  epilogue->setAttr(tile::schedule_name, tile::schedule_of(p.kernel()));
  check_code_size(epilogue);
  call_primitives(epilogue);
  mlir::IRMapping inlined;
  const auto* operand = epilogue_operands.begin();
  // Views first, as the runtime binds them.
  for (const bool views : {true, false}) {
    for (const BlockArgument argument : epilogue.getArguments()) {
      if (tile::supplied_for(argument) != Supplied::nothing) continue;
      if (llvm::isa<tile::ViewType>(argument.getType()) != views) continue;
      inlined.map(argument, operand_for(p, *operand++, argument.getType(), gemm.gemm));
    }
  }
  Tile result{&p, {}};
  for (mlir::Operation& op : epilogue.front().without_terminator()) {
    const auto view =
        op.getNumOperands() == 0 ? nullptr : llvm::dyn_cast<BlockArgument>(op.getOperands().back());
    const Supplied supplied = view ? tile::supplied_for(view) : Supplied::nothing;
    if (supplied == Supplied::accumulator) {
      inlined.map(op.getResult(0), accumulators[view.getArgNumber()].value);
    } else if (supplied == Supplied::result) {
      result.value = inlined.lookup(op.getOperand(0));
    } else {
      p.b.clone(op, inlined);
    }
  }
  return result;
}

void build_user_decoder(const KernelSpec& gemm, mlir::ModuleOp module) {
  call_primitives(parse_program(find_program(gemm.decoder)->text, module));
}

}  // namespace tilecast::codegen
