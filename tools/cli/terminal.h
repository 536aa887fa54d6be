// Results go to standard output; notes, warnings, errors and progress to standard error.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tilecast::cli {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// Throws "cannot `action` `subject`: " and the text of errno.
[[noreturn]] void fail_with_errno(std::string_view action, std::string_view subject);

/// Text from a file as ASCII with no control characters, cut short if it is very long.
std::string printable(std::string_view text);

/// A message in UTF-8, whole, on one line and with its control characters escaped.
std::string printable_message(std::string_view text);

/// "548.1 MB".
std::string byte_count(uint64_t bytes);

void print_line(std::string_view line = "");

/// Prints "tilecast: `kind`: `message`".
void report(std::string_view kind, std::string_view message);

/// Prints the warnings so far again, after output that has pushed them off the screen.
void repeat_warnings();

/// On a terminal, shows `text` until the next thing is printed.
void show_progress(std::string_view text);

/// A Markdown table, printed as its rows come. The first column is text, the others numbers.
class Table {
 public:
  explicit Table(const std::vector<std::string>& titles);
  void print_row(const std::vector<std::string>& cells) const;

 private:
  std::vector<size_t> widths_;
};

}  // namespace tilecast::cli
