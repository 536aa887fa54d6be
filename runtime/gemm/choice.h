// Which kernel runs a product.
#pragma once

#include <vector>

#include "runtime/gemm/product.h"
#include "runtime/tuning/format.h"

namespace tilecast::runtime {

/// The device of a query, whose addresses may be null.
Device& queried_device(const Product& product);

/// Those that the config's main loop and orientation allow, the cost model's best first. Never
/// empty.
std::vector<codegen::GemmSchedule> untuned_schedules(const Product& product,
                                                     const DeviceInfo& device);

/// The same, after the tuned one if there is one.
std::vector<codegen::GemmSchedule> ranked_schedules(const Product& product,
                                                    const DeviceInfo& device);

/// Completes the product's spec and tiles with the config's schedule, the tuned one or the default.
/// Allocates only for a problem that this thread has not seen lately.
/// A refusal calls the config's schedule `option`.
void choose_schedule(Product& product, const DeviceInfo& device,
                     const char* option = "gemm_schedule");

/// Gives a product that has its target another schedule, and the tiles that go with it.
void use_schedule(Product& product, const codegen::GemmSchedule& schedule);

TuningSizes tuning_sizes(const Product& product, const DeviceInfo& device);

}  // namespace tilecast::runtime
