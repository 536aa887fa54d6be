#include "tilecast/gemm.h"

#include <algorithm>

#include "codegen/gemm/schedules.h"
#include "runtime/api/kernels.h"
#include "runtime/gemm/choice.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;
namespace codegen = tilecast::codegen;

namespace {

ProductRequest request_of(tilecast_tensor activations, tilecast_tensor weights,
                          tilecast_tensor output, const int32_t* batch_rows,
                          tilecast_config config) {
  return {{activations, "activations"},
          {weights, "weights"},
          {output, "output"},
          batch_rows,
          find_config(config)};
}

Product queried_product(const ProductRequest& request) {
  return {request, request.weights[TILECAST_SLOT_DATA]->shape.size() != 2};
}

}  // namespace

tilecast_status tilecast_gemm(tilecast_tensor activations, tilecast_tensor weights,
                              tilecast_tensor output, tilecast_config config,
                              tilecast_stream stream) {
  return guard(__func__, [&] {
    Product product(request_of(activations, weights, output, nullptr, config), false);
    launch(product, stream);
  });
}

tilecast_status tilecast_batched_gemm(tilecast_tensor activations, tilecast_tensor weights,
                                      tilecast_tensor output, const int32_t* batch_rows,
                                      tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    Product product(request_of(activations, weights, output, batch_rows, config), true);
    launch(product, stream);
  });
}

tilecast_status tilecast_gemm_workspace_size(tilecast_tensor activations, tilecast_tensor weights,
                                             tilecast_tensor output, const int32_t* batch_rows,
                                             tilecast_config config, size_t* bytes) {
  return guard(__func__, [&] {
    size_t& result = required(bytes, "bytes");
    Product product = queried_product(request_of(activations, weights, output, batch_rows, config));
    choose_schedule(product, queried_device(product).info());
    result = product.workspace_size();
  });
}

tilecast_status tilecast_gemm_schedules(tilecast_tensor activations, tilecast_tensor weights,
                                        tilecast_tensor output, const int32_t* batch_rows,
                                        tilecast_config config, int64_t* schedules, size_t capacity,
                                        size_t* count) {
  return guard(__func__, [&] {
    size_t& found = required(count, "count");
    if (capacity != 0) required(schedules, "schedules");
    const Product product =
        queried_product(request_of(activations, weights, output, batch_rows, config));
    const auto ranked = ranked_schedules(product, queried_device(product).info());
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
    Product product = queried_product(request_of(activations, weights, output, batch_rows, config));
    choose_schedule(product, queried_device(product).info());
    emit_kernel(codegen::resolve(product.spec), TILECAST_STAGE_SPEC, spec, nullptr);
  });
}
