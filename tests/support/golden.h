// What Transformer Engine wrote for one input. The file is not part of this project; the tests
// that use it are skipped unless TILECAST_TEST_GOLDEN names the folder that holds it.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "tests/reference/quantize.h"

namespace tilecast::test {

struct GoldenCase {
  std::string name;
  reference::Scheme scheme;
};

std::vector<GoldenCase> golden_cases();

class GoldenTest : public testing::Test {
 protected:
  void SetUp() override;

  /// "input", and "CASE.SLOT" for each output.
  std::map<std::string, reference::Matrix> golden_;
};

}  // namespace tilecast::test
