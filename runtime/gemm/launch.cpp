// The launches of a product: one, or one for each share of the batches that the host gives.
#include <algorithm>
#include <array>
#include <span>

#include "runtime/gemm/choice.h"
#include "runtime/manifest/record.h"
#include "runtime/ops/sequence.h"
#include "runtime/ops/workspace.h"
#include "runtime/tuning/hooks.h"

namespace tilecast::runtime {
namespace {

using codegen::GemmArguments;

/// Few, so that each block of a small product still takes several tiles, as on a GPU.
constexpr int emulated_sms = 4;

void launch_once(Product& product, Device& device, const Kernel& kernel, tilecast_stream stream) {
  GemmArguments& arguments = product.arguments;
  const DeviceInfo& info = device.info();
  const codegen::GemmLaunch plan = plan_gemm_launch(
      product.spec, arguments, info.target.is_emulator() ? emulated_sms : info.sm_count);
  const std::array maps{&arguments.activation_map, &arguments.weight_map, &arguments.output_map};
  for (std::size_t i = 0; i < maps.size(); ++i) {
    if (const auto& shape = plan.maps[i]) device.encode(*shape, *maps[i]);
  }
  void* parameter = &arguments;
  kernel.launch(plan.blocks, &parameter, arguments.rows, stream);
}

/// Sets the batches and tiles of a launch whose first ones are set.
void describe_share(GemmArguments& arguments, std::span<const std::int32_t> batch_rows) {
  std::uint32_t tile = arguments.first_tile;
  std::uint32_t end = tile * arguments.tile_size;
  arguments.batches = 0;
  for (const std::int32_t rows : batch_rows) {
    if (rows != 0) end = tile * arguments.tile_size + rows;
    tile += static_cast<std::uint32_t>(ceil_div(rows, arguments.tile_size));
    arguments.batch_ends[arguments.batches++] = end;
  }
  arguments.tiles = tile - arguments.first_tile;
}

}  // namespace

void launch(Product& product, tilecast_stream stream) {
  if (product.empty()) return;
  Workspace workspace(product.call, product.config, product.workspace_size());
  Device& device = product.call.device(stream);
  choose_schedule(product, device.info());
  const ListedCall listed(product);
  std::optional<Job>& dequantization = product.dequantization;
  Sequence sequence(product.spec);
  if (dequantization) sequence.add(dequantization->spec);
  const Sequence::Kernels kernels = sequence.find(device);
  if (dequantization) {
    product.place_dequantized(workspace.acquire(device, stream));
    launch_over(*kernels.back(), dequantization->domain, dequantization->call.arguments, stream);
  }
  launch(product, device, *kernels.front(), stream);
}

void launch(Product& product, Device& device, const Kernel& kernel, tilecast_stream stream) {
  if (any_tuning()) tune_product(product, device, stream);
  if (product.spec.gemm.batches != codegen::Batches::host) {
    return launch_once(product, device, kernel, stream);
  }
  GemmArguments& arguments = product.arguments;
  const std::uint32_t batches = arguments.batches;
  while (arguments.first_batch < batches) {
    const std::uint32_t share =
        std::min(batches - arguments.first_batch, codegen::max_host_batches);
    describe_share(arguments, {product.batch_rows + arguments.first_batch, share});
    if (arguments.tiles != 0) launch_once(product, device, kernel, stream);
    arguments.first_batch += share;
    arguments.first_tile += arguments.tiles;
  }
}

}  // namespace tilecast::runtime
