#include "tilecast/pack.h"

#include <vector>

#include "runtime/api/kernels.h"
#include "runtime/manifest/pack_builder.h"
#include "runtime/pack/loaded.h"
#include "runtime/pack/pack.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;

namespace {

Pack open_pack(const char* path, const char* name = "path") {
  return Pack(Archive::from_file(&required(path, name)));
}

void add_input(PackRequest& request, const tilecast_pack_input& input, std::size_t index) {
  const auto value = [&] {
    return &required(input.value, fmt::format("inputs[{}].value", index).c_str());
  };
  switch (input.kind) {
    case TILECAST_PACK_SOURCE:
      return request.sources.push_back(value());
    case TILECAST_PACK_TARGET:
      return request.targets.push_back(value());
    case TILECAST_PACK_TUNING:
      request.tuning.emplace_back();
      if (input.value != nullptr) request.tuning.back() = input.value;
      return;
  }
  refuse("inputs[{}].kind is {}, which is not a tilecast_pack_input_kind", index,
         static_cast<int>(input.kind));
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

tilecast_status tilecast_pack_build(const tilecast_pack_input* inputs, size_t count, int threads,
                                    tilecast_pack_progress progress, void* context, char** bytes,
                                    size_t* size) {
  return guard(__func__, [&] {
    required(bytes, "bytes");
    required(size, "size");
    if (threads < 0) refuse("threads is {}, but must be positive, or 0 for every core", threads);
    PackRequest request;
    for (size_t i = 0; i < count; ++i) add_input(request, (&required(inputs, "inputs"))[i], i);
    request.threads = threads;
    request.progress = [&](int64_t done, int64_t total) {
      return progress == nullptr || progress(done, total, context) == 0;
    };
    hand_over(build_pack(request), bytes, size);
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
