#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace aneext::mil {

struct Token {
  enum class Kind : std::uint8_t { End, Word, Number, String, Symbol };

  Kind kind = Kind::End;
  std::string_view text;  ///< A string's has its quotes and escapes.
  int line = 1;
  int column = 1;  ///< In characters.
};

bool is_identifier(std::string_view text);

/// MIL text as tokens, with two of look-ahead. Every failure is a `ParseError` that shows the
/// place.
class Lexer {
 public:
  Lexer(std::string_view text, std::string file);

  const Token& peek() const { return current_; }
  const Token& peek_second() const { return following_; }
  Token next();

  /// Whether the next token is this word or symbol.
  bool at(std::string_view text) const { return current_.text == text; }
  bool accept(std::string_view text);
  void expect(std::string_view text);
  Token expect(Token::Kind kind, std::string_view what);

  /// Reads `open`, then items separated by commas, then `close`.
  template <class ReadItem>
  void list(std::string_view open, std::string_view close, const ReadItem& read_item) {
    enter(open);
    for (bool more = !at(close); more; more = accept(",") && !at(close)) read_item();
    leave(close);
  }

  /// As `expect`, for brackets: they count against the limit on nesting.
  void enter(std::string_view open);
  void leave(std::string_view close);

  std::string unescape(const Token& string) const;

  /// "file:line:column: message", and the text around the token.
  std::string locate(const Token& token, std::string_view message) const;
  [[noreturn]] void reject(const Token& token, std::string_view message) const;
  [[noreturn]] void reject_next(std::string_view expected) const;

 private:
  Token scan();
  void skip_blanks();
  void advance(std::size_t count);
  Token token_here(Token::Kind kind, std::size_t length) const;
  std::size_t string_length() const;

  std::string_view text_;
  std::string file_;
  std::size_t position_ = 0;
  int line_ = 1;
  int column_ = 1;
  int depth_ = 0;
  Token current_;
  Token following_;
};

}  // namespace aneext::mil
