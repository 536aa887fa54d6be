// The emulator defers asynchronous work, so a kernel that lacks any kind of wait fails.
#include "tests/gemm/sample.h"
#include "tests/runtime/process.h"

namespace tilecast::test::products {
namespace {

void run_in(tilecast_main_loop loop, Product product) {
  product.variant.loop = loop;
  product.exact = true;
  EXPECT_TRUE(Job(product).runs_correctly());
}

const Product thin{.n = 1024, .k = 1024, .rows = {128}};

/// Its tiles are staged for TMA, and each takes more steps than the ring has stages.
Product tall() {
  Product product{.n = 512, .k = 1024, .rows = {640}, .variant = {TILECAST_MAIN_LOOP_HOPPER}};
  for (const int64_t schedule : Call(product).schedules()) {
    if (schedule >= splits_digit) continue;
    product.schedule = schedule;
    if (Call(product).spec().find(" tokens=128 channels=128 ") != std::string::npos) break;
  }
  return product;
}

const Scenario portable_product("portable_product",
                                [] { run_in(TILECAST_MAIN_LOOP_PORTABLE, thin); });
const Scenario hopper_product("hopper_product", [] { run_in(TILECAST_MAIN_LOOP_HOPPER, thin); });
const Scenario staged_product("staged_product", [] { run_in(TILECAST_MAIN_LOOP_HOPPER, tall()); });

struct Wait {
  const char* name;
  const Scenario* scenario;
  /// A pattern of sed for the lines that wait.
  const char* lines;

  friend void PrintTo(const Wait& wait, std::ostream* stream) { *stream << wait.name; }
};

class GemmWaits : public ProcessTest, public testing::WithParamInterface<Wait> {};

TEST_F(GemmWaits, TheProductsAreRightWithAllOfThem) {
  EXPECT_THAT(run(hopper_product), Compiled());
  EXPECT_THAT(run(staged_product), Compiled());
  EXPECT_THAT(run(portable_product), Compiled());
}

INSTANTIATE_TEST_SUITE_P(
    , GemmWaits,
    testing::Values(Wait{"Copies", &portable_product, "wait_for_copies<stages"},
                    Wait{"FullStage", &hopper_product, "^    mbarrier_wait(ring.full"},
                    Wait{"EmptyStage", &hopper_product, "^        mbarrier_wait(ring.empty"},
                    Wait{"EarlierMmas", &staged_product, "wgmma_wait<1>"},
                    Wait{"LastMmas", &hopper_product, "wgmma_wait<0>"},
                    Wait{"EarlierStores", &staged_product, "leads) wait_for_stores"},
                    Wait{"LastStores", &staged_product, "!= 0) wait_for_stores"}),
    by_name);

TEST_P(GemmWaits, RemovingOneFailsTheProduct) {
  wrap_compiler(std::string("sed -i '/") + GetParam().lines + "/d' \"$1\"");
  const Outcome outcome = run(*GetParam().scenario);
  EXPECT_NE(outcome.status, 0);
  EXPECT_EQ(outcome.compiles, 1) << outcome;
}

}  // namespace
}  // namespace tilecast::test::products
