#include "workloads.hpp"

#include <fstream>
#include <stdexcept>

namespace bench {

workload one_array(int log2_elements) { return {"2^" + std::to_string(log2_elements), {1LL << log2_elements}}; }

std::vector<workload> list_workloads(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read the lists' shapes from " + path + "; pass --models FILE");
  std::vector<workload> workloads;
  int depth = 0;
  for (char c = 0; file >> c;) {
    if (c == '"') std::getline(file, workloads.emplace_back().name, '"');
    if (c == '[' && ++depth == 2) workloads.back().sizes.push_back(1);
    if (c == ']') --depth;
    if (long long dimension = 0; depth == 2 && c >= '0' && c <= '9' && file.unget() >> dimension) {
      workloads.back().sizes.back() *= dimension;
    }
  }
  return workloads;
}

}  // namespace bench
