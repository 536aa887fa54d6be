#include "tools/cli/checkpoint/json_limits.h"

#include <set>
#include <vector>

#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

using nlohmann::json;

/// A tensor takes one in an index, and about eight in a header.
constexpr size_t max_json_values = 2'000'000;

class LimitCheck : public json::json_sax_t {
 public:
  LimitCheck(const JsonLimits& limits, const std::string& subject)
      : limits_(limits), subject_(subject) {}

  bool null() override { return count(); }
  bool boolean(bool) override { return count(); }
  bool number_integer(number_integer_t) override { return count(); }
  bool number_unsigned(number_unsigned_t) override { return count(); }
  bool number_float(number_float_t, const string_t&) override { return count(); }
  bool string(string_t&) override { return count(); }
  bool binary(binary_t&) override { return count(); }
  bool start_object(size_t) override { return (keys_.empty() || count()) && enter(); }
  bool start_array(size_t) override { return count() && enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (limits_.refuses_repeated_keys && !keys_.back().insert(name).second) {
      fail("{} has a duplicate name, '{}'", subject_, printable(name));
    }
    return true;
  }

  bool parse_error(size_t, const std::string&, const json::exception& error) override {
    const std::string_view message = error.what();
    // Drops the library's "[json.exception...] ".
    fail("{} is not valid JSON: {}", subject_, printable(message.substr(message.find(' ') + 1)));
  }

 private:
  bool count() {
    if (keys_.empty()) fail("{} does not hold a JSON object", subject_);
    if (++values_ > max_json_values) {
      fail("{} is over the limit of {} JSON values", subject_, max_json_values);
    }
    return true;
  }

  bool enter() {
    if (keys_.size() == limits_.depth) {
      fail("{} is nested more than {} deep", subject_, limits_.depth);
    }
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  const JsonLimits& limits_;
  const std::string& subject_;
  size_t values_ = 0;
  /// Of each object or array that is open.
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

json parse_object_within(const JsonLimits& limits, const std::string& text,
                         const std::string& subject) {
  LimitCheck check(limits, subject);
  json::sax_parse(text, &check);
  return json::parse(text);
}

}  // namespace tilecast::cli
