#include "workloads.hpp"

#include <fstream>
#include <random>
#include <stdexcept>

namespace bench {
namespace {

void add_models(std::vector<workload>& workloads, const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read the models' shapes from " + path + "; pass --models FILE");
  int depth = 0;
  for (char c = 0; file >> c;) {
    if (c == '"') std::getline(file, workloads.emplace_back().name, '"');
    if (c == '[' && ++depth == 2) workloads.back().sizes.push_back(1);
    if (c == ']') --depth;
    if (long long dimension = 0; depth == 2 && c >= '0' && c <= '9' && file.unget() >> dimension) {
      workloads.back().sizes.back() *= dimension;
    }
  }
}

}  // namespace

workload one_array(int log2_elements) { return {"2^" + std::to_string(log2_elements), {1LL << log2_elements}}; }

std::vector<workload> list_workloads(const std::string& model_shapes) {
  std::vector<workload> workloads{{"uniform50", std::vector(50, 262'144LL)},
                                  {"lora448", std::vector(448, 65'536LL)},
                                  {"odd200", std::vector(200, 0LL)},
                                  {"tiny10k", std::vector(10'000, 0LL)}};
  std::mt19937 random(0);
  for (long long& size : workloads[2].sizes) size = static_cast<long long>(random() % (1 << 19)) | 1;
  for (long long& size : workloads[3].sizes) size = static_cast<long long>(random() % 2048) + 1;
  add_models(workloads, model_shapes);
  return workloads;
}

}  // namespace bench
