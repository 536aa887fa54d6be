#include "tilecast/pack.h"

#include <vector>

#include "runtime/api/kernels.h"
#include "runtime/pack/inspect.h"
#include "runtime/pack/loaded.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;

namespace {

Pack open_pack(const char* path, const char* name = "path") {
  return Pack(Archive::from_file(&required(path, name)));
}

}  // namespace

tilecast_status tilecast_pack_load_file(const char* path) {
  return guard(__func__, [&] { load_pack(open_pack(path)); });
}

tilecast_status tilecast_pack_load_memory(const void* bytes, size_t size) {
  return guard(__func__, [&] {
    const char* first = &required(static_cast<const char*>(bytes), "bytes");
    load_pack(Pack(Archive::from_memory({first, size})));
  });
}

tilecast_status tilecast_pack_merge(const char* const* paths, size_t count, char** bytes,
                                    size_t* size) {
  return guard(__func__, [&] {
    required(bytes, "bytes");
    required(size, "size");
    if (count == 0) refuse("count is 0, but must be at least 1");
    std::vector<Pack> packs;
    for (const char* path : std::span(&required(paths, "paths"), count)) {
      packs.push_back(open_pack(path, fmt::format("paths[{}]", packs.size()).c_str()));
    }
    hand_over(merge_packs(packs), bytes, size);
  });
}

tilecast_status tilecast_pack_verify(const char* path) {
  return guard(__func__, [&] { open_pack(path).verify(); });
}

tilecast_status tilecast_pack_describe(const char* path, char** json) {
  return guard(__func__, [&] {
    required(json, "json");
    hand_over(describe_pack(open_pack(path)), json, nullptr);
  });
}
