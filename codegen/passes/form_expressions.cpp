// EmitC's own pass does this one operation at a time, in quadratic time, and writes a value out at
// each of its uses however long it is, so that every `x = x * x` doubles the source.
#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>
#include <mlir/Dialect/EmitC/IR/EmitC.h>
#include <mlir/IR/IRMapping.h>

#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

namespace emitc = mlir::emitc;
using mlir::Operation;
using mlir::Value;
using Terms = llvm::SmallVector<Operation*>;

/// A value of more terms than this is written out once only.
constexpr std::size_t max_repeated_terms = 24;

/// Those of `terms` that may be written out inside the expression that uses them.
llvm::DenseSet<Operation*> movable_among(const Terms& terms) {
  llvm::DenseMap<Operation*, std::size_t> lengths;
  llvm::DenseSet<Operation*> movable;
  for (Operation* term : terms) {
    if (llvm::cast<emitc::CExpressionInterface>(term).hasSideEffects()) continue;
    std::size_t length = 1;
    for (const Value input : term->getOperands()) length += lengths.lookup(input.getDefiningOp());
    if (length > max_repeated_terms && !term->hasOneUse()) continue;
    lengths[term] = length;
    movable.insert(term);
  }
  return movable;
}

/// The terms of each expression, last to first. A term joins the one that has all its uses.
llvm::MapVector<Operation*, Terms> group_by_root(const Terms& terms) {
  const llvm::DenseSet<Operation*> movable = movable_among(terms);
  llvm::DenseMap<Operation*, Operation*> roots;
  llvm::MapVector<Operation*, Terms> groups;
  for (Operation* term : llvm::reverse(terms)) {
    const auto users_roots =
        llvm::map_range(term->getUsers(), [&](Operation* user) { return roots.lookup(user); });
    const bool joins = movable.contains(term) && !term->use_empty() &&
                       *users_roots.begin() != nullptr && llvm::all_equal(users_roots);
    Operation* const root = joins ? *users_roots.begin() : term;
    roots[term] = root;
    groups[root].push_back(term);
  }
  return groups;
}

void replace_by_expression(Operation* root, const Terms& terms) {
  const llvm::SmallPtrSet<Operation*, 16> inside(llvm::from_range, terms);
  llvm::SetVector<Value> inputs;
  for (Operation* term : terms) {
    for (const Value input : term->getOperands()) {
      if (!inside.contains(input.getDefiningOp())) inputs.insert(input);
    }
  }
  mlir::ImplicitLocOpBuilder b(root->getLoc(), root);
  auto expression =
      emitc::ExpressionOp::create(b, root->getResult(0).getType(), inputs.getArrayRef());
  mlir::Block& body = expression.createBody();
  mlir::IRMapping copies;
  copies.map(inputs.getArrayRef(), body.getArguments());
  b.setInsertionPointToStart(&body);
  for (Operation* term : llvm::reverse(terms)) b.clone(*term, copies);
  emitc::YieldOp::create(b, copies.lookup(root->getResult(0)));
  root->replaceAllUsesWith(expression);
  for (Operation* term : terms) term->erase();
}

}  // namespace

void form_expressions(Operation* function) {
  Terms terms;
  function->walk([&](emitc::CExpressionInterface term) {
    if (term->getNumResults() == 1) terms.push_back(term);
  });
  for (const auto& [root, group] : group_by_root(terms)) replace_by_expression(root, group);
}

}  // namespace tilecast::tile
