#include "codegen/user/text.h"

#include <fmt/format.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>

#include "codegen/dialect/marks.h"
#include "codegen/user/operations.h"
#include "codegen/user/plain_text.h"

namespace tilecast::codegen {
namespace {

using llvm::StringRef;

constexpr std::size_t max_token_bytes = 128;
constexpr std::size_t max_alias_bytes = 512;
constexpr int max_nesting = 16;

/// Builtin types and attributes that no program needs. Some recurse without brackets, and a
/// location would hide an error's own.
constexpr std::array<StringRef, 13> unused_syntax{
    "affine_map", "affine_set", "array",  "complex", "dense_resource", "distinct", "loc",
    "memref",     "opaque",     "sparse", "strided", "tuple",          "vector"};

struct Token {
  StringRef text;
  TextPlace place;
};

bool in_word(char c) { return llvm::isAlnum(c) || StringRef("_$.").contains(c); }

/// The token that `rest` starts with. Names end where MLIR ends them.
StringRef first_token(StringRef rest) {
  const char first = rest.front();
  std::size_t length = rest.starts_with("->") ? 2 : 1;
  if (in_word(first) || first == '@') length += rest.drop_front().take_while(in_word).size();
  if (StringRef("%!#").contains(first)) {
    const bool numbered = rest.size() > 1 && llvm::isDigit(rest[1]);
    const auto in_name = [&](char c) {
      return numbered ? llvm::isDigit(c) : in_word(c) || c == '-';
    };
    length += rest.drop_front().take_while(in_name).size();
  }
  return rest.take_front(length);
}

std::vector<Token> tokens_of(StringRef text) {
  std::vector<Token> tokens;
  for (unsigned number = 1; !text.empty(); ++number) {
    const auto [line, later] = text.split('\n');
    text = later;
    for (StringRef rest = line.ltrim(" \t"); !rest.empty();) {
      const StringRef token = first_token(rest);
      tokens.push_back({token, {number, static_cast<unsigned>(token.data() - line.data()) + 1}});
      rest = rest.drop_front(token.size()).ltrim(" \t");
    }
  }
  return tokens;
}

void check_word(const Token& token) {
  const StringRef word = token.text;
  // A type may follow its extents, as in 4x8xi32.
  const StringRef name = word.ltrim("0123456789x");
  const StringRef stem = word.rtrim("0123456789");
  if (llvm::is_contained(unused_syntax, name) ||
      (stem.ends_with("i") && word.size() - stem.size() > 2)) {
    reject_at(token.place, fmt::format("a program cannot use '{}'", name.str()));
  }
}

/// Comes before parsing, so that other operations' parsers do not run.
void check_operation_name(const Token& token) {
  const StringRef word = token.text;
  if (!llvm::isAlpha(word.front()) || !word.contains('.') || word == "func.func") return;
  if (find_operation(word) != nullptr ||
      llvm::is_contained<StringRef>(
          {tile::slice_name, tile::free_name, tile::accumulator_name, tile::result_name}, word))
    return;
  reject_at(token.place, fmt::format("'{}' is not an operation that programs can use", word.str()));
}

void check_token(const Token& token) {
  const char first = token.text.front();
  if (token.text.size() > max_token_bytes) {
    reject_at(token.place,
              fmt::format("a name or number is over the limit of {} bytes", max_token_bytes));
  }
  if (!llvm::isPrint(first)) {
    reject_at(token.place,
              fmt::format("unexpected byte {:#04x}; outside comments a program is ASCII",
                          static_cast<unsigned char>(first)));
  }
  if (first == '"') reject_at(token.place, "a program cannot have strings or the generic form");
  if (first == '^') reject_at(token.place, "a program is one block, with no label");
  // The parser makes room for as many results as %x#N asks for.
  if (first == '#' && (token.text.size() == 1 || !llvm::isAlpha(token.text[1]))) {
    reject_at(token.place, "a letter must follow '#'");
  }
  if (in_word(first)) check_word(token);
}

/// An alias is measured with the aliases in it written out, which also bounds its depth.
void check_structure(const std::vector<Token>& tokens) {
  llvm::StringMap<std::size_t> alias_bytes;
  std::size_t* defining = nullptr;
  int depth = 0;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const auto& [text, place] = tokens[i];
    const bool is_assigned = i + 1 < tokens.size() && tokens[i + 1].text == "=";
    check_token(tokens[i]);
    if (!is_assigned) check_operation_name(tokens[i]);
    if (StringRef("([{<").contains(text.front()) && ++depth > max_nesting) {
      reject_at(place, fmt::format("brackets nest deeper than the limit of {}", max_nesting));
    }
    if (StringRef(")]}>").contains(text.front()) && --depth < 0) {
      reject_at(place, fmt::format("'{}' closes nothing", text.str()));
    }
    const bool is_alias = StringRef("!#").contains(text.front());
    if (depth == 0 && is_alias && is_assigned) {
      defining = &alias_bytes[text];
    } else if (depth == 0 && text == "func.func") {
      defining = nullptr;
    } else if (defining != nullptr) {
      *defining += text.size() + alias_bytes.lookup(text);
      if (*defining > max_alias_bytes) {
        reject_at(place, fmt::format("written out, this alias is over the limit of {} bytes",
                                     max_alias_bytes));
      }
    }
  }
}

}  // namespace

void reject_at(TextPlace place, std::string_view reason) {
  constexpr std::size_t max_reason_bytes = 400;
  throw SpecError(fmt::format("line {}, column {}: {}", place.line, place.column,
                              reason.substr(0, max_reason_bytes)));
}

std::string screened_text(std::string_view text) {
  if (text.size() > max_program_bytes) {
    reject_at({}, fmt::format("the program is over the limit of {} bytes", max_program_bytes));
  }
  std::string clean = plain_text(text);
  check_structure(tokens_of(clean));
  return clean;
}

std::string name_at(std::string_view text, TextPlace place) {
  StringRef rest = text;
  for (unsigned line = 1; line < place.line; ++line) rest = rest.split('\n').second;
  return first_token(rest.substr(place.column - 1)).str();
}

}  // namespace tilecast::codegen
