// A wrong grouped tensor is refused by name, and nothing changes.
#include "tests/members/grouped_job.h"
#include "tests/support/edits.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

/// An odd seed gives the input dims slots too.
GroupedJob make_job(const Grouping& grouping = {}, uint64_t seed = 2) {
  const Case c{.scheme = mxfp8, .shape = {32, 64}, .seed = seed, .amax = 1};
  Random random(5);
  return {c, grouping, draw_partition(c, grouping, random)};
}

constexpr Grouping placed_freely{.last_dims = true, .offsets = true};
constexpr std::array dims_slots{std::pair{TILECAST_SLOT_FIRST_DIMS, "first_dims"},
                                std::pair{TILECAST_SLOT_LAST_DIMS, "last_dims"},
                                std::pair{TILECAST_SLOT_OFFSETS, "offsets"}};

testing::AssertionResult refuses(const GroupedJob& job, Words words,
                                 tilecast_status status = TILECAST_ERROR_INVALID_ARGUMENT) {
  if (auto result = refused(job.quantize(), words, status); !result) return result;
  return job.untouched();
}

TEST(GroupedRefusals, ASpoiledDimsSlot) {
  for (const auto& [slot, name] : dims_slots) {
    for (int fault = 0; fault < 4; ++fault) {
      GroupedJob job = make_job(placed_freely);
      edit_slot(job.output, slot, [&](Buffer& buffer) {
        if (fault == 0) buffer.dtype = TILECAST_DTYPE_INT32;
        if (fault == 1) --buffer.shape[0];
        if (fault == 2) buffer.data = static_cast<char*>(buffer.data) + 4;
        if (fault == 3) buffer.data = nullptr;
      });
      EXPECT_TRUE(refuses(job, {name})) << name << " " << fault;
    }
  }
}

TEST(GroupedRefusals, DimsOnTheHost) {
  TILECAST_SKIP_WITHOUT_GPU();
  std::array<int64_t, 3> on_host{};
  for (const auto& [slot, name] : dims_slots) {
    GroupedJob job = make_job(placed_freely);
    edit_slot(job.output, slot, [&](Buffer& buffer) { buffer.data = on_host.data(); });
    EXPECT_TRUE(refuses(job, {name}));
  }
}

TEST(GroupedRefusals, DimsThatDifferBetweenInputAndOutput) {
  const Integers other({1, 2, 3});
  for (const auto& [slot, name] : dims_slots) {
    GroupedJob job = make_job(placed_freely, 1);
    job.input.set_slot(slot, other.buffer());
    EXPECT_TRUE(refuses(job, {name}));
  }
}

TEST(GroupedRefusals, MemberCountsThatDiffer) {
  for (const int64_t members : {0, 2}) {
    GroupedJob job = make_job();
    job.input.set_attribute(TILECAST_TENSOR_MEMBERS, members);
    EXPECT_TRUE(refuses(job, {"member"})) << members;
  }
}

TEST(GroupedRefusals, RowsThatCannotBeSharedOut) {
  GroupedJob job = make_job({.first_dims = false});
  for (Tensor* tensor : {&job.input, &job.output}) {
    edit_slot(*tensor, TILECAST_SLOT_DATA, [](Buffer& buffer) { --buffer.shape[0]; });
  }
  EXPECT_TRUE(refuses(job, {"rows", "member"}));
}

TEST(GroupedRefusals, DataWithGapsBetweenRows) {
  GroupedJob job = make_job();
  edit_slot(job.input, TILECAST_SLOT_DATA, [](Buffer& buffer) { buffer.row_stride = 80; });
  EXPECT_TRUE(refuses(job, {"input", "dense"}));
}

TEST(GroupedRefusals, ASlotThatIsTooShort) {
  for (const auto& [slot, name] : {std::pair{TILECAST_SLOT_DATA, "output"},
                                   {TILECAST_SLOT_SCALE_INV, "output.scale_inv"},
                                   {TILECAST_SLOT_AMAX, "output.amax"}}) {
    GroupedJob job = make_job();
    edit_slot(job.output, slot, [](Buffer& buffer) { buffer.shape[0] /= 2; });
    EXPECT_TRUE(refuses(job, {name}));
  }
}

TEST(GroupedRefusals, AFusion) {
  GroupedJob job = make_job();
  job.plain.config.set_int(TILECAST_CONFIG_ACTIVATION, TILECAST_ACTIVATION_RELU);
  EXPECT_TRUE(refuses(job, {"activation", "grouped"}, TILECAST_ERROR_UNSUPPORTED));
}

TEST(GroupedRefusals, AnAttributeOutOfRange) {
  const Tensor tensor = make_tensor();
  for (const auto& [attribute, value] : {std::pair{TILECAST_TENSOR_MEMBERS, -1},
                                         {TILECAST_TENSOR_MEMBERS, 4097},
                                         {TILECAST_TENSOR_MEMBER_ALIGNMENT, 0},
                                         {TILECAST_TENSOR_MEMBER_ALIGNMENT, 12}}) {
    EXPECT_TRUE(refused(tilecast_tensor_set_attribute(tensor.handle(), attribute, value),
                        {std::to_string(value)}));
  }
}

}  // namespace
}  // namespace tilecast::test
