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

/// Synthetic lists, and the parameters of the models in a file of the form {"name": [[dimension, ...], ...], ...}.
std::vector<workload> list_workloads(const std::string& model_shapes);

}  // namespace bench
