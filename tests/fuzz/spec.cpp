#include "codegen/spec/kernel_spec.h"
#include "tests/fuzz/target.h"

bool tilecast::fuzz::accepts(std::string_view input) {
  std::string line;
  try {
    line = codegen::to_text(codegen::parse_spec(input));
  } catch (const codegen::SpecError&) {
    return false;
  }
  require(codegen::to_text(codegen::parse_spec(line)) == line, "a canonical line reads as itself");
  return true;
}
