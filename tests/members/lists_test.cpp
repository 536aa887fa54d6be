#include <algorithm>
#include <deque>
#include <map>

#include "tests/runtime/driver.h"
#include "tests/support/drawn_case.h"
#include "tests/support/recipes.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

/// The first member's config serves all.
struct ListJob {
  explicit ListJob(const std::vector<Case>& cases) {
    for (const Case& c : cases) {
      const QuantizeJob& job = members.emplace_back(c);
      inputs.push_back(job.input.handle());
      outputs.push_back(job.output.handle());
    }
  }

  tilecast_status quantize(tilecast_stream stream = nullptr) const {
    return tilecast_quantize_list(inputs.data(), outputs.data(), inputs.size(),
                                  members[0].config.handle(), stream);
  }

  /// Calls `visit(job, result)`. Empty members do not count towards the random bits' index.
  template <typename Visit>
  void for_each_result(Visit visit) const {
    int64_t filled = 0;
    for (const QuantizeJob& job : members) {
      visit(job, job.expected_for(job.values, filled));
      if (!job.values.codes.empty()) ++filled;
    }
  }

  void expect_quantized() const {
    for_each_result([](const QuantizeJob& job, const Result& result) {
      if (!testing::Test::HasFailure()) {
        EXPECT_TRUE(job.holds(result, &job.values));
        EXPECT_TRUE(job.wide.untouched());
      }
    });
  }

  void expect_dequantizes() const {
    std::map<const QuantizeJob*, DeviceMatrix> restored;
    std::vector<Tensor> tensors;
    TensorList handles;
    for (const QuantizeJob& job : members) {
      const Case& c = job.description;
      const auto entry = restored.emplace(
          &job, DeviceMatrix::output(c.wide_dtype, c.rows(), c.width(), c.wide_placement));
      tensors.emplace_back(make_tensor())
          .set_slot(TILECAST_SLOT_DATA, entry.first->second.buffer());
      handles.push_back(tensors.back().handle());
    }
    dequantize_list(outputs, handles);
    for_each_result([&](const QuantizeJob& job, const Result& result) {
      const Case& c = job.description;
      EXPECT_TRUE(restored.at(&job).holds(
          reference::dequantize(c.scheme.rowwise ? result.rowwise : result.columnwise,
                                dequantizing_scheme(c, result), c.wide_dtype)))
          << c;
    });
  }

  void expect_amax() const {
    compute_amax_list(inputs, outputs, members[0].config);
    for_each_result([](const QuantizeJob& job, const Result& result) {
      EXPECT_TRUE(job.amax.holds(Matrix::scalar(result.amax))) << job.description;
      if (job.description.columnwise_amax) {
        EXPECT_TRUE(job.columnwise_amax.holds(Matrix::scalar(result.columnwise_amax)))
            << job.description;
      }
      EXPECT_TRUE(job.data.untouched());
    });
  }

  bool untouched() const {
    return std::ranges::all_of(members, [](const auto& job) -> bool { return job.untouched(); });
  }

  std::deque<QuantizeJob> members;
  TensorList inputs;
  TensorList outputs;
};

std::vector<Case> with_rows(Case c, const std::vector<int64_t>& rows) {
  std::vector<Case> cases;
  for (const int64_t count : rows) {
    c.shape = {count, 256};
    ++c.seed;
    cases.push_back(c);
  }
  return cases;
}

using ListProduct = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(, ListProduct, testing::Range(0, 12));

TEST_P(ListProduct, EachMemberEqualsThePlainResult) {
  Random random = random_for(3, GetParam());
  const Case format = draw_format(GetParam(), random);
  const reference::Block steps = shape_steps(format.scheme);
  const bool same_width = random.one_in(2);
  const bool aligned = random.one_in(2);
  const int64_t step = aligned ? 16 : 1;
  // More than two launches hold, with the empty ones left out.
  std::vector<Case> cases(160, format);
  for (size_t index = 0; index < cases.size(); ++index) {
    Case& c = cases[index];
    const int64_t rows = index % 9 == 0 ? 0 : random.between(1, index % 20 == 1 ? 300 : 20);
    const int64_t width = same_width ? 150 : random.between(0, 300);
    c.shape = {reference::round_up(rows, std::max(step, steps.rows)),
               reference::round_up(width, std::max(step, steps.width))};
    c.seed += index;
    if (c.amax) *c.amax *= static_cast<float>(1 + index % 3);
    if (c.scheme.scale) *c.scheme.scale *= static_cast<float>(1 + index % 3);
    for (Placement* placement : {&c.wide_placement, &c.data_placement, &c.columnwise_placement}) {
      *placement = aligned ? Placement{0, 16 * random.between(0, 2)} : draw_placement(random);
    }
  }
  const ListJob job(cases);
  ASSERT_EQ(job.quantize(), TILECAST_OK) << tilecast_last_error() << "\n  in " << format;
  job.expect_quantized();
  if (HasFailure()) return;
  if (!reference::is_wide(format.scheme.dtype)) job.expect_dequantizes();
  if (format.amax && GetParam() % 2 == 1) ListJob(cases).expect_amax();
}

const Case blocks{.scheme = blocks_1x128, .amax = 1};

TEST(Lists, AnyCountAroundALaunch) {
  for (const size_t count : {1, 63, 64, 65}) {
    const ListJob job(with_rows(blocks, std::vector<int64_t>(count, 3)));
    check(job.quantize());
    job.expect_quantized();
  }
  ListJob(with_rows(blocks, std::vector<int64_t>(65, 3))).expect_amax();
}

TEST(Lists, NoMembersOrOnlyEmptyOnesSucceed) {
  EXPECT_EQ(tilecast_quantize_list(nullptr, nullptr, 0, nullptr, nullptr), TILECAST_OK);
  EXPECT_EQ(tilecast_dequantize_list(nullptr, nullptr, 0, nullptr), TILECAST_OK);
  EXPECT_EQ(tilecast_compute_amax_list(nullptr, nullptr, 0, nullptr, nullptr), TILECAST_OK);
  const ListJob job(with_rows(blocks, {0, 0}));
  check(job.quantize());
  EXPECT_TRUE(job.untouched());
}

TEST(Lists, CanBeCaptured) {
  TILECAST_SKIP_WITHOUT_GPU();
  const SideStream stream;
  const ListJob job(with_rows({.scheme = current_scaling}, std::vector<int64_t>(70, 3)));
  const Graph graph(stream, [&] { check(job.quantize(stream.get())); });
  EXPECT_TRUE(job.untouched());
  graph.replay();
  job.expect_quantized();
}

// The bad member belongs to the second launch, so the first must not have run.
TEST(Lists, ABadMemberIsRefusedByIndexBeforeAnyLaunch) {
  constexpr size_t bad = 67;
  for (int fault = 0; fault < 8; ++fault) {
    std::vector<Case> cases = with_rows(blocks, std::vector<int64_t>(70, 3));
    if (fault == 0) cases[bad].wide_dtype = fp16;
    if (fault == 1) cases[bad].scheme.dtype = e5m2;
    if (fault == 2) cases[bad].scheme.recipe = TILECAST_RECIPE_PER_GROUP;
    if (fault == 3) cases[bad].scheme.layout = TILECAST_SCALES_PADDED;
    if (fault == 4) cases[bad].amax.reset();
    ListJob job(cases);
    if (fault == 5) job.members[bad].output.clear_slot(TILECAST_SLOT_SCALE_INV);
    if (fault == 6) job.members[bad].input.set_attribute(TILECAST_TENSOR_MEMBERS, 3);
    if (fault == 7) job.outputs[bad] = nullptr;
    const auto status =
        fault == 7 ? TILECAST_ERROR_INVALID_HANDLE : TILECAST_ERROR_INVALID_ARGUMENT;
    EXPECT_TRUE(refused(job.quantize(), {"67"}, status)) << fault;
    EXPECT_TRUE(job.untouched()) << fault;
  }
}

TEST(Lists, RefusesNullArraysAndFusions) {
  ListJob job(with_rows(blocks, {3, 5}));
  EXPECT_TRUE(refused(tilecast_quantize_list(nullptr, job.outputs.data(), 2, nullptr, nullptr),
                      {"inputs"}));
  EXPECT_TRUE(refused(tilecast_quantize_list(job.inputs.data(), nullptr, 2, nullptr, nullptr),
                      {"outputs"}));
  job.members[0].config.set_int(TILECAST_CONFIG_ACTIVATION, TILECAST_ACTIVATION_RELU);
  EXPECT_TRUE(refused(job.quantize(), {"activation", "list"}, TILECAST_ERROR_UNSUPPORTED));
  EXPECT_TRUE(job.untouched());
}

}  // namespace
}  // namespace tilecast::test
