// Plans, run on other memory than they were made with.
#include "tilecast/plan.h"

#include <deque>
#include <functional>

#include "tests/moe/layer.h"
#include "tests/support/allocations.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

/// The memory of the slots of some tensors, in their order.
struct SlotMemory {
  explicit SlotMemory(const std::vector<tilecast_tensor>& tensors) {
    for (tilecast_tensor tensor : tensors) {
      for (const tilecast_slot slot :
           {TILECAST_SLOT_DATA, TILECAST_SLOT_SCALE_INV, TILECAST_SLOT_SCALE, TILECAST_SLOT_AMAX}) {
        tilecast_buffer buffer;
        check(tilecast_tensor_get_slot(tensor, slot, &buffer));
        if (buffer.data == nullptr) continue;
        regions.push_back({buffer.data, 1});
        addresses.push_back(buffer.data);
      }
    }
  }

  std::vector<tilecast_region> regions;
  std::vector<const void*> addresses;
};

class MadePlan {
 public:
  /// Runs nothing.
  MadePlan(const SlotMemory& memory, const std::function<void()>& calls) {
    check(tilecast_set_thread_mode(TILECAST_MODE_PREPARE, nullptr));
    check(tilecast_plan_begin());
    calls();
    check(tilecast_set_thread_mode(TILECAST_MODE_RUN, nullptr));
    check(tilecast_plan_end(memory.regions.data(), memory.regions.size(), &handle_));
  }
  MadePlan(const MadePlan&) = delete;
  MadePlan& operator=(const MadePlan&) = delete;
  ~MadePlan() { tilecast_plan_destroy(handle_); }

  tilecast_status run(const SlotMemory& memory) const {
    return tilecast_plan_run(handle_, memory.addresses.data(), memory.addresses.size(), nullptr);
  }

 private:
  tilecast_plan handle_ = nullptr;
};

/// A gated activation, quantized with current scaling: three kernels, and an operand inside
/// another.
struct Quantization {
  explicit Quantization(uint64_t seed, bool gated = true, int64_t rows = 37)
      : values(random_values(seed, rows, gated ? 256 : 128)),
        input(DeviceMatrix::input(values)),
        output(DeviceMatrix::output(e4m3, rows, 128)) {
    output.tensor.set_slot(TILECAST_SLOT_SCALE_INV, scale.buffer({1}))
        .set_slot(TILECAST_SLOT_AMAX, amax.buffer({1}));
    config.set_int(TILECAST_CONFIG_CURRENT_SCALING, 1);
    if (!gated) return;
    config.set_int(TILECAST_CONFIG_ACTIVATION, TILECAST_ACTIVATION_RELU)
        .set_int(TILECAST_CONFIG_GATED, 1);
  }
  static Matrix random_values(uint64_t seed, int64_t rows, int64_t width) {
    Random random(seed);
    Matrix matrix = Matrix::zeros(bf16, rows, width);
    for (int64_t i = 0; i < rows * width; ++i) {
      matrix.set(i / width, i % width, static_cast<float>(random.between(-99, 99)));
    }
    return matrix;
  }

  void run() const { quantize(input.tensor, output.tensor, config); }
  SlotMemory memory() const { return SlotMemory({input.tensor.handle(), output.tensor.handle()}); }
  testing::AssertionResult equals(const Quantization& other) const {
    if (auto result = scale.holds(other.scale.read()); !result) return result;
    return output.memory.holds(other.output.memory.read());
  }

  Matrix values;
  experts::Held input;
  experts::Held output;
  DeviceMatrix scale = DeviceMatrix::output(fp32, 1, 1);
  DeviceMatrix amax = DeviceMatrix::output(fp32, 1, 1);
  Config config;
};

SlotMemory memory_of(const experts::Layer& layer) {
  tilecast_tensor workspace = nullptr;
  check(tilecast_config_get_tensor(layer.config.handle(), TILECAST_CONFIG_WORKSPACE, &workspace));
  std::vector tensors{layer.input.tensor.handle(),
                      layer.ids.tensor.handle(),
                      layer.routing_weights.tensor.handle(),
                      layer.fc1_weights.handle(),
                      layer.fc2_weights.handle(),
                      layer.output.tensor.handle()};
  if (workspace != nullptr) tensors.push_back(workspace);
  return SlotMemory(tensors);
}

TEST(Plans, RunAsTheirCallsWouldAfterTheTensorsAreGone) {
  std::optional<Quantization> first(std::in_place, 1);
  const MadePlan plan(first->memory(), [&] { first->run(); });
  EXPECT_TRUE(first->output.memory.untouched());
  first.reset();
  const Quantization planned(2);
  const Quantization called(2);
  check(plan.run(planned.memory()));
  called.run();
  EXPECT_TRUE(planned.equals(called));
}

TEST(Plans, RunALayerWithABorrowedOrASuppliedWorkspace) {
  for (const bool supplies : {false, true}) {
    experts::Layer first({});
    experts::Layer second({});
    if (supplies) first.supply_workspace(), second.supply_workspace();
    second.set_ids(experts::uniform_ids(11, 3, 5, 7));
    const MadePlan plan(memory_of(first), [&] { check(first.run()); });
    check(plan.run(memory_of(second)));
    EXPECT_TRUE(second.matches_reference());
    EXPECT_TRUE(first.output.memory.untouched());
  }
}

TEST(Plans, HoldListsFillsAndOtherPlans) {
  const auto members = [](uint64_t seed) {
    std::deque<Quantization> all;
    for (int64_t i = 0; i < 66; ++i) all.emplace_back(seed + i, false, 1 + i % 3);
    return all;
  };
  const auto handles = [](const auto& all, experts::Held Quantization::* which) {
    std::vector<tilecast_tensor> tensors;
    tensors.reserve(all.size());
    for (const Quantization& member : all) tensors.push_back((member.*which).tensor.handle());
    return tensors;
  };
  const auto memory = [&](const auto& all) {
    std::vector tensors = handles(all, &Quantization::input);
    for (tilecast_tensor output : handles(all, &Quantization::output)) tensors.push_back(output);
    return SlotMemory(tensors);
  };
  const auto call = [&](const auto& all) {
    check(tilecast_quantize_list(handles(all, &Quantization::input).data(),
                                 handles(all, &Quantization::output).data(), all.size(),
                                 all[0].config.handle(), nullptr));
    check(tilecast_tensor_zero(all[1].output.tensor.handle(), nullptr));
  };
  const auto first = members(1), second = members(1), planned = members(100), called = members(100);
  const MadePlan inner(memory(first), [&] { call(first); });
  const MadePlan outer(memory(second), [&] { check(inner.run(memory(second))); });
  check(outer.run(memory(planned)));
  call(called);
  for (size_t i = 0; i < called.size(); ++i) EXPECT_TRUE(planned[i].equals(called[i])) << i;
  EXPECT_TRUE(planned[1].output.memory.holds(Matrix::zeros(e4m3, 2, 128)));
}

TEST(Plans, RefuseMemoryThatTheirChecksDidNotCover) {
  const Quantization job(1);
  const MadePlan plan(job.memory(), [&] { job.run(); });
  const auto with_output = [&](const void* address) {
    SlotMemory memory = job.memory();
    memory.addresses[1] = address;
    return plan.run(memory);
  };
  const auto* input = static_cast<const char*>(job.memory().addresses[0]);
  const auto* output = static_cast<const char*>(job.memory().addresses[1]);
  EXPECT_TRUE(refused(with_output(nullptr), {"addresses[1] is null"}));
  EXPECT_TRUE(refused(with_output(output + 8), {"output.data", "less aligned"}));
  EXPECT_TRUE(refused(with_output(input + 512), {"output.data would overlap input.data"}));
  if (on_gpu()) {
    alignas(16) static const char host[16] = {};
    EXPECT_TRUE(refused(with_output(host), {"addresses[1]", "GPU"}));
  }
  SlotMemory fewer = job.memory();
  fewer.addresses.pop_back();
  EXPECT_TRUE(refused(plan.run(fewer), {"3 addresses", "4 regions"}));
  EXPECT_TRUE(job.output.memory.untouched());
}

TEST(Plans, KeepMemoryThatWasSharedTogether) {
  const experts::Held matrix(DeviceMatrix::output(Quantization::random_values(1, 4, 64)));
  const experts::Held other(DeviceMatrix::output(bf16, 4, 64));
  tilecast_tensor one = matrix.tensor.handle();
  const MadePlan in_place(SlotMemory({one, one}),
                          [&] { check(tilecast_quantize(one, one, nullptr, nullptr)); });
  EXPECT_TRUE(refused(in_place.run(SlotMemory({one, other.tensor.handle()})), {"move together"}));
  check(in_place.run(SlotMemory({other.tensor.handle(), other.tensor.handle()})));
}

TEST(Plans, NeedARegionForEverySlotAndEndOnFailure) {
  const Quantization job(1);
  tilecast_plan plan = nullptr;
  EXPECT_TRUE(refused(tilecast_plan_end(nullptr, 0, &plan), {"not planning"}));
  check(tilecast_plan_begin());
  EXPECT_TRUE(refused(tilecast_plan_begin(), {"planning already"}));
  job.run();
  EXPECT_TRUE(refused(tilecast_plan_end(job.memory().regions.data(), 3, &plan),
                      {"output.amax", "none of the regions"}));
  check(tilecast_plan_begin());
  check(tilecast_plan_end(nullptr, 0, nullptr));
  EXPECT_EQ(plan, nullptr);
  EXPECT_TRUE(refused(tilecast_plan_run(plan, nullptr, 0, nullptr), {"plan is null"},
                      TILECAST_ERROR_INVALID_HANDLE));
}

TEST(Plans, AllocateNothingWhenTheyRun) {
  TILECAST_SKIP_WITHOUT_GPU();
  if (!counts_allocations()) GTEST_SKIP() << "needs a build without sanitizers";
  const experts::Layer first({});
  const experts::Layer second({});
  const MadePlan plan(memory_of(first), [&] { check(first.run()); });
  const SlotMemory memory = memory_of(second);
  check(plan.run(memory));
  const int64_t before = allocations();
  check(plan.run(memory));
  EXPECT_EQ(allocations(), before);
}

}  // namespace
}  // namespace tilecast::test
