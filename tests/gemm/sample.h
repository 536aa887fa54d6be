// Which of a product's many kernels the tests run. The emulator has time for only a few.
#pragma once

#include <string>
#include <vector>

#include "tests/gemm/job.h"

namespace tilecast::test::products {

/// The place value of the splits along k in a schedule's number.
inline constexpr int64_t splits_digit = 100'000'000;

/// On a GPU, or if TILECAST_TEST_MORE_KERNELS is set.
bool has_time_for_more_kernels();

/// Each main loop that the device has in each orientation; or else the one whose turn it is.
std::vector<Variant> variants(size_t turn);

/// Each main loop that the device has.
std::vector<Variant> main_loops();

/// variants(turn), or just their main loops if the product has only one orientation.
std::vector<Variant> variants(const Product& product, size_t turn);

/// Runs ordinary and exact values through those variants, each in its default schedule and one
/// drawn from the rest; or else in one of the two.
void expect_correct_in_sampled_kernels(Product product, size_t turn);

/// The first listed schedule whose spec has all of `fields`, such as "tokens=128". Throws if none.
int64_t schedule_with(Call call, const std::vector<std::string>& fields);

/// Gives products a schedule that an earlier one had where it can, so that they share kernels.
class SharedKernels {
 public:
  explicit SharedKernels(Variant variant) : variant_(variant) {}

  void choose_for(Call& call);
  testing::AssertionResult run_correctly(const Product& product, const Operands& operands);
  testing::AssertionResult run_correctly(const Product& product) {
    return run_correctly(product, Operands(product));
  }

 private:
  Variant variant_;
  std::vector<int64_t> used_;
};

/// A parameter of a test.
struct NamedProduct {
  std::string name;
  Product product;
  size_t turn = 0;

  friend void PrintTo(const NamedProduct& named, std::ostream* stream) { *stream << named.name; }
};

inline const testing::PrintToStringParamName by_name;

/// Numbers the turns, for INSTANTIATE_TEST_SUITE_P with by_name.
inline auto in_turn(std::vector<NamedProduct> products) {
  for (size_t turn = 0; turn < products.size(); ++turn) products[turn].turn = turn;
  return testing::ValuesIn(products);
}

}  // namespace tilecast::test::products
