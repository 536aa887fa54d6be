// Runs the generator's passes on a file of IR.
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

#include "codegen/dialect/tile.h"
#include "codegen/passes/passes.h"

int main(int argc, char** argv) {
  mlir::DialectRegistry registry;
  registry.insert<tilecast::tile::TileDialect, mlir::func::FuncDialect>();
  tilecast::tile::register_passes();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "tilecast's passes\n", registry));
}
