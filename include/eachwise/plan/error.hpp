#pragma once

#include <stdexcept>
#include <string>

namespace eachwise {

/// Bad input, or a failure of CUDA. Bad input is refused before anything is written.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

inline void append(std::string& text, const char* part) { text += part; }
inline void append(std::string& text, const std::string& part) { text += part; }
inline void append(std::string& text, long long part) { text += std::to_string(part); }

/// Text and integers, joined.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw error(concat(parts...));
}

}  // namespace detail
}  // namespace eachwise
