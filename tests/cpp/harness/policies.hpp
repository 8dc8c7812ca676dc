#pragma once

#include <eachwise/plan/tuning.hpp>
#include <vector>

namespace test {

/// Every value of each field of a policy, with every load method.
inline std::vector<eachwise::policy> policies() {
  using enum eachwise::load_method;
  std::vector<eachwise::policy> all;
  for (const auto load : {vectors, table}) {
    all.push_back({.threads = 32, .vectors = 1, .load = load});
    all.push_back({.threads = 96, .vectors = 2, .vector_bytes = 32, .load = load});
    all.push_back({.threads = 128, .vectors = 4, .load = load, .dependent_launch = false});
    all.push_back({.threads = 1024, .vectors = 8, .load = load});
    all.push_back({.threads = 256, .vectors = 2, .load = load, .persistent = true});
  }
  return all;
}

}  // namespace test
