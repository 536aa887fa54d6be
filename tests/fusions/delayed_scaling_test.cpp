#include <algorithm>
#include <cmath>

#include "tests/support/cases.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

struct Update {
  int64_t length = 16;
  int64_t tensors = 37;
  tilecast_dtype dtype = e4m3;
  bool most_recent = false;
  float margin = 0;
  bool reduced = false;
  bool in_place = true;
  Placement placement = {};
};

struct State {
  Matrix history;
  Matrix scales;
  Matrix reduced;
};

/// Every fourth tensor has only edge values, so that they are also the history's largest.
State make_state(const Update& update) {
  Random random(update.length);
  const auto draw = [&](int64_t rows, bool edges) {
    Matrix matrix = Matrix::zeros(fp32, rows, update.tensors);
    for (int64_t tensor = 0; tensor < update.tensors; ++tensor) {
      const float edge = random.pick({0.0F, not_a_number, infinity, 1e-44F, 1e-37F, 3e38F});
      for (int64_t row = 0; row < rows; ++row) {
        const float usual = static_cast<float>(random.between(1, 1 << 24)) / 4099;
        if (edges && tensor % 4 == 3) {
          matrix.set(row, tensor, random.pick({edge, 0.0F}));
        } else {
          matrix.set(row, tensor,
                     edges && random.one_in(4) ? random.pick({0.0F, not_a_number}) : usual);
        }
      }
    }
    return matrix;
  };
  return {draw(update.length, true), draw(1, false), draw(1, true)};
}

State next_state(const State& old, const Update& update) {
  State next = old;
  const int64_t length = old.history.rows;
  for (int64_t tensor = 0; tensor < old.history.width; ++tensor) {
    float newest = old.history.value(0, tensor);
    if (update.reduced) {
      if (old.reduced.value(0, tensor) != 0) newest = old.reduced.value(0, tensor);
      if (newest == 0) continue;
    }
    float amax = newest;
    for (int64_t row = 1; row < length; ++row) {
      if (!update.most_recent) amax = std::fmax(amax, old.history.value(row, tensor));
      next.history.code(row - 1, tensor) = old.history.code(row, tensor);
    }
    next.history.set(length - 1, tensor, newest);
    next.history.set(0, tensor, 0);
    if (std::isfinite(amax) && amax > 0) {
      const float scale = reference::largest(update.dtype) * std::exp2(-update.margin) / amax;
      next.scales.set(0, tensor, std::min(scale, reference::largest(fp32)));
    }
  }
  return next;
}

struct UpdateJob {
  explicit UpdateJob(const Update& u) : UpdateJob(u, make_state(u)) {}
  UpdateJob(const Update& u, const State& start)
      : update(u),
        state(start),
        history(DeviceMatrix::output(start.history, u.placement)),
        scales(DeviceMatrix::output(start.scales)),
        reduced(DeviceMatrix::input(start.reduced)),
        new_history(DeviceMatrix::output(fp32, u.length, u.tensors)),
        new_scales(DeviceMatrix::output(fp32, 1, u.tensors)) {
    const std::array buffers{history.buffer(), scales.buffer({u.tensors}),
                             reduced.buffer({u.tensors}), new_history.buffer(),
                             new_scales.buffer({u.tensors})};
    for (const Buffer& buffer : buffers) {
      tensors.emplace_back(make_tensor()).set_slot(TILECAST_SLOT_DATA, buffer);
    }
    if (u.most_recent) config.set_int(TILECAST_CONFIG_MOST_RECENT_AMAX, 1);
    if (u.margin != 0) config.set_float(TILECAST_CONFIG_MARGIN, u.margin);
  }

  tilecast_status run() const {
    return tilecast_update_scales(
        tensors[0].handle(), tensors[1].handle(), update.reduced ? tensors[2].handle() : nullptr,
        update.in_place ? nullptr : tensors[3].handle(),
        update.in_place ? nullptr : tensors[4].handle(), update.dtype, config.handle(), nullptr);
  }

  void expect_step() {
    SCOPED_TRACE(testing::Message() << "[" << update.length << ", " << update.tensors
                                    << "] most_recent=" << update.most_recent << " reduced="
                                    << update.reduced << " in_place=" << update.in_place);
    ASSERT_EQ(run(), TILECAST_OK) << tilecast_last_error();
    state = next_state(state, update);
    EXPECT_TRUE((update.in_place ? history : new_history).holds(state.history));
    EXPECT_TRUE((update.in_place ? scales : new_scales).holds(state.scales));
    EXPECT_TRUE((update.in_place ? new_history : history).untouched());
    EXPECT_TRUE((update.in_place ? new_scales : scales).untouched());
    EXPECT_TRUE(reduced.untouched());
  }

  bool untouched() const {
    return history.untouched() && scales.untouched() && new_history.untouched() &&
           new_scales.untouched();
  }

  Update update;
  State state;
  DeviceMatrix history;
  DeviceMatrix scales;
  DeviceMatrix reduced;
  DeviceMatrix new_history;
  DeviceMatrix new_scales;
  /// In the order of the call's arguments.
  std::vector<Tensor> tensors;
  Config config;
};

Matrix column_of(std::initializer_list<float> values) {
  Matrix matrix = Matrix::zeros(fp32, std::ssize(values), 1);
  for (int64_t row = 0; row < matrix.rows; ++row) matrix.set(row, 0, values.begin()[row]);
  return matrix;
}

TEST(DelayedScaling, AWorkedExample) {
  for (const bool most_recent : {false, true}) {
    const UpdateJob job({.length = 4, .tensors = 1, .most_recent = most_recent, .margin = 1},
                        {column_of({2, 8, 3, 4}), column_of({1}), column_of({0})});
    check(job.run());
    EXPECT_TRUE(job.history.holds(column_of({0, 3, 4, 2})));
    EXPECT_TRUE(job.scales.holds(Matrix::scalar(most_recent ? 112 : 28)));
  }
}

TEST(DelayedScaling, EveryLengthAlgorithmAndForm) {
  Random random(1);
  for (const int64_t length : {1, 2, 16, 1024, 5000}) {
    for (const bool most_recent : {false, true}) {
      for (const bool reduced : {false, true}) {
        // The lengths between the least and the largest take half of the forms each.
        if ((length == 2 && most_recent != reduced) || (length == 1024 && most_recent == reduced)) {
          continue;
        }
        for (const bool in_place : {false, true}) {
          UpdateJob({.length = length,
                     .tensors = random.pick({33, 70}),
                     .dtype = random.pick(fp8_dtypes),
                     .most_recent = most_recent,
                     .margin = random.pick({0.0F, 1.0F, -2.0F, 0.5F}),
                     .reduced = reduced,
                     .in_place = in_place,
                     .placement = {random.between(0, 3), random.between(0, 3)}})
              .expect_step();
        }
      }
    }
  }
}

TEST(DelayedScaling, AnyNumberOfTensors) {
  for (const int64_t tensors : {0, 1, 3, 1000}) UpdateJob({.tensors = tensors}).expect_step();
}

TEST(DelayedScaling, AnAmaxLeavesTheHistoryAfterItsLength) {
  UpdateJob job({.length = 4, .tensors = 1},
                {column_of({7, 0, 0, 0}), column_of({1}), column_of({0})});
  for (int step = 0; step < 4; ++step) job.expect_step();
  EXPECT_TRUE(job.history.holds(column_of({0, 0, 0, 0})));
  job.expect_step();
  EXPECT_TRUE(job.scales.holds(Matrix::scalar(64)));
}

TEST(DelayedScaling, TheNewTensorsMayBeTheOldOnes) {
  UpdateJob job({.length = 5000, .in_place = false});
  job.tensors[3].set_slot(TILECAST_SLOT_DATA, job.tensors[0].slot(TILECAST_SLOT_DATA));
  job.tensors[4].set_slot(TILECAST_SLOT_DATA, job.tensors[1].slot(TILECAST_SLOT_DATA));
  check(job.run());
  const State next = next_state(job.state, job.update);
  EXPECT_TRUE(job.history.holds(next.history));
  EXPECT_TRUE(job.scales.holds(next.scales));
}

TEST(DelayedScaling, FollowsTheNoopFlag) {
  for (const float value : {1.0F, 0.0F}) {
    const DeviceMatrix noop = DeviceMatrix::input(Matrix::scalar(value));
    Tensor flag = make_tensor();
    flag.set_slot(TILECAST_SLOT_DATA, noop.buffer({1}));
    UpdateJob job(Update{});
    job.config.set_tensor(TILECAST_CONFIG_NOOP, flag);
    if (value == 0) {
      job.expect_step();
    } else {
      check(job.run());
      EXPECT_TRUE(job.untouched());
    }
  }
}

TEST(DelayedScaling, RefusesAWrongArgumentByName) {
  const std::array names{"history", "scales", "reduced_amax", "new_history", "new_scales"};
  for (size_t argument = 0; argument < names.size(); ++argument) {
    for (const int fault : {0, 1, 2}) {
      UpdateJob job({.reduced = true, .in_place = false});
      Buffer buffer = job.tensors[argument].slot(TILECAST_SLOT_DATA);
      if (fault == 0) buffer.dtype = bf16;
      if (fault == 1) buffer.data = static_cast<char*>(buffer.data) + 2;
      if (fault == 2 && argument == 0) buffer.shape[0] = 0;
      if (fault == 2 && argument != 0) --buffer.shape[0];
      job.tensors[argument].set_slot(TILECAST_SLOT_DATA, buffer);
      EXPECT_TRUE(refused(job.run(), {names[argument]})) << names[argument] << " " << fault;
      EXPECT_TRUE(job.untouched());
    }
  }
  const UpdateJob job({.dtype = bf16});
  EXPECT_TRUE(refused(job.run(), {"dtype"}));
  EXPECT_TRUE(job.untouched());
}

}  // namespace
}  // namespace tilecast::test
