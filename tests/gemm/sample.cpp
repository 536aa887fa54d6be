#include "tests/gemm/sample.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

namespace tilecast::test::products {
namespace {

std::vector<int64_t> sampled_schedules(const std::vector<int64_t>& all, Random& random) {
  if (all.size() == 1) return all;
  const int64_t other = all[random.between(1, std::ssize(all) - 1)];
  if (has_time_for_more_kernels()) return {all[0], other};
  return {random.one_in(3) ? all[0] : other};
}

}  // namespace

bool has_time_for_more_kernels() {
  return on_gpu() || std::getenv("TILECAST_TEST_MORE_KERNELS") != nullptr;
}

std::vector<Variant> variants(size_t turn) {
  std::vector<Variant> all{{TILECAST_MAIN_LOOP_HOPPER, TILECAST_ORIENTATION_TOKENS_ON_M},
                           {TILECAST_MAIN_LOOP_HOPPER, TILECAST_ORIENTATION_CHANNELS_ON_M},
                           {TILECAST_MAIN_LOOP_PORTABLE, TILECAST_ORIENTATION_TOKENS_ON_M},
                           {TILECAST_MAIN_LOOP_PORTABLE, TILECAST_ORIENTATION_CHANNELS_ON_M}};
  if (!has_hopper_loop()) all.erase(all.begin(), all.begin() + 2);
  if (has_time_for_more_kernels()) return all;
  return {all[turn % all.size()]};
}

std::vector<Variant> main_loops() {
  if (!has_hopper_loop()) return {{TILECAST_MAIN_LOOP_PORTABLE}};
  return {{TILECAST_MAIN_LOOP_HOPPER}, {TILECAST_MAIN_LOOP_PORTABLE}};
}

std::vector<Variant> variants(const Product& product, size_t turn) {
  if (!product.has_one_orientation()) return variants(turn);
  std::vector<Variant> all = main_loops();
  if (has_time_for_more_kernels()) return all;
  return {all[turn % all.size()]};
}

void expect_correct_in_sampled_kernels(Product product, size_t turn) {
  if (product.has_fp8_operands() && !has_fp8_mma_or_skips()) return;
  Job ordinary(product);
  product.exact = true;
  Job exact(product);
  Random random(product.seed + turn);
  for (const Variant variant : variants(product, turn)) {
    exact.use(variant);
    const std::vector<int64_t> all = exact.schedules();
    ASSERT_FALSE(all.empty()) << exact.product;
    for (const int64_t schedule : sampled_schedules(all, random)) {
      exact.use(variant, schedule);
      ordinary.use(variant, schedule);
      // Exact values say more about a fault, and one report is enough.
      const testing::AssertionResult result = exact.runs_correctly();
      EXPECT_TRUE(result ? ordinary.runs_correctly() : result);
    }
  }
}

int64_t schedule_with(Call call, const std::vector<std::string>& fields) {
  for (const int64_t schedule : call.schedules()) {
    call.use(call.product.variant, schedule);
    const std::string spec = call.spec();
    const auto has = [&](const std::string& field) {
      return spec.find(' ' + field + ' ') != std::string::npos;
    };
    if (std::ranges::all_of(fields, has)) return schedule;
  }
  throw std::invalid_argument("no schedule has " + testing::PrintToString(fields));
}

void SharedKernels::choose_for(Call& call) {
  call.use(variant_);
  const std::vector<int64_t> all = call.schedules();
  const auto known = std::ranges::find_first_of(used_, all);
  call.use(variant_, known != used_.end() ? *known : used_.emplace_back(all.at(0)));
}

testing::AssertionResult SharedKernels::run_correctly(const Product& product,
                                                      const Operands& operands) {
  if (product.has_fp8_operands() && !has_fp8_mma_or_skips()) return testing::AssertionSuccess();
  Job job(product, operands);
  choose_for(job);
  return job.runs_correctly();
}

}  // namespace tilecast::test::products
