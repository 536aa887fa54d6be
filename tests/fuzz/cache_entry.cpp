#include "runtime/jit/cache_entry.h"

#include "tests/fuzz/target.h"

bool tilecast::fuzz::accepts(std::string_view input) {
  const std::string key = "key";
  // As it is for the first line, and with a right checksum for the rest.
  runtime::decode_entry(key, input);
  const auto kernel = runtime::decode_entry(key, sealed_entry(input));
  if (!kernel) return false;
  constexpr std::int64_t side = std::int64_t{1} << 18;
  require(kernel->launch.blocks(side, side) > 0, "a kernel has a grid");
  const std::string again = runtime::encode_entry(key, *kernel);
  require(runtime::encode_entry(key, runtime::decode_entry(key, again).value()) == again,
          "an entry reads as it was written");
  return true;
}
