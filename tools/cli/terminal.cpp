#include "tools/cli/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

namespace tilecast::cli {
namespace {

constexpr size_t longest_text = 240;
constexpr size_t first_column_width = 11;

size_t progress_width = 0;
std::vector<std::string> past_warnings;

void clear_progress() {
  if (progress_width != 0) fmt::print(stderr, "\r{:{}}\r", "", std::exchange(progress_width, 0));
}

}  // namespace

void fail_with_errno(std::string_view action, std::string_view subject) {
  fail("cannot {} {}: {}", action, subject, std::strerror(errno));
}

std::string printable(std::string_view text) {
  const std::string quoted = nlohmann::json(text.substr(0, longest_text))
                                 .dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  return quoted.substr(1, quoted.size() - 2) + (text.size() > longest_text ? "..." : "");
}

std::string printable_message(std::string_view text) {
  std::string line;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte == '\n' || byte == '\t') {
      line += ' ';
    } else if (byte < 0x20 || byte == 0x7F) {
      line += fmt::format("\\u{:04x}", byte);
    } else if (byte == 0xC2 && i + 1 < text.size() && static_cast<uint8_t>(text[i + 1]) < 0xA0) {
      // U+0080 to U+009F are control characters too.
      line += fmt::format("\\u{:04x}", static_cast<uint8_t>(text[++i]));
    } else {
      line += text[i];
    }
  }
  return line;
}

std::string byte_count(uint64_t bytes) {
  const auto count = static_cast<double>(bytes);
  if (count >= 1e9) return fmt::format("{:.2f} GB", count / 1e9);
  if (count >= 1e6) return fmt::format("{:.1f} MB", count / 1e6);
  if (count >= 1e3) return fmt::format("{:.1f} kB", count / 1e3);
  return fmt::format("{} bytes", bytes);
}

void print_line(std::string_view line) {
  clear_progress();
  fmt::print("{}\n", line);
  if (std::fflush(stdout) != 0) fail_with_errno("write to", "standard output");
}

void report(std::string_view kind, std::string_view message) {
  clear_progress();
  std::fputs(fmt::format("tilecast: {}: {}\n", kind, message).c_str(), stderr);
  if (kind == "warning") past_warnings.emplace_back(message);
}

void repeat_warnings() {
  for (const std::string& message : std::exchange(past_warnings, {}))
    report("warning, again", message);
}

void show_progress(std::string_view text) {
  if (isatty(STDERR_FILENO) == 0) return;
  progress_width = std::max(progress_width, text.size());
  fmt::print(stderr, "\r{:{}}", text, progress_width);
}

Table::Table(const std::vector<std::string>& titles) {
  std::string rule = "|";
  for (const std::string& title : titles) {
    // Counts characters, not the continuation bytes of UTF-8.
    const size_t width = std::ranges::count_if(title, [](char c) { return (c & 0xC0) != 0x80; });
    widths_.push_back(widths_.empty() ? std::max(width, first_column_width) : width);
    rule += std::string(widths_.back() + 2, '-') + '|';
  }
  print_row(titles);
  print_line(rule);
}

void Table::print_row(const std::vector<std::string>& cells) const {
  std::string line = fmt::format("| {:<{}} |", cells.front(), widths_.front());
  for (size_t i = 1; i < cells.size(); ++i) line += fmt::format(" {:>{}} |", cells[i], widths_[i]);
  print_line(line);
}

}  // namespace tilecast::cli
