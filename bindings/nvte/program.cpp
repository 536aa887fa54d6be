#include "bindings/nvte/program.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string>

#include "bindings/nvte/error.h"

namespace tilecast::nvte {
namespace {

std::string filled_in(std::string text, std::initializer_list<Blank> blanks) {
  for (const auto& [name, value] : blanks) {
    const std::string blank = fmt::format("${{{}}}", name);
    for (std::size_t at = 0; (at = text.find(blank, at)) != std::string::npos;) {
      text.replace(at, blank.size(), value);
    }
  }
  return text;
}

}  // namespace

std::string_view element_type(tilecast_dtype dtype) {
  static constexpr std::array<std::string_view, TILECAST_DTYPE_E2M1 + 1> types{
      "i8",   "i16",      "i32",    "i64",       "f32",     "f16",
      "bf16", "f8E4M3FN", "f8E5M2", "f8E8M0FNU", "f4E2M1FN"};
  return types.at(dtype);
}

Program::Program(const char* text, std::initializer_list<Blank> blanks) {
  using Key = std::pair<const char*, std::string>;
  static std::mutex mutex;
  // Never destroyed, so that calls work while the process exits.
  static auto& known = *new std::map<Key, tilecast_program>;
  Key key{text, {}};
  for (const Blank& blank : blanks) key.second.append(blank.value).push_back(' ');
  const std::scoped_lock lock(mutex);
  tilecast_program& handle = known[std::move(key)];
  if (handle == nullptr) {
    const std::string source = filled_in(text, blanks);
    check(tilecast_program_create(source.data(), source.size(), &handle));
  }
  handle_ = handle;
}

void Program::launch(Extents domain, std::initializer_list<tilecast_tensor> views,
                     std::initializer_list<double> scalars, cudaStream_t stream) const {
  const std::size_t count = std::ranges::find(views, nullptr) - views.begin();
  check(tilecast_program_launch(handle_, domain.rows, domain.width, views.begin(), count,
                                scalars.begin(), scalars.size(), stream));
}

}  // namespace tilecast::nvte
