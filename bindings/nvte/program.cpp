#include "bindings/nvte/program.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <map>
#include <mutex>
#include <string>

#include "bindings/nvte/error.h"
#include "tilecast/tilecast.hpp"

namespace tilecast::nvte {

std::string_view element_type(tilecast_dtype dtype) { return dtype_info(dtype).ir_name; }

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
    std::string source = text;
    for (const auto& [name, value] : blanks)
      boost::replace_all(source, fmt::format("${{{}}}", name), value);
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
