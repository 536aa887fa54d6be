// Cases drawn from the whole product of shapes and options. Nothing shrinks a failure, because each
// step would cost a compile; its message gives the whole case.
#include <cstdlib>

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

/// A few for each recipe are quick; TILECAST_TEST_DRAWS asks for a longer search.
int draws() {
  const char* text = std::getenv("TILECAST_TEST_DRAWS");
  return text == nullptr ? 4 : std::stoi(text);
}

int64_t draw_length(Random& random, int64_t limit) {
  const int64_t unit = random.pick({1, 1, 2, 4, 8, 16, 128});
  const int64_t reach = limit >> random.between(0, 6);
  return unit * random.between(1, std::max<int64_t>(reach / unit, 1));
}

Placement draw_placement(Random& random) {
  const auto draw = [&] { return random.pick({0, 0, 0, 0, 1, 2, 4, 8, 16, 19}); };
  return {draw(), draw()};
}

/// Draws what selects the kernel.
Case draw_kernel(const Scheme& recipe, Random& random) {
  Case c{.scheme = recipe, .shape = {1, draw_length(random, 6000)}};
  c.wide_dtype = random.pick(wide_dtypes);
  c.scheme.dtype = random.pick(fp8_dtypes);
  c.scheme.layout = random.pick(scale_layouts);
  c.scheme.group_size = draw_length(random, 1024);
  c.scheme.power_of_two = random.one_in(3);
  c.keeps_scale = recipe.current_scaling && random.one_in(2);
  if (recipe.scale && random.one_in(3)) c.scheme.scale.reset();
  if (random.one_in(2)) c.amax = random.pick({0.0F, 1.5F});
  if (random.one_in(3)) c.noop = 0;
  c.wide_placement = draw_placement(random);
  c.data_placement = draw_placement(random);
  if (recipe.recipe != TILECAST_RECIPE_PER_TENSOR) c.scale_placement = draw_placement(random);
  return c;
}

/// Draws what the kernel takes as arguments.
void draw_arguments(Case& c, Random& random) {
  const int64_t rows = draw_length(random, std::min<int64_t>(200'000 / c.width(), 600));
  c.shape = {rows, c.width()};
  c.values = random.pick({Values::mixed, Values::mixed, Values::hostile});
  c.seed = random.between(0, 9999);
  c.scheme.amax_epsilon = random.pick({0.0F, 1e-4F});
  c.scheme.group_eps = random.pick({1e-10F, 0.0F, 1e-4F});
  if (random.one_in(4)) c.scheme.fp8_max = 240;
  if (c.scheme.scale) c.scheme.scale = static_cast<float>(random.between(1, 100'000)) / 777;
}

TILECAST_RECIPE_SUITE(Properties);

TEST_P(Properties, EveryDrawnCaseMatchesTheReference) {
  Random random(2 * GetParam().recipe + (GetParam().current_scaling ? 1 : 0));
  for (int draw = 0; draw < draws(); ++draw) {
    Case c = draw_kernel(GetParam(), random);
    for (int repeat = 0; repeat < 5; ++repeat) {
      draw_arguments(c, random);
      ASSERT_TRUE(converts_exactly(c));
    }
  }
}

}  // namespace
}  // namespace tilecast::test
