#include "tilecast/moe.h"

#include "runtime/moe/combine.h"
#include "runtime/moe/layer_memory.h"
#include "runtime/moe/sizes.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/job.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;
using tilecast::codegen::RouteSource;

namespace {

LayerRequest request_of(tilecast_tensor input, tilecast_tensor expert_ids,
                        tilecast_tensor routing_weights, tilecast_tensor fc1_weights,
                        tilecast_tensor fc2_weights, tilecast_tensor output,
                        tilecast_config config) {
  return {{input, "input"},
          data_of(expert_ids, "expert_ids"),
          data_of(routing_weights, "routing_weights"),
          {fc1_weights, "fc1_weights"},
          {fc2_weights, "fc2_weights"},
          data_of(output, "output"),
          find_config(config)};
}

}  // namespace

tilecast_status tilecast_moe(tilecast_tensor input, tilecast_tensor expert_ids,
                             tilecast_tensor routing_weights, tilecast_tensor fc1_weights,
                             tilecast_tensor fc2_weights, tilecast_tensor output,
                             tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    run_layer(
        request_of(input, expert_ids, routing_weights, fc1_weights, fc2_weights, output, config),
        stream);
  });
}

tilecast_status tilecast_moe_workspace_size(tilecast_tensor input, tilecast_tensor expert_ids,
                                            tilecast_tensor routing_weights,
                                            tilecast_tensor fc1_weights,
                                            tilecast_tensor fc2_weights, tilecast_tensor output,
                                            tilecast_config config, size_t* bytes) {
  return guard(__func__, [&] {
    const LayerMemory memory(
        request_of(input, expert_ids, routing_weights, fc1_weights, fc2_weights, output, config));
    required(bytes, "bytes") = memory.workspace_size();
  });
}

tilecast_status tilecast_moe_tile_size(int64_t tokens, int64_t top_k, int64_t experts,
                                       int64_t* tile_size) {
  return guard(__func__, [&] {
    required(tile_size, "tile_size") = default_tile_size({tokens, top_k, experts});
  });
}

tilecast_status tilecast_moe_most_tiles(int64_t tokens, int64_t top_k, int64_t experts,
                                        int64_t tile_size, int64_t* tiles) {
  return guard(__func__,
               [&] { required(tiles, "tiles") = most_tiles({tokens, top_k, experts}, tile_size); });
}

tilecast_status tilecast_moe_route(tilecast_tensor expert_ids, int64_t experts,
                                   tilecast_tensor inverse_map, tilecast_config config,
                                   tilecast_stream stream) {
  return guard(__func__, [&] {
    route(data_of(expert_ids, "expert_ids"), experts, data_of(inverse_map, "inverse_map"),
          find_config(config), stream);
  });
}

tilecast_status tilecast_moe_route_workspace_size(tilecast_tensor expert_ids, int64_t experts,
                                                  size_t* bytes) {
  return guard(__func__, [&] {
    required(bytes, "bytes") = route_workspace_size(data_of(expert_ids, "expert_ids"), experts);
  });
}

tilecast_status tilecast_moe_tables_from_counts(tilecast_tensor counts, tilecast_config config,
                                                tilecast_stream stream) {
  return guard(__func__, [&] {
    make_tables(data_of(counts, "counts"), RouteSource::counts, find_config(config), stream);
  });
}

tilecast_status tilecast_moe_tables_from_offsets(tilecast_tensor offsets, tilecast_config config,
                                                 tilecast_stream stream) {
  return guard(__func__, [&] {
    make_tables(data_of(offsets, "offsets"), RouteSource::offsets, find_config(config), stream);
  });
}

tilecast_status tilecast_moe_combine(tilecast_tensor rows, tilecast_tensor inverse_map,
                                     tilecast_tensor routing_weights, tilecast_tensor output,
                                     tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    find_config(config);  // No option applies, but a stale handle is refused.
    Job job;
    prepare_combine(job, data_of(rows, "rows"), data_of(inverse_map, "inverse_map"),
                    data_of(routing_weights, "routing_weights"), data_of(output, "output"));
    if (!job.empty()) launch(job, stream);
  });
}
