// The two kinds of error, and the text helpers that their messages are built with.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tecc {

/// The model, config or plugin cannot be compiled. The message names the cause.
class UserError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bug in tecc.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// The shortest text that reads back as `value`.
std::string format_number(double value);
std::string format_number(float value);

template <typename T>
std::string text_of(const T& value);

/// The items' texts with `separator` between them.
template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += text_of(item);
    first = false;
  }
  return text;
}

/// The text of a string, a number, a list, or anything that has a `to_string`.
template <typename T>
std::string text_of(const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(std::string_view(value));
  } else if constexpr (std::is_same_v<T, char>) {
    return std::string(1, value);
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return format_number(value);
  } else if constexpr (requires { value.begin(); }) {
    return '[' + join(value) + ']';
  } else {
    return to_string(value);
  }
}

template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  ((text += text_of(parts)), ...);
  return text;
}

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw UserError(cat(parts...));
}

template <typename... Parts>
[[noreturn]] void internal_error(const Parts&... parts) {
  throw InternalError(cat(parts...));
}

}  // namespace tecc

/// States an invariant of tecc itself.
#define TECC_ASSERT(condition) \
  ((condition) ? void(0) : ::tecc::internal_error(__FILE__, ":", __LINE__, ": " #condition))
