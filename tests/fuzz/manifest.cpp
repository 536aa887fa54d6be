#include "runtime/manifest/entry.h"
#include "runtime/support/error.h"
#include "tests/fuzz/target.h"

bool tilecast::fuzz::accepts(std::string_view input) try {
  runtime::parse_manifest(input, "input");
  return true;
} catch (const runtime::Error&) {
  return false;
}
