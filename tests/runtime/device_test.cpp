#include <gmock/gmock.h>

#include <array>
#include <limits>

#include "tests/support/device.h"

namespace tilecast::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr tilecast_device emulator = TILECAST_DEVICE_EMULATOR;

int64_t fact(tilecast_device device, tilecast_device_attribute attribute) {
  int64_t value = -1;
  check(tilecast_device_get_attribute(device, attribute, &value));
  return value;
}

void expect_refusal(tilecast_status status, const char* text) {
  EXPECT_EQ(status, TILECAST_ERROR_INVALID_ARGUMENT) << text;
  EXPECT_THAT(tilecast_last_error(), HasSubstr(text));
}

TEST(DeviceFacts, OfTheEmulator) {
  EXPECT_EQ(fact(emulator, TILECAST_DEVICE_ID), emulator);
  for (const auto attribute : {TILECAST_DEVICE_COMPUTE_CAPABILITY, TILECAST_DEVICE_SM_COUNT,
                               TILECAST_DEVICE_MEMORY_BYTES, TILECAST_DEVICE_DRIVER_VERSION}) {
    EXPECT_EQ(fact(emulator, attribute), 0);
  }
}

TEST(DeviceFacts, BadArgumentsAreRefused) {
  int64_t value = 7;
  expect_refusal(tilecast_device_count(nullptr), "count is null");
  expect_refusal(tilecast_device_get_name(device(), nullptr), "name is null");
  expect_refusal(tilecast_device_get_attribute(-3, TILECAST_DEVICE_ID, &value), "device is -3");
  expect_refusal(tilecast_device_get_attribute(device(), tilecast_device_attribute{99}, &value),
                 "attribute is 99");
  expect_refusal(tilecast_get_counter(tilecast_counter{-1}, &value), "counter is -1");
  EXPECT_EQ(value, 7);
}

TEST(DeviceFacts, AGpuPastTheLastIsAnError) {
  int count = -1;
  check(tilecast_device_count(&count));
  const char* name = nullptr;
  EXPECT_EQ(tilecast_device_get_name(count, &name),
            count == 0 ? TILECAST_ERROR_UNAVAILABLE : TILECAST_ERROR_INVALID_ARGUMENT);
  EXPECT_THAT(tilecast_last_error(), HasSubstr(count == 0 ? "emulator" : "numbered 0 to"));
}

TEST(DeviceMemory, IsAlignedAndCanBeFilledAndCopiedEveryWay) {
  Memory first(5, device());
  const Memory second(5, device());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first.data()) % 256, 0);
  std::array<uint8_t, 5> host{1, 2, 3, 4, 5};
  first.copy_from(host.data(), host.size());
  check(tilecast_memory_fill(device(), static_cast<char*>(first.data()) + 1, 9, 3, nullptr));
  check(tilecast_memory_copy(device(), second.data(), first.data(), 5, nullptr));
  second.copy_to(host.data(), host.size());
  EXPECT_THAT(host, ElementsAre(1, 9, 9, 9, 5));
  check(tilecast_memory_copy(device(), host.data(), &host[4], 1, nullptr));
  EXPECT_EQ(host[0], 5);
}

TEST(DeviceMemory, ZeroBytesNeedNoAddress) {
  void* memory = &memory;
  check(tilecast_memory_allocate(device(), 0, &memory));
  EXPECT_EQ(memory, nullptr);
  EXPECT_EQ(tilecast_memory_copy(device(), nullptr, nullptr, 0, nullptr), TILECAST_OK);
  EXPECT_EQ(tilecast_memory_fill(device(), nullptr, 0, 0, nullptr), TILECAST_OK);
  EXPECT_EQ(tilecast_memory_free(device(), nullptr), TILECAST_OK);
}

TEST(DeviceMemory, BadAddressesAreRefused) {
  char byte = 0;
  expect_refusal(tilecast_memory_allocate(device(), 1, nullptr), "memory is null");
  expect_refusal(tilecast_memory_copy(device(), nullptr, &byte, 1, nullptr), "destination is null");
  expect_refusal(tilecast_memory_copy(device(), &byte, nullptr, 1, nullptr), "source is null");
  expect_refusal(tilecast_memory_fill(device(), nullptr, 0, 1, nullptr), "memory is null");
  void* memory = nullptr;
  check(tilecast_memory_allocate(emulator, 1, &memory));
  check(tilecast_memory_free(emulator, memory));
  expect_refusal(tilecast_memory_free(emulator, memory), "already freed");
}

TEST(DeviceMemory, TooMuchIsOutOfMemory) {
  void* memory = nullptr;
  EXPECT_EQ(tilecast_memory_allocate(emulator, std::numeric_limits<size_t>::max(), &memory),
            TILECAST_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(memory, nullptr);
}

}  // namespace
}  // namespace tilecast::test
