// Seeded draws from the product of dtypes, recipes, layouts, directions and options.
#pragma once

#include "tests/support/cases.h"

namespace tilecast::test {

/// For draw `index` of a suite. --gtest_random_seed=N selects other draws.
Random random_for(uint64_t suite, int index);

/// Has no shape or placements. Any twelve consecutive indices cover the recipes.
Case draw_format(int index, Random& random);

/// What the rows and width of a tensor must be multiples of.
reference::Block shape_steps(const Scheme& scheme);

/// Often the default, else aligned or not.
Placement draw_placement(Random& random);

/// The scheme under which what a call with the case has written is dequantized.
Scheme dequantizing_scheme(const Case& c, const Result& result);

}  // namespace tilecast::test
