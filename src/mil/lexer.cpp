#include "mil/lexer.hpp"

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/utf8.hpp"

namespace aneext::mil {
namespace {

constexpr std::string_view kTruncated = "; is the file truncated?";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_word(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_word(char c) { return starts_word(c) || is_digit(c) || c == '@'; }

std::size_t number_length(std::string_view text) {
  std::size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool exponent_sign = (c == '+' || c == '-') &&
                               std::string_view("eEpP").find(text[length - 1]) != std::string::npos;
    if (!continues_word(c) && c != '.' && !exponent_sign) break;
  }
  return length;
}

// One printable character for each of `text`, so that a message is valid UTF-8 and a caret lines
// up.
std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    if (length == 0 || is_control(text.substr(0, length))) {
      out += text[0] == '\t' ? ' ' : '?';
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out;
}

void append_utf8(std::string& out, unsigned code) {
  if (code >= 0x800) out += static_cast<char>(0xe0U | code >> 12);
  if (code >= 0x80) out += static_cast<char>((code >= 0x800 ? 0x80U : 0xc0U) | (code >> 6 & 0x3fU));
  out += static_cast<char>(code >= 0x80 ? 0x80U | (code & 0x3fU) : code);
}

}  // namespace

bool is_identifier(std::string_view text) {
  return !text.empty() && starts_word(text[0]) &&
         std::ranges::all_of(text, [](char c) { return c != '@' && continues_word(c); });
}

Lexer::Lexer(std::string_view text, std::string file) : text_(text), file_(std::move(file)) {
  if (text_.starts_with("\xef\xbb\xbf")) text_.remove_prefix(3);
  const Token start = token_here(Token::Kind::End, 0);
  if (text_.size() > limits::kTextBytes) {
    reject(start, cat("the text passes the limit of ", limits::kTextBytes >> 20,
                      " MiB; keep large tensors in a weight file"));
  }
  current_ = scan();
  following_ = scan();
}

Token Lexer::next() { return std::exchange(current_, std::exchange(following_, scan())); }

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) reject_next(cat("'", text, "'"));
}

Token Lexer::expect(Token::Kind kind, std::string_view what) {
  if (current_.kind != kind) reject_next(what);
  return next();
}

void Lexer::enter(std::string_view open) {
  if (++depth_ > limits::kNesting) {
    reject(current_, cat("brackets nest deeper than the limit of ", limits::kNesting));
  }
  expect(open);
}

void Lexer::leave(std::string_view close) {
  expect(close);
  --depth_;
}

std::string Lexer::unescape(const Token& string) const {
  constexpr std::string_view kEscapes = "\"\\/nrt";
  constexpr std::string_view kMeanings = "\"\\/\n\r\t";
  std::string out;
  std::string_view rest = string.text.substr(1, string.text.size() - 2);
  while (!rest.empty()) {
    std::size_t length = character_length(rest);
    if (length == 0) reject(string, "this string is not UTF-8");
    unsigned code = 0;
    if (rest[0] != '\\') {
      out += rest.substr(0, length);
    } else if (const auto escape = kEscapes.find(rest[1]); escape != std::string_view::npos) {
      out += kMeanings[escape];
      length = 2;
    } else if (rest[1] == 'u' && rest.size() >= 6 &&
               std::from_chars(&rest[2], &rest[2] + 4, code, 16).ptr == &rest[2] + 4 &&
               (code < 0xd800 || code > 0xdfff)) {
      append_utf8(out, code);
      length = 6;
    } else {
      reject(string, "this string has an unknown escape");
    }
    rest.remove_prefix(length);
  }
  return out;
}

std::string Lexer::locate(const Token& token, std::string_view message) const {
  constexpr std::size_t kContext = 60;
  const auto offset = static_cast<std::size_t>(token.text.data() - text_.data());
  std::string_view before = text_.substr(0, offset).substr(offset - std::min(offset, kContext));
  before.remove_prefix(before.find_last_of("\r\n") + 1);
  before.remove_prefix(std::min(before.find_first_not_of(" \t"), before.size()));
  std::string_view after = text_.substr(offset, kContext);
  after = after.substr(0, after.find_first_of("\r\n"));
  const std::string lead = printable(before);
  const auto width = lead.size() - static_cast<std::size_t>(std::count_if(lead.begin(), lead.end(),
                                                                          continues_character));
  return cat(escape_name(file_), ":", token.line, ":", token.column, ": ", message, "\n    ", lead,
             printable(after), "\n    ", std::string(width, ' '), "^");
}

void Lexer::reject(const Token& token, std::string_view message) const {
  // A cut in the middle of a word shows as another fault, in one of the last tokens.
  const bool cut = position_ == text_.size() && (token.kind == Token::Kind::End ||
                                                 (!text_.ends_with('}') && !text_.ends_with('\n')));
  throw ParseError(locate(token, cat(message, cut ? kTruncated : "")), token.line, token.column);
}

void Lexer::reject_next(std::string_view expected) const {
  const std::string found = current_.kind == Token::Kind::End
                                ? "the end of the text"
                                : cat("'", printable(current_.text.substr(0, 40)), "'");
  reject(current_, cat("expected ", expected, ", found ", found));
}

Token Lexer::token_here(Token::Kind kind, std::size_t length) const {
  return {kind, text_.substr(position_, length), line_, column_};
}

void Lexer::advance(std::size_t count) {
  for (const std::size_t end = position_ + count; position_ < end; ++position_) {
    const char c = text_[position_];
    if (c == '\n' || (c == '\r' && text_.substr(position_, 2) != "\r\n")) {
      ++line_;
      column_ = 1;
    } else if (!continues_character(c)) {
      ++column_;
    }
  }
}

void Lexer::skip_blanks() {
  while (position_ < text_.size()) {
    const std::string_view rest = text_.substr(position_);
    if (rest[0] == ' ' || (rest[0] >= '\t' && rest[0] <= '\r')) {
      advance(1);
    } else if (rest.starts_with("//") || rest[0] == '#') {
      advance(std::min(rest.find_first_of("\r\n"), rest.size()));
    } else if (rest.starts_with("/*")) {
      const std::size_t end = rest.find("*/", 2);
      if (end == std::string_view::npos) {
        reject(token_here(Token::Kind::Symbol, 2), "this comment never ends");
      }
      advance(end + 2);
    } else {
      return;
    }
  }
}

std::size_t Lexer::string_length() const {
  for (std::size_t end = position_ + 1; end < text_.size() && text_[end] != '\n'; ++end) {
    if (text_[end] == '"') return end + 1 - position_;
    if (text_[end] == '\\') ++end;
  }
  const bool last_line = text_.find('\n', position_) == std::string_view::npos;
  reject(token_here(Token::Kind::String, 1),
         cat("this string never ends", last_line ? kTruncated : ""));
}

Token Lexer::scan() {
  skip_blanks();
  const std::string_view rest = text_.substr(position_);
  if (rest.empty()) return token_here(Token::Kind::End, 0);
  const char first = rest[0];
  Token token;
  if (starts_word(first)) {
    const auto length = std::find_if_not(rest.begin(), rest.end(), continues_word) - rest.begin();
    token = token_here(Token::Kind::Word, static_cast<std::size_t>(length));
  } else if (rest.starts_with("->")) {
    token = token_here(Token::Kind::Symbol, 2);
  } else if (is_digit(first) || first == '-' || first == '+' || first == '.') {
    token = token_here(Token::Kind::Number, number_length(rest));
  } else if (first == '"') {
    token = token_here(Token::Kind::String, string_length());
  } else {
    token = token_here(Token::Kind::Symbol, std::max<std::size_t>(character_length(rest), 1));
  }
  advance(token.text.size());
  return token;
}

}  // namespace aneext::mil
