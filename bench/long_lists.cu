#include <algorithm>
#include <chrono>
#include <cstdio>
#include <eachwise/eachwise.cuh>
#include <random>

#include "device_memory.hpp"
#include "long_lists.hpp"

namespace bench {
namespace {

namespace ew = eachwise;

constexpr int item_elements = 32;
constexpr int calls = 11;

/// x += y over items that lie in order of address, or in none. The median of the calls' times, up to their return.
double nanoseconds_an_item(int items, bool shuffled) {
  const std::size_t elements = std::size_t{item_elements} * items;
  const device_memory memory(2 * elements * sizeof(float));
  auto* const x = reinterpret_cast<float*>(memory.address());
  std::vector<float> values(2 * elements, 1);
  check_cuda(cudaMemcpy(x, values.data(), memory.bytes(), cudaMemcpyDefault));

  const std::vector<long long> sizes(items, item_elements);
  std::vector<float*> xs;
  std::vector<const float*> ys;
  for (std::size_t at = 0; at < elements; at += item_elements) {
    xs.push_back(x + at);
    ys.push_back(x + elements + at);
  }
  if (std::mt19937 random(0); shuffled) {
    std::ranges::shuffle(xs, random);
    std::ranges::shuffle(ys, random);
  }

  std::vector<double> times;
  for (int call = 0; call < calls; ++call) {
    check_cuda(cudaDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    ew::transform_each(cudaStreamPerThread, sizes, ew::in(xs, ys), ew::out(xs), ew::add);
    times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
  }
  check_cuda(cudaDeviceSynchronize());
  values.resize(elements);
  check_cuda(cudaMemcpy(values.data(), x, elements * sizeof(float), cudaMemcpyDefault));
  if (std::ranges::count(values, 1 + calls) != std::ssize(values)) throw std::runtime_error("a wrong result");
  std::ranges::sort(times);
  return times[calls / 2] / items;
}

}  // namespace

void time_long_lists() {
  std::printf("host ns an item  %9s %9s %6s\n", "100,000", "1,000,000", "ratio");
  for (const bool shuffled : {false, true}) {
    const double shorter = nanoseconds_an_item(100'000, shuffled);
    const double longer = nanoseconds_an_item(1'000'000, shuffled);
    std::printf("%-16s %9.1f %9.1f %6.2f\n", shuffled ? "shuffled" : "in order", shorter, longer, longer / shorter);
  }
}

}  // namespace bench
