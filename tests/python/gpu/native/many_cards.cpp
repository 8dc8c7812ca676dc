// Threads share three programs, and run them on the host and on each card of mock_cuda.cpp.
// Usage: many_cards CACHE_FOLDER CARDS THREADS NVRTC... Prints the launches that each card got, or its error.
#include <array>
#include <barrier>
#include <cstdio>
#include <future>
#include <list>
#include <utility>

#include "call/prepared_run.hpp"
#include "settings.hpp"

extern "C" int cuDevicePrimaryCtxRetain(void** context, int device);  // NOLINT(readability-identifier-naming)
extern "C" int cuCtxSetCurrent(void* context);                        // NOLINT(readability-identifier-naming)

namespace {

using namespace eachwise::detail;
using namespace eachwise::detail::engine;

class lender final : public context {
 public:
  long launches = 0;

  explicit lender(int place) {
    device = place;
    stream = &launches;
  }

  void* scratch(std::size_t bytes) override { return lent_.emplace_back(bytes).data(); }

  void parallel_for(long long count, long long /*grain*/,
                    const std::function<void(long long, long long)>& body) override {
    std::future<void> half = std::async(std::launch::async, body, 0, count / 2);
    body(count / 2, count);
    half.get();
  }

 private:
  std::list<std::vector<char>> lent_;
};

template <class Formula>
program in_place(dtype type, const Formula& formula) {
  graph g;
  const node_id x = g.cast(g.operand(op::array, 0, type), dtype::float32);
  g.write(target::array, 0, g.cast(formula(g, x), type));
  return {std::move(g), "test"};
}

const program doubled =
    in_place(dtype::float32, [](graph& g, node_id x) { return g.apply(op::add, std::array{x, x}); });
const program plus_sum = in_place(dtype::float32, [](graph& g, node_id x) {
  return g.apply(op::add, std::array{x, g.reduce(op::sum, dtype::float32, x)});
});
const program costly = in_place(dtype::float16, [](graph& g, node_id x) { return g.apply(op::lgamma, std::array{x}); });

void run(const program& code, context& where, const std::vector<i64>& sizes, float* next) {
  std::vector<float*> addresses;
  for (const i64 size : sizes) addresses.push_back(std::exchange(next, next + size));
  const slot_data slot{static_cast<const void*>(addresses.data()), sizeof(void*)};
  prepared_run launches(code, where.device);
  launches.prepare({sizes, {&slot, 1}});
  launches.reserve(where, nullptr);
  launches.run(where);
}

/// The launches, or what went wrong.
std::string work_on(int device) try {
  lender where(device);
  for (const std::vector<i64>& sizes : {std::vector<i64>{40'000}, {40'000, 3, 900}, std::vector<i64>(3000, 5)}) {
    std::vector<float> memory(41'000, 1);
    run(doubled, where, sizes, memory.data());
    run(plus_sum, where, sizes, memory.data());
    for (i64 i = 0; i < sizes[0] && device == context::host; ++i) {
      if (memory[i] != static_cast<float>(2 + 2 * sizes[0])) return "a wrong result";
    }
  }
  // Large enough for a lookup table, on the cards that have room for one. Nothing reads it.
  std::array<float, 4> anywhere{};
  if (device != context::host) run(costly, where, {1 << 26}, anywhere.data());
  return std::to_string(where.launches);
} catch (const std::exception& error) {
  return error.what();
}

}  // namespace

int main(int count, char** arguments) {
  current_settings() = {arguments[1], 1ULL << 30, {arguments + 4, arguments + count}};
  const int cards = std::stoi(arguments[2]);
  const int ranks = std::stoi(arguments[3]);
  std::barrier together(ranks);
  const auto work = [&](int rank) {
    together.arrive_and_wait();
    std::vector<std::string> results(cards + 1);
    for (int turn = 0; turn <= cards; ++turn) {
      const int device = (rank / 2 + turn) % (cards + 1) - 1;
      // As PyTorch does, except in a new thread whose first card is the default one.
      void* context = nullptr;
      if (device != context::host && (device != 0 || turn > 1)) cuDevicePrimaryCtxRetain(&context, device);
      if (context != nullptr) cuCtxSetCurrent(context);
      results[device + 1] = work_on(device);
    }
    return results;
  };
  std::vector<std::future<std::vector<std::string>>> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) threads[rank] = std::async(std::launch::async, work, rank);
  for (auto& thread : threads) {
    for (const std::string& result : thread.get()) std::printf("%s|", result.c_str());
    std::printf("\n");
  }
}
