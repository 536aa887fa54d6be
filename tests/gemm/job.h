// A product with its operands in device memory, ready to run and to be compared with the reference.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/gemm/call.h"
#include "tests/gemm/reference.h"

namespace tilecast::test::products {

/// A call with memory for all that it reads.
class LoadedCall : public Call {
 public:
  LoadedCall(const Product& description, Operands values);

  /// Overwrites the tables on the device, and waits. Their lengths must stay the same.
  void write_tables(const Tables& tables) const;

  /// Adds the product and its kernel's spec to a failure.
  testing::AssertionResult explained(testing::AssertionResult result) const;

  Operands operands;

 private:
  void load(tilecast_tensor tensor, tilecast_slot slot, const Matrix& values,
            Placement placement = {});

  std::vector<DeviceMatrix> inputs_;
};

/// The same with an output, which starts as 0xFF between guard bytes.
class Job : public LoadedCall {
 public:
  explicit Job(const Product& description) : Job(description, Operands(description)) {}
  Job(const Product& description, Operands values);

  /// Fills the output with 0xFF again, and waits.
  void blank_output() const;
  ScaledMatrix read_output() const;

  /// To be called after a change to `operands`, which alone does not reach the device.
  void update_reference() { expected = multiply(product, operands); }

  /// Real rows are within the bounds, and nothing is written but those and padding rows.
  testing::AssertionResult matches_reference() const;
  /// Nothing is written outside the output's elements and scales.
  testing::AssertionResult guards_intact() const;
  /// Blanks the output, runs, and compares.
  testing::AssertionResult runs_correctly() const;

  Expected expected;

 private:
  testing::AssertionResult scales_are_in_place(const Matrix& grid) const;

  DeviceMatrix data_;
  DeviceMatrix scales_;
};

}  // namespace tilecast::test::products
