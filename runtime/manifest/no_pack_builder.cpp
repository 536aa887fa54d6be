// Takes the place of builder.cpp in a pack-only library, which so loses zstd's large compressor.
#include "codegen/mlir_version.h"
#include "runtime/manifest/pack_builder.h"

namespace tilecast::runtime {

std::string build_pack(const PackRequest& /*request*/) { throw codegen::NoGenerator(); }

std::string merge_packs(std::span<const Pack> /*packs*/) { throw codegen::NoGenerator(); }

}  // namespace tilecast::runtime
