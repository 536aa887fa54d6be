#include "tilecast/gemm.h"

#include <algorithm>

#include "codegen/skeletons/gemm/schedules.h"
#include "runtime/api/kernels.h"
#include "runtime/gemm/gemm_call.h"
#include "runtime/plan/gemm_choice.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;
namespace codegen = tilecast::codegen;

namespace {

GemmRequest request_of(tilecast_tensor activations, tilecast_tensor weights, tilecast_tensor output,
                       const int32_t* batch_rows, tilecast_config config) {
  return {{activations, "activations"},
          NamedTensor::in_any_order(weights, "weights"),
          {output, "output"},
          batch_rows,
          find_config(config)};
}

/// A call that is checked, and not run.
struct Query {
  Query(const GemmRequest& request, const char* schedule_option)
      : gemm(request, request.weights[TILECAST_SLOT_DATA]->shape.size() != 2),
        device(queried_device(gemm).info()),
        step(add_steps(plan, gemm, device, schedule_option)),
        schedule(choose_schedule(step, device)) {}

  GemmCall gemm;
  const DeviceInfo& device;
  Plan plan;
  const Step& step;
  codegen::GemmSchedule schedule;
};

}  // namespace

tilecast_status tilecast_gemm(tilecast_tensor activations, tilecast_tensor weights,
                              tilecast_tensor output, tilecast_config config,
                              tilecast_stream stream) {
  return guard(__func__, [&] {
    GemmCall gemm(request_of(activations, weights, output, nullptr, config), false);
    launch(gemm, stream);
  });
}

tilecast_status tilecast_batched_gemm(tilecast_tensor activations, tilecast_tensor weights,
                                      tilecast_tensor output, const int32_t* batch_rows,
                                      tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    GemmCall gemm(request_of(activations, weights, output, batch_rows, config), true);
    launch(gemm, stream);
  });
}

tilecast_status tilecast_gemm_workspace_size(tilecast_tensor activations, tilecast_tensor weights,
                                             tilecast_tensor output, const int32_t* batch_rows,
                                             tilecast_config config, size_t* bytes) {
  return guard(__func__, [&] {
    size_t& result = required(bytes, "bytes");
    result = Query(request_of(activations, weights, output, batch_rows, config), "gemm_schedule")
                 .gemm.workspace_size();
  });
}

tilecast_status tilecast_gemm_schedules(tilecast_tensor activations, tilecast_tensor weights,
                                        tilecast_tensor output, const int32_t* batch_rows,
                                        tilecast_config config, int64_t* schedules, size_t capacity,
                                        size_t* count) {
  return guard(__func__, [&] {
    size_t& found = required(count, "count");
    if (capacity != 0) required(schedules, "schedules");
    const Query query(request_of(activations, weights, output, batch_rows, config), nullptr);
    auto ranked = untuned_schedules(query.step, query.device);
    std::erase(ranked, query.schedule);
    ranked.insert(ranked.begin(), query.schedule);
    found = ranked.size();
    for (size_t i = 0; i < std::min(capacity, ranked.size()); ++i) {
      schedules[i] = codegen::number_of(ranked[i]);
    }
  });
}

tilecast_status tilecast_gemm_spec(tilecast_tensor activations, tilecast_tensor weights,
                                   tilecast_tensor output, const int32_t* batch_rows,
                                   tilecast_config config, char** spec) {
  return guard(__func__, [&] {
    required(spec, "spec");
    const Query query(request_of(activations, weights, output, batch_rows, config),
                      "gemm_schedule");
    codegen::KernelSpec chosen = query.step.spec;
    chosen.target = query.device.target;
    chosen.gemm.schedule = query.schedule;
    emit_kernel(codegen::resolve(chosen), TILECAST_STAGE_SPEC, spec, nullptr);
  });
}
