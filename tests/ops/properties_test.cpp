// Cases drawn from the whole product of shapes and options. Nothing shrinks a failure, because each
// step would cost a compile; its message gives the whole case.
#include <cstdlib>

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

/// A few for each recipe are quick; TILECAST_TEST_DRAWS asks for a longer search.
int draws() {
  const char* text = std::getenv("TILECAST_TEST_DRAWS");
  return text == nullptr ? 3 : std::stoi(text);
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

void draw_directions(Scheme& scheme, Random& random) {
  using enum Columnwise;
  scheme.columnwise = random.pick({no, transposed, untransposed});
  if (!scheme.has_columnwise()) return;
  scheme.rowwise = !random.one_in(3);
  const bool odd_groups = scheme.recipe == TILECAST_RECIPE_PER_GROUP &&
                          scheme.group_size % 16 != 0 && 128 % scheme.group_size != 0;
  const bool refused = odd_groups || (scheme.is_per_tensor() && scheme.current_scaling);
  scheme.hadamard = !refused && random.one_in(3);
}

/// Draws what selects the kernel.
Case draw_kernel(const Scheme& recipe, Random& random) {
  Case c{.scheme = recipe};
  Scheme& s = c.scheme;
  c.wide_dtype = random.pick(wide_dtypes);
  if (reference::is_fp8(s.dtype)) s.dtype = random.pick(fp8_dtypes);
  s.layout = random.pick(layouts_of(s.is_per_tensor() ? mxfp8 : s));
  s.group_size = draw_length(random, 1024);
  draw_directions(s, random);
  for (bool* option :
       {&s.power_of_two, &s.mx_floor, &s.nvfp4_2d, &s.nvfp4_reciprocal, &s.hides_nan}) {
    *option = random.one_in(3);
  }
  if (s.is_int4()) {
    s = recipe;
    s.group_size = random.pick(integer_groups);
    s.integer_scales = random.pick(wide_dtypes);
  }
  s.stochastic = s.dtype == e2m1 && random.one_in(3);
  if (s.stochastic && !random.one_in(4)) s.random_state.emplace();
  if (s.is_nvfp4()) s.current_scaling = random.one_in(3);
  if (s.is_nvfp4() && random.one_in(3)) s.global_amax.reset();
  c.keeps_scale = recipe.current_scaling && random.one_in(2);
  if (recipe.scale && random.one_in(3)) s.scale.reset();
  if (random.one_in(2)) c.amax = random.pick({0.0F, 1.5F});
  if (random.one_in(s.has_columnwise() ? 2 : 6)) c.columnwise_amax = random.pick({0.0F, 2.5F});
  if (random.one_in(3)) c.noop = 0;
  c.wide_placement = draw_placement(random);
  c.data_placement = draw_placement(random);
  c.columnwise_placement = draw_placement(random);
  const bool swizzled = s.layout >= TILECAST_SCALES_SWIZZLED_128X4;
  if (!s.is_per_tensor()) c.scale_placement = draw_placement(random);
  if (swizzled) c.scale_placement.gap = 0;
  const bool pairs =
      reference::is_paired(s.dtype) && (s.rowwise || s.columnwise == Columnwise::untransposed);
  c.shape = {draw_length(random, 600),
             reference::round_up(draw_length(random, 6000), pairs ? 2 : 1)};
  return c;
}

int64_t draw_rows(const Case& c, Random& random) {
  const int64_t rows = draw_length(random, std::min<int64_t>(200'000 / c.width(), 600));
  if (c.scheme.columnwise != Columnwise::transposed) {
    return reference::round_up(rows, c.scheme.hadamard ? 16 : 1);
  }
  // The alignment of the rows then selects the kernel, so it stays as first drawn.
  const int64_t remainder = c.scheme.hadamard ? 0 : c.rows() % 16;
  const int64_t aligned =
      remainder == 0 ? reference::round_up(rows, 16) : rows / 16 * 16 + remainder;
  return reference::round_up(aligned, c.scheme.dtype == e2m1 ? 2 : 1);
}

/// Draws what the kernel takes as arguments.
void draw_arguments(Case& c, Random& random) {
  c.shape = {draw_rows(c, random), c.width()};
  c.values = random.pick({Values::mixed, Values::mixed, Values::hostile});
  c.seed = random.between(0, 9999);
  c.scheme.amax_epsilon = random.pick({0.0F, 1e-4F});
  c.scheme.group_epsilon = random.pick({1e-10F, 0.0F, 1e-4F});
  if (random.one_in(4)) c.scheme.fp8_max = 240;
  if (c.scheme.scale) c.scheme.scale = static_cast<float>(random.between(1, 100'000)) / 777;
  if (c.scheme.global_amax)
    c.scheme.global_amax = static_cast<float>(random.between(1, 100'000)) / 77;
  if (c.scheme.random_state) c.scheme.random_state = {random.bits(), random.bits()};
  c.scheme.hadamard_signs = static_cast<uint16_t>(random.bits());
}

TILECAST_RECIPE_SUITE(Properties);

TEST_P(Properties, EveryDrawnCaseMatchesTheReference) {
  Random random(2 * GetParam().recipe +
                (GetParam().current_scaling || GetParam().has_zero_points() ? 1 : 0));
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
