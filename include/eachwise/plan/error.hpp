#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

namespace eachwise {

/// Bad input, or a failure of CUDA. Bad input is refused before anything is written.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// Text or an integer. Messages are joined by one function, since a template for each cost a second of compile time.
struct message_part {
  const char* text = nullptr;
  long long number = 0;

  // NOLINTBEGIN(misc-explicit-constructor)
  message_part(const char* part) : text(part) {}
  message_part(const std::string& part) : text(part.c_str()) {}
  template <class Integer>
    requires requires(Integer part) { part % 2; }
  message_part(Integer part) : number(static_cast<long long>(part)) {}
  // NOLINTEND(misc-explicit-constructor)
};

[[gnu::cold, gnu::noinline]] inline std::string join_parts(std::initializer_list<message_part> parts) {
  std::string text;
  for (const message_part& part : parts) {
    char digits[24];
    std::snprintf(digits, sizeof digits, "%lld", part.number);
    text += part.text != nullptr ? part.text : digits;
  }
  return text;
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  return join_parts({parts...});
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw error(join_parts({parts...}));
}

}  // namespace detail
}  // namespace eachwise
