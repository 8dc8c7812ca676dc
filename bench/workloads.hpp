// The sizes that rows run at.
#pragma once

#include <string>
#include <vector>

namespace bench {

struct workload {
  std::string name;
  std::vector<long long> sizes;
};

workload one_array(int log2_elements);

/// The lists in the file that the Python benchmark reads too: {"name": [[dimension, ...], ...], ...}.
std::vector<workload> list_workloads(const std::string& path);

}  // namespace bench
