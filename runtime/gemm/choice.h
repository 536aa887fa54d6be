// Which kernel runs a product.
#pragma once

#include <vector>

#include "runtime/gemm/product.h"

namespace tilecast::runtime {

/// The device of a query, whose addresses may be null.
Device& queried_device(const Product& product);

/// Those that the config's main loop and orientation allow, the default first. Never empty.
std::vector<codegen::GemmSchedule> ranked_schedules(const Product& product,
                                                    const DeviceInfo& device);

/// Completes the product's spec and tiles with the config's schedule, or the default. Allocates
/// only for a problem that this thread has not seen lately.
void choose_schedule(Product& product, const DeviceInfo& device);

}  // namespace tilecast::runtime
