#include "bindings/nvte/program.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "bindings/nvte/error.h"
#include "tilecast/tilecast.hpp"

namespace tilecast::nvte {

namespace {

std::string filled(std::string text, const Blanks& blanks) {
  for (const auto& [name, value] : blanks) {
    boost::replace_all(text, fmt::format("${{{}}}", name), value);
    if (!name.starts_with("if_")) continue;
    boost::replace_all(text, fmt::format("${{unless_{}}}", name.substr(3)),
                       value.empty() ? "//" : "");
  }
  for (std::size_t at = 0; (at = text.find("//", at)) != std::string::npos;)
    text.erase(at, text.find('\n', at) - at);
  char& last = text[text.find_last_not_of(" \n", text.find(')') - 1)];
  if (last == ',') last = ' ';
  return text;
}

}  // namespace

std::string_view element_type(tilecast_dtype dtype) { return dtype_info(dtype).ir_name; }

Program::Program(const char* text, const Blanks& blanks) {
  using Key = std::pair<const char*, std::string>;
  static std::mutex mutex;
  // Never destroyed, so that calls work while the process exits.
  static auto& known = *new std::map<Key, tilecast_program>;
  Key key{text, {}};
  for (const Blank& blank : blanks) key.second.append(blank.value).push_back(' ');
  const std::scoped_lock lock(mutex);
  tilecast_program& handle = known[std::move(key)];
  if (handle == nullptr) {
    const std::string source = filled(text, blanks);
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

void Program::run(Extents domain, const std::vector<View>& views,
                  std::initializer_list<double> scalars, cudaStream_t stream) const {
  std::deque<Native> natives;
  std::vector<tilecast_tensor> handles;
  for (const auto& [matrix, members] : views) {
    if (matrix.present())
      handles.push_back(natives.emplace_back(Description::of(matrix), members).handle());
  }
  check(tilecast_program_launch(handle_, domain.rows, domain.width, handles.data(), handles.size(),
                                scalars.begin(), scalars.size(), stream));
}

}  // namespace tilecast::nvte
