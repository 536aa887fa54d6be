#include "tilecast/moe.h"

#include "runtime/moe/layer_memory.h"
#include "runtime/moe/routing.h"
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
          NamedTensor::in_any_order(fc1_weights, "fc1_weights"),
          NamedTensor::in_any_order(fc2_weights, "fc2_weights"),
          data_of(output, "output"),
          find_config(config)};
}

LayerRequest request_of(tilecast_tensor input, const Choices& choices, tilecast_tensor fc1_weights,
                        tilecast_tensor fc2_weights, tilecast_tensor output, const Config& config) {
  return {{input, "input"},
          {&choices.ids[TILECAST_SLOT_DATA], "logits"},
          {&choices.weights[TILECAST_SLOT_DATA], "routing_weights"},
          NamedTensor::in_any_order(fc1_weights, "fc1_weights"),
          NamedTensor::in_any_order(fc2_weights, "fc2_weights"),
          data_of(output, "output"),
          config,
          &choices};
}

void write_tables(Routing& routing, const Config& config, tilecast_stream stream) {
  routing.bind_tables(tables_of(config, "to be written"), config.tile_size);
  Plan plan;
  plan.need_workspace(workspace_bytes(routing.scratch_bytes()), config, routing.call);
  routing.add_steps(plan, workspace_start);
  run(plan, routing.call.device(stream), stream);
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

tilecast_status tilecast_moe_from_logits(tilecast_tensor input, tilecast_tensor logits,
                                         int64_t top_k, tilecast_tensor fc1_weights,
                                         tilecast_tensor fc2_weights, tilecast_tensor output,
                                         tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    const Config& options = find_config(config);
    const Choices choices(data_of(logits, "logits"), top_k, options);
    run_layer(request_of(input, choices, fc1_weights, fc2_weights, output, options), stream);
  });
}

tilecast_status tilecast_moe_from_logits_workspace_size(
    tilecast_tensor input, tilecast_tensor logits, int64_t top_k, tilecast_tensor fc1_weights,
    tilecast_tensor fc2_weights, tilecast_tensor output, tilecast_config config, size_t* bytes) {
  return guard(__func__, [&] {
    const Config& options = find_config(config);
    const Choices choices(data_of(logits, "logits"), top_k, options);
    const LayerMemory memory(request_of(input, choices, fc1_weights, fc2_weights, output, options));
    required(bytes, "bytes") = memory.workspace_size();
  });
}

tilecast_status tilecast_moe_top_k(tilecast_tensor logits, int64_t top_k,
                                   tilecast_tensor expert_ids, tilecast_tensor routing_weights,
                                   tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    TopK choice(data_of(logits, "logits"), top_k, find_config(config));
    choice.bind_results(data_of(expert_ids, "expert_ids"),
                        data_of(routing_weights, "routing_weights"));
    if (choice.logits->rows == 0) return;
    Plan plan;
    choice.add_step(plan);
    run(plan, choice.call.device(stream), stream);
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
    const Config& options = find_config(config);
    Routing routing(data_of(expert_ids, "expert_ids"), experts, options.first_expert);
    routing.bind_inverse_map(data_of(inverse_map, "inverse_map"));
    write_tables(routing, options, stream);
  });
}

tilecast_status tilecast_moe_route_workspace_size(tilecast_tensor expert_ids, int64_t experts,
                                                  size_t* bytes) {
  return guard(__func__, [&] {
    required(bytes, "bytes") =
        workspace_bytes(Routing(data_of(expert_ids, "expert_ids"), experts, 0).scratch_bytes());
  });
}

tilecast_status tilecast_moe_tables_from_counts(tilecast_tensor counts, tilecast_config config,
                                                tilecast_stream stream) {
  return guard(__func__, [&] {
    Routing routing(data_of(counts, "counts"), RouteSource::counts);
    write_tables(routing, find_config(config), stream);
  });
}

tilecast_status tilecast_moe_tables_from_offsets(tilecast_tensor offsets, tilecast_config config,
                                                 tilecast_stream stream) {
  return guard(__func__, [&] {
    Routing routing(data_of(offsets, "offsets"), RouteSource::offsets);
    write_tables(routing, find_config(config), stream);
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
