// The sum of each token's rows.
#pragma once

#include "runtime/ops/job.h"

namespace tilecast::runtime {

/// Refuses a slot that is not [tokens, top_k] with a top_k that combine can take.
void check_top_k(NamedSlot slots);

void prepare_combine(Job& job, NamedSlot rows, NamedSlot inverse_map, NamedSlot routing_weights,
                     NamedSlot output);

}  // namespace tilecast::runtime
