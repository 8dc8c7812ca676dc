// ew::cpu beside plain loops that are compiled with the same options. Needs no GPU.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <eachwise/eachwise.cuh>
#include <functional>
#include <vector>

namespace ew = eachwise;

namespace {

/// The least of several turns, in which the two alternate.
void compare(const char* name, long long n, const std::function<void()>& ours, const std::function<void()>& plain) {
  double best[] = {1e9, 1e9};
  for (int turn = 0; turn < 2 * (n < 1 << 20 ? 2000 : 20); ++turn) {
    const auto start = std::chrono::steady_clock::now();
    (turn % 2 == 0 ? ours : plain)();
    best[turn % 2] =
        std::min(best[turn % 2], std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::printf("%-10s %9lld elements: %8.1f us, %.2f of the plain loop's speed\n", name, n, best[0] * 1e6,
              best[1] / best[0]);
}

template <class T, class F>
void compare_map(const char* name, long long n, F f) {
  const std::vector<T> x(n, 3);
  const std::vector<T> y(n, 2);
  std::vector<T> z(n);
  compare(
      name, n, [&] { ew::transform(ew::cpu, n, ew::in(x.data(), y.data()), ew::out(z.data()), f); },
      [&, n, a = x.data(), b = y.data(), out = z.data()] {
        for (long long i = 0; i < n; ++i) out[i] = static_cast<T>(f(a[i], b[i]));
      });
}

}  // namespace

int main() {
  for (const long long n : {1 << 16, 1 << 24}) {
    compare_map<float>("axpy", n, [](float a, float b) { return 1.5F * a + b; });
    compare_map<double>("add", n, ew::add);
    compare_map<float>("maximum", n, ew::maximum);
    compare_map<short>("mul, int16", n, ew::mul);
    compare_map<float>("exp", n, [](float a, float b) { return ew::exp(a) * b; });
    const std::vector<float> x(n, 1);
    static float sum = 0;
    compare(
        "sum", n, [&] { ew::transform_reduce(ew::cpu, n, ew::in(x.data()), &sum, ew::add); },
        [&] {
          float total = 0;
          for (const float each : x) total += each;
          static_cast<volatile float&>(sum) = total;
        });
  }
}
