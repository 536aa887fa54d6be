#include <limits>

#include "tests/members/grouped_job.h"
#include "tests/runtime/driver.h"
#include "tests/support/drawn_case.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

void expect_round_trip(const GroupedJob& job, std::optional<int64_t> trusted = std::nullopt) {
  ASSERT_EQ(job.quantize(), TILECAST_OK) << tilecast_last_error();
  ASSERT_TRUE(job.quantized(trusted));
  if (reference::is_wide(job.plain.description.scheme.dtype)) return;
  ASSERT_EQ(job.dequantize(), TILECAST_OK) << tilecast_last_error();
  EXPECT_TRUE(job.dequantized(trusted));
}

void expect_amax(const GroupedJob& job, std::optional<int64_t> trusted = std::nullopt) {
  ASSERT_EQ(job.compute_amax(), TILECAST_OK) << tilecast_last_error();
  EXPECT_TRUE(job.has_amax(trusted));
}

std::string describe(const Grouping& grouping, const Partition& partition) {
  using testing::PrintToString;
  return (grouping.first_dims ? "first_dims " : "rows ") + PrintToString(partition.rows) +
         (grouping.last_dims ? " last_dims " : " widths ") + PrintToString(partition.widths) +
         (grouping.offsets ? " offsets " : " starts ") + PrintToString(partition.offsets) +
         " capacity " + PrintToString(partition.capacity) + " alignment " +
         PrintToString(grouping.alignment);
}

using GroupedProduct = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(, GroupedProduct, testing::Range(0, 24));

TEST_P(GroupedProduct, EachMemberEqualsThePlainResult) {
  Random random = random_for(2, GetParam());
  Case c = draw_format(GetParam(), random);
  const int form = (GetParam() + GetParam() / 12 * 3 + GTEST_FLAG_GET(random_seed)) % 4;
  Grouping grouping{.first_dims = form % 2 == 1,
                    .last_dims = form >= 2,
                    .offsets = random.one_in(2),
                    .alignment = random.pick({1, 1, 4, 16, 16})};
  const int64_t width = random.pick({46, 129, 160, 272});
  for (const int64_t members : {1, 3, 33, 64, 300}) {
    grouping.members = members;
    c.shape = {members > 3 ? 19 : 291, width};
    const Partition partition = draw_partition(c, grouping, random);
    SCOPED_TRACE(describe(grouping, partition));
    GroupedJob job(c, grouping, partition);
    ASSERT_NO_FATAL_FAILURE(expect_round_trip(job));
    if (!c.amax || GetParam() % 3 != 0) continue;
    job.repartition(partition);
    expect_amax(job);
  }
}

/// Both directions in padded layouts, whose room depends on how the members are cut.
Case training_case() {
  Case c{.scheme = mxfp8, .shape = {40, 72}, .amax = 0.5F};
  c.scheme.layout = TILECAST_SCALES_SWIZZLED_128X4;
  c.scheme.columnwise = Columnwise::transposed;
  return c;
}

constexpr Grouping by_rows{.members = 5};
constexpr Grouping anywhere{.members = 5, .last_dims = true, .offsets = true};

Partition back_to_back(const std::vector<int64_t>& rows, const std::vector<int64_t>& widths,
                       const std::vector<int64_t>& capacity) {
  Partition partition{rows, widths, {}, capacity};
  int64_t end = 0;
  for (size_t member = 0; member < rows.size(); ++member) {
    partition.offsets.push_back(end);
    end += rows[member] * widths[member];
  }
  return partition;
}

Partition with_rows(const Grouping& grouping, const std::vector<int64_t>& rows) {
  return back_to_back(rows, std::vector<int64_t>(rows.size(), 72),
                      grouping.last_dims ? std::vector<int64_t>{1, int64_t{200} * 72}
                                         : std::vector<int64_t>{200, 72});
}

// Every block scans all the dims, which takes the emulator minutes.
TEST(Grouped, TheMostMembers) {
  TILECAST_SKIP_WITHOUT_GPU();
  const Case c{.scheme = current_scaling, .shape = {2, 72}};
  const Grouping crowd{.members = 4096};
  Random random(1);
  expect_round_trip(GroupedJob(c, crowd, draw_partition(c, crowd, random)));
}

TEST(Grouped, ALargeJob) {
  const Case c{.scheme = mxfp8, .shape = {200, 1024}, .values = Values::ordinary};
  const Grouping experts{.members = 64};
  Random random(1);
  expect_round_trip(GroupedJob(c, experts, draw_partition(c, experts, random)));
}

TEST(Grouped, AllMembersMayBeEmpty) {
  for (const Grouping& grouping : {by_rows, anywhere}) {
    GroupedJob job(training_case(), grouping, with_rows(grouping, {0, 0, 0, 0, 0}));
    expect_round_trip(job);
    EXPECT_TRUE(job.untouched());
    expect_amax(job);
  }
}

TEST(Grouped, ACapacityOfNoRowsStillClearsTheAmax) {
  Partition partition = with_rows(by_rows, {0, 0, 0, 0, 0});
  partition.capacity[0] = 0;
  const GroupedJob job(training_case(), by_rows, partition);
  expect_round_trip(job);
  expect_amax(job);
}

TEST(Grouped, ThePlannedScalesSufficeForTheWorstCuts) {
  for (const auto& rows : {std::vector<int64_t>{1, 1, 1, 68, 129}, {0, 0, 200, 0, 0}}) {
    expect_round_trip(GroupedJob(training_case(), by_rows, with_rows(by_rows, rows)));
  }
  // A single row or column is nearly all padding.
  for (const Partition& partition :
       {back_to_back({1, 1, 1, 1, 1}, {129, 129, 129, 129, 3580}, {1, 4096}),
        back_to_back({129, 129, 129, 129, 3580}, {1, 1, 1, 1, 1}, {1, 4096})}) {
    expect_round_trip(GroupedJob(training_case(), anywhere, partition));
  }
}

constexpr int64_t most = std::numeric_limits<int64_t>::max();
constexpr int64_t least = std::numeric_limits<int64_t>::min();

TEST(Grouped, ANegativeSizeCountsAsEmpty) {
  for (const Grouping& grouping : {by_rows, anywhere}) {
    for (const int64_t size : {int64_t{-1}, -(int64_t{1} << 32) + 8, least}) {
      GroupedJob job(training_case(), grouping, with_rows(grouping, {0, 33, 0, 130, 7}));
      job.first_dims.write({size, 33, size, 130, 7});
      job.last_dims.write({72, 72, size, 72, 72});
      SCOPED_TRACE(size);
      expect_round_trip(job);
    }
  }
}

// The bad member is otherwise empty. As the last it must change nothing; before that, it must spare
// those in front of it and stay within the slots.
TEST(Grouped, AMemberThatDoesNotFitIsSkipped) {
  const auto expect_skipped = [](const Grouping& grouping, int64_t rows, int64_t width,
                                 int64_t offset) {
    for (const int64_t bad : {1, 4}) {
      const Partition good = with_rows(grouping, {33, 0, 130, 7, 0});
      Partition spoiled = good;
      spoiled.rows[bad] = rows;
      spoiled.widths[bad] = width;
      spoiled.offsets[bad] = offset;
      SCOPED_TRACE(describe(grouping, spoiled));
      for (const auto expect : {expect_round_trip, expect_amax}) {
        GroupedJob job(training_case(), grouping, good);
        job.first_dims.write(spoiled.rows);
        job.last_dims.write(spoiled.widths);
        job.offsets.write(spoiled.offsets);
        expect(job, bad == 4 ? std::nullopt : std::optional(bad));
      }
    }
  };
  constexpr int64_t used = int64_t{170} * 72;
  // Some of these wrap to small numbers in 32 or 64 bits.
  for (const int64_t size :
       {int64_t{31}, int64_t{1} << 31, (int64_t{1} << 32) + 1, (int64_t{1} << 61) + 1, most}) {
    expect_skipped(by_rows, size, 72, used);
    expect_skipped(anywhere, size, 72, used);
    expect_skipped(anywhere, 72, size, used);
  }
  expect_skipped(anywhere, int64_t{1} << 32, int64_t{1} << 32, used);
  for (const int64_t offset :
       {int64_t{-1}, (int64_t{199} * 72) + 1, (int64_t{1} << 32) + used, most, most - 71, least}) {
    expect_skipped(anywhere, 1, 72, offset);
  }
}

TEST(Grouped, OverlappingMembersStayWithinTheScales) {
  GroupedJob job(training_case(), anywhere, with_rows(anywhere, {0, 0, 0, 0, 0}));
  job.first_dims.write(std::vector<int64_t>(5, int64_t{200} * 72));
  job.last_dims.write({1, 1, 1, 1, 1});
  expect_round_trip(job, 0);
}

TEST(Grouped, ABrokenPromiseSparesTheMembersInFront) {
  Case c = training_case();
  c.shape = {32, 64};
  const Grouping aligned{.last_dims = true, .offsets = true, .alignment = 16};
  for (int broken = 0; broken < 3; ++broken) {
    GroupedJob job(c, aligned, back_to_back({32, 16, 0}, {64, 48, 0}, {1, 4096}));
    job.first_dims.write({32, 16, broken == 0 ? 17 : 16});
    job.last_dims.write({64, 48, broken == 1 ? 17 : 16});
    job.offsets.write({0, 2048, broken == 2 ? 3073 : 3072});
    expect_round_trip(job, 2);
  }
}

TEST(Grouped, FollowsTheNoopFlag) {
  const Case c{.scheme = current_scaling, .shape = {40, 72}, .keeps_scale = true, .noop = 1};
  const GroupedJob job(c, by_rows, with_rows(by_rows, {3, 0, 40, 9, 1}));
  check(job.quantize());
  check(job.compute_amax());
  EXPECT_TRUE(job.untouched());
}

TEST(Grouped, AReplayFollowsNewSizes) {
  TILECAST_SKIP_WITHOUT_GPU();
  const SideStream stream;
  for (const Case& c : {training_case(), Case{.scheme = current_scaling, .shape = {40, 72}}}) {
    for (const Grouping& grouping : {by_rows, anywhere}) {
      GroupedJob job(c, grouping, with_rows(grouping, {0, 0, 0, 0, 0}));
      const Graph graph(stream, [&] { check(job.quantize(stream.get())); });
      for (const auto& rows : {std::vector<int64_t>{40, 40, 40, 40, 40},
                               {0, 199, 0, 0, 1},
                               {0, 0, 0, 0, 0},
                               {1, 8, 63, 0, 5}}) {
        job.repartition(with_rows(grouping, rows));
        graph.replay();
        EXPECT_TRUE(job.quantized());
      }
    }
  }
}

}  // namespace
}  // namespace tilecast::test
