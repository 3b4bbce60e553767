#pragma once

#include <string_view>

namespace tecc::sim::ptx {

// Splits PTX into words, numbers, directives, strings and single punctuation marks.
class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) { advance(); }

  // The next token, which is empty at the end.
  std::string_view peek() const { return token_; }
  std::string_view take();
  bool take_if(std::string_view wanted);
  void expect(std::string_view wanted);
  void skip_line();
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  void advance();
  void skip_blanks();
  void skip_past(std::string_view end);
  char at(size_t position) const { return position < source_.size() ? source_[position] : '\0'; }

  std::string_view source_;
  std::string_view token_;
  size_t position_ = 0;
};

bool is_digit(char letter);

}  // namespace tecc::sim::ptx
