#include "runtime/support/error.h"
#include "runtime/tuning/format.h"
#include "tests/fuzz/target.h"

bool tilecast::fuzz::accepts(std::string_view input) {
  runtime::ParsedTuning parsed;
  try {
    parsed = runtime::parse_tuning(input);
  } catch (const runtime::Error&) {
    return false;
  }
  const std::string merged = runtime::merge_tuning("", input);
  require(runtime::parse_tuning(merged).choices.empty() == parsed.choices.empty(),
          "what is saved can be read");
  return parsed.ignored.empty();
}
