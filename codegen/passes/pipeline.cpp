// Wraps the passes for MLIR's pass manager, and puts them in order.
#include <mlir/Dialect/EmitC/IR/EmitC.h>
#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Pass/PassRegistry.h>
#include <mlir/Transforms/Passes.h>

#include "codegen/dialect/tile.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {

using KernelRewrite = mlir::LogicalResult (*)(mlir::func::FuncOp);

template <KernelRewrite rewrite>
class KernelPass
    : public mlir::PassWrapper<KernelPass<rewrite>, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  explicit KernelPass(llvm::StringRef flag) : flag_(flag) {}

  [[nodiscard]] llvm::StringRef getArgument() const override { return flag_; }

  void getDependentDialects(mlir::DialectRegistry& registry) const override {
    registry.insert<TileDialect, mlir::emitc::EmitCDialect>();
  }

  void runOnOperation() override {
    mlir::ModuleOp module = this->getOperation();
    for (auto kernel : llvm::make_early_inc_range(module.getOps<mlir::func::FuncOp>())) {
      if (!domain_of(kernel) || !schedule_of(kernel) || !kernel.getBody().hasOneBlock()) {
        kernel.emitError("a kernel needs a tile.domain, a tile.schedule and a body of one block");
        return this->signalPassFailure();
      }
      if (failed(rewrite(kernel))) return this->signalPassFailure();
    }
  }

 private:
  llvm::StringRef flag_;
};

namespace {

class ExpressionPass
    : public mlir::PassWrapper<ExpressionPass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpressionPass)

  [[nodiscard]] llvm::StringRef getArgument() const override { return "tile-form-expressions"; }

  void runOnOperation() override {
    for (auto function : getOperation().getOps<mlir::emitc::FuncOp>()) form_expressions(function);
  }
};

template <KernelRewrite rewrite>
std::unique_ptr<mlir::Pass> pass(llvm::StringRef flag) {
  return std::make_unique<KernelPass<rewrite>>(flag);
}

using PassFactory = std::unique_ptr<mlir::Pass> (*)();

constexpr std::array<PassFactory, 9> thread_lowering{
    [] { return pass<strip_mine>("tile-strip-mine"); },
    [] { return pass<assign_layouts>("tile-assign-layouts"); },
    [] { return pass<distribute>("tile-distribute"); },
    [] { return pass<pack_conversions>("tile-pack-conversions"); },
    [] { return mlir::createCanonicalizerPass(); },
    [] { return mlir::createCSEPass(); },
    [] { return pass<place_shared_memory>("tile-place-shared-memory"); },
    [] { return pass<place_launch_waits>("tile-place-launch-waits"); },
    [] { return mlir::createCSEPass(); },
};

constexpr std::array<PassFactory, 2> emitc_lowering{
    [] { return pass<lower_to_emitc>("tile-lower-to-emitc"); },
    []() -> std::unique_ptr<mlir::Pass> { return std::make_unique<ExpressionPass>(); },
};

}  // namespace

void add_thread_lowering(mlir::OpPassManager& passes) {
  for (const PassFactory make : thread_lowering) passes.addPass(make());
}

void add_emitc_lowering(mlir::OpPassManager& passes) {
  for (const PassFactory make : emitc_lowering) passes.addPass(make());
}

void register_passes() {
  for (const PassFactory make : thread_lowering) mlir::registerPass(make);
  for (const PassFactory make : emitc_lowering) mlir::registerPass(make);
  const mlir::PassPipelineRegistration<> all("tile-lower", "All the passes, down to EmitC",
                                             [](mlir::OpPassManager& passes) {
                                               add_thread_lowering(passes);
                                               add_emitc_lowering(passes);
                                             });
}

}  // namespace tilecast::tile
