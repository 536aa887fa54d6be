#include "tilecast/plan.h"

#include "runtime/plan/kept_plan.h"
#include "runtime/tensor/handle_table.h"

using namespace tilecast::runtime;

namespace {

constinit HandleTable<HandleKind::plan, tilecast_plan, std::unique_ptr<KeptPlan>> plans;

}  // namespace

tilecast_status tilecast_plan_begin(void) { return guard(__func__, KeptPlan::begin); }

tilecast_status tilecast_plan_end(const tilecast_region* regions, size_t count,
                                  tilecast_plan* plan) {
  return guard(__func__, [&] {
    const bool keeps = plan != nullptr && (regions != nullptr || count == 0);
    auto kept = KeptPlan::end(keeps ? std::optional(std::span(regions, count)) : std::nullopt);
    if (plan == nullptr) return;
    array_of(regions, count, "regions");
    plans.create({plan, 1});
    plans.find(*plan, "plan") = std::move(kept);
  });
}

tilecast_status tilecast_plan_run(tilecast_plan plan, const void* const* addresses, size_t count,
                                  tilecast_stream stream) {
  return guard(__func__, [&] {
    plans.find(plan, "plan")->run(array_of(addresses, count, "addresses"), std::nullopt, stream);
  });
}

tilecast_status tilecast_plan_run_with_scalars(tilecast_plan plan, const void* const* addresses,
                                               size_t count, const double* scalars,
                                               size_t scalar_count, tilecast_stream stream) {
  return guard(__func__, [&] {
    plans.find(plan, "plan")
        ->run(array_of(addresses, count, "addresses"), array_of(scalars, scalar_count, "scalars"),
              stream);
  });
}

tilecast_status tilecast_plan_destroy(tilecast_plan plan) {
  return guard(__func__, [&] { plans.destroy({&plan, 1}, "plan"); });
}
