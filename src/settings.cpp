#include "settings.hpp"

namespace eachwise::detail::engine {

settings& current_settings() {
  static auto* const only = new settings;  // never destroyed: other threads may still run at exit
  return *only;
}

counters& counted() {
  static counters only;
  return only;
}

}  // namespace eachwise::detail::engine
