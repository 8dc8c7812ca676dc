// Everyday jobs that CUB has no call for, each beside a kernel written for it alone. Usage: eachwise_jobs [CSV file]
#include <cuda_fp8.h>

#include <cmath>
#include <cub/device/device_transform.cuh>
#include <deque>
#include <eachwise/eachwise.cuh>
#include <random>

#include "check.cuh"
#include "device_memory.hpp"
#include "jobs_by_hand.cuh"
#include "report.hpp"
#include "timing.hpp"

namespace bench {
namespace {

namespace ew = eachwise;
using launcher = std::function<void()>;

template <class T>
struct random_value {
  __device__ T operator()(long long i) const { return static_cast<T>(static_cast<float>(mix(i) % 4096) / 512 - 4); }
};
struct word_at {
  __device__ unsigned operator()(unsigned word) const { return word; }
};

/// The memory of one job, far larger than the L2 cache, and its measurement.
class job {
 public:
  job(cudaStream_t own, report* results) : stream(own), results_(results) {}

  template <class T>
  T* array(long long n) {
    return reinterpret_cast<T*>(memory_.emplace_back(n * sizeof(T)).address());
  }
  template <class T>
  const T* input(long long n) {
    T* made = array<T>(n);
    ew::transform(stream, n, ew::in(ew::index), ew::out(made), random_value<T>{});
    return made;
  }
  template <class T>
  const T* copy_of(const std::vector<T>& values) {
    T* made = array<T>(std::ssize(values));
    check_cuda(cudaMemcpyAsync(made, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, stream));
    check_cuda(cudaStreamSynchronize(stream));
    return made;
  }
  /// The contestants must leave the same bits here.
  template <class T>
  T* output(long long n) {
    T* made = array<T>(n);
    outputs_.push_back(&memory_.back());
    return made;
  }

  double time(const launcher& launch) const {
    const long long few = 1 << 20;
    const call once{stream, std::span(&few, 1), {}, nullptr};
    return gpu_time([&](const call&) { launch(); }, std::span(&once, 1));
  }

  void compare(const char* name, const char* workload, double bytes, const launcher& ours, const launcher& theirs,
               const char* peer = "by hand") {
    const auto [our_bits, our_value] = results_of(ours);
    const auto [their_bits, their_value] = results_of(theirs);
    const bool agree = our_bits == their_bits && std::abs(our_value - their_value) <= 1e-4F * std::abs(their_value);
    const measurement times[] = {{"eachwise", agree ? time(ours) : 0}, {peer, time(theirs)}};
    results_->add(std::string("job/") + name, workload, bytes, times, false);
  }

 private:
  std::deque<device_memory> memory_;

 public:
  cudaStream_t stream;
  float* reduced = array<float>(1);  ///< agrees to a rounding error

 private:
  std::pair<checksum, float> results_of(const launcher& launch) {
    for (const device_memory* output : outputs_)
      check_cuda(cudaMemsetAsync(output->address(), 0, output->bytes(), stream));
    check_cuda(cudaMemsetAsync(reduced, 0, sizeof(float), stream));
    check_cuda(cudaMemsetAsync(total_, 0, sizeof(checksum), stream));
    launch();
    for (const device_memory* output : outputs_) {
      const auto words = static_cast<long long>(output->bytes() / 4);
      checksum_kernel<<<check_blocks(words), check_threads, 0, stream>>>(
          total_, words, word_at{}, reinterpret_cast<unsigned*>(output->address()));
    }
    std::pair<checksum, float> found;
    check_cuda(cudaStreamSynchronize(stream));
    check_cuda(cudaMemcpy(&found.first, total_, sizeof(checksum), cudaMemcpyDeviceToHost));
    check_cuda(cudaMemcpy(&found.second, reduced, sizeof(float), cudaMemcpyDeviceToHost));
    return found;
  }

  report* results_;
  checksum* total_ = array<checksum>(1);
  std::vector<const device_memory*> outputs_;
};

constexpr int rows = 16'384;
constexpr int columns = 8192;
constexpr long long n = 1LL * rows * columns;

double ceiling(job j) {
  const float* x = j.input<float>(2 * n);
  float* y = j.array<float>(2 * n);
  return 16.0 * n / 1e3 / j.time([&] { ew::transform(j.stream, 2 * n, ew::in(x), ew::out(y), ew::identity); });
}

void bias_gelu(job j) {
  const bf16* x = j.input<bf16>(n);
  const bf16* bias = j.input<bf16>(columns);
  bf16* y = j.output<bf16>(n);
  j.compare(
      "bias_gelu", "16384x8192", 4.0 * n,
      [&] {
        ew::transform(j.stream, ew::shape(rows, columns), ew::in(x, ew::strided(bias, 0, 1)), ew::out(y),
                      biased_gelu{});
      },
      [&] {
        two_rows<<<dim3(columns / 8 / threads, rows), threads, 0, j.stream>>>(x, columns, bias, 0, y, biased_gelu{});
      });
}

void swiglu(job j) {
  const bf16* x = j.input<bf16>(2 * n);
  bf16* y = j.output<bf16>(n);
  constexpr int pitch = 2 * columns;
  j.compare(
      "swiglu", "16384x8192", 6.0 * n,
      [&] {
        ew::transform(j.stream, ew::shape(rows, columns),
                      ew::in(ew::strided(x, pitch, 1), ew::strided(x + columns, pitch, 1)), ew::out(y), gated{});
      },
      [&] {
        two_rows<<<dim3(columns / 8 / threads, rows), threads, 0, j.stream>>>(x, pitch, x + columns, pitch, y, gated{});
      });
}

struct scale_and_measure {
  __device__ auto operator()(float x, float scale) const { return cuda::std::make_tuple(x * scale, ew::abs(x)); }
};

void fp8_cast(job j) {
  const bf16* x = j.input<bf16>(n);
  const float* scale = j.copy_of(std::vector{37.5F});
  fp8* y = j.output<fp8>(n);
  const auto where = ew::on(j.stream).scratch(j.array<char>(scratch_bytes), scratch_bytes);
  j.compare(
      "fp8_amax", "2^27", 3.0 * n,
      [&] {
        ew::transform(where, n, ew::in(x, ew::value_at(scale)), ew::out(y, ew::reduce_into(j.reduced, ew::maximum)),
                      scale_and_measure{});
      },
      [&] {
        check_cuda(cudaMemsetAsync(j.reduced, 0, sizeof(float), j.stream));
        cast_with_largest<<<n / 16 / threads / passes, threads, 0, j.stream>>>(x, scale, y, j.reduced);
      });
}

struct add_and_square {
  __device__ auto operator()(float a, float b) const { return cuda::std::make_tuple(a + b, (a + b) * (a + b)); }
};

void add_with_squares(job j) {
  const bf16* a = j.input<bf16>(n);
  const bf16* b = j.input<bf16>(n + 8) + 8;
  bf16* y = j.output<bf16>(n);
  const auto where = ew::on(j.stream).scratch(j.array<char>(scratch_bytes), scratch_bytes);
  j.compare(
      "add_squares", "2^27", 6.0 * n,
      [&] { ew::transform(where, n, ew::in(a, b), ew::out(y, ew::reduce_into(j.reduced, ew::add)), add_and_square{}); },
      [&] {
        check_cuda(cudaMemsetAsync(j.reduced, 0, sizeof(float), j.stream));
        add_with_sum_of_squares<<<n / 8 / threads / passes, threads, 0, j.stream>>>(a, b, y, j.reduced);
      });
}

void size_on_device(job j) {
  constexpr long long capacity = 2 * n;
  const float* x = j.input<float>(capacity);
  const long long* count = j.copy_of(std::vector{capacity / 16});
  float* y = j.output<float>(capacity);
  j.compare(
      "size_at", "2^24 of 2^28", 8.0 * capacity / 16,
      [&] { ew::transform(j.stream, ew::size_at(count, capacity), ew::in(x), ew::out(y), ew::neg); },
      [&] { negate_counted<<<2048, threads, 0, j.stream>>>(count, x, y); });
}

/// Sizes are multiples of 4, from half to one and a half times `typical`.
void list_on_device(job j, const char* workload, int items, int typical) {
  std::mt19937 random(1);
  std::vector<int> sizes(items);
  long long total = 0;
  for (int& size : sizes) total += size = static_cast<int>(typical / 2 + random() % typical) / 4 * 4;
  std::vector from{j.input<float>(total)};
  std::vector to{j.output<float>(total)};
  for (const int size : std::span(sizes).first(items - 1)) {
    from.push_back(from.back() + size);
    to.push_back(to.back() + size);
  }
  const int* counts = j.copy_of(sizes);
  const float* const* xs = j.copy_of(from);
  float* const* ys = j.copy_of(to);
  const auto where = ew::on(j.stream).scratch(j.array<char>(scratch_bytes), scratch_bytes);
  j.compare(
      "device_list", workload, 8.0 * static_cast<double>(total),
      [&] { ew::transform_each(where, ew::device_list(counts, items), ew::in(xs), ew::out(ys), ew::neg); },
      [&] { negate_items<<<dim3(typical / 8192 + 1, items), threads, 0, j.stream>>>(counts, xs, ys); });
}

struct particle {
  float position[3], velocity[3];
};
struct advance {
  __device__ particle operator()(particle p) const {
    for (int d = 0; d < 3; ++d) p.position[d] += p.velocity[d];
    return p;
  }
};

void structs(job j) {
  constexpr long long count = n / 8;
  const auto* x = reinterpret_cast<const particle*>(j.input<float>(6 * count));
  particle* y = j.output<particle>(count);
  j.compare(
      "struct24", "2^24", 48.0 * count, [&] { ew::transform(j.stream, count, ew::in(x), ew::out(y), advance{}); },
      [&] { check_cuda(cub::DeviceTransform::Transform(x, y, count, advance{}, j.stream)); }, "CUB");
}

__global__ void quantize_with_fragments(const bf16* x, signed char* codes, float* scales) {
  constexpr auto pair = ew::subwarp<2>;
  const long long block = (1LL * blockIdx.x * threads + threadIdx.x) / 2;
  const auto mine = ew::fragment<bf16, 16>::load(pair, x + 32 * block);
  const float largest = mine.map(ew::abs).reduce(pair, ew::maximum);
  mine.map<signed char>(to_code::up_to(largest)).store(pair, codes + 32 * block);
  if (threadIdx.x % 2 == 0) scales[block] = largest;
}

void quantize(job j) {
  const bf16* x = j.input<bf16>(n);
  auto* codes = j.output<signed char>(n);
  auto* scales = j.output<float>(n / 32);
  j.compare(
      "quantize32", "2^27", 3.125 * n,
      [&] { quantize_with_fragments<<<n / 16 / threads, threads, 0, j.stream>>>(x, codes, scales); },
      [&] { quantize_blocks<<<n / 16 / threads, threads, 0, j.stream>>>(x, codes, scales); });
}

int run(const char* csv_path) {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreate(&stream));
  report results(ceiling({stream, nullptr}), csv_path);
  for (const auto each : {bias_gelu, swiglu, fp8_cast, add_with_squares, size_on_device, structs, quantize})
    each({stream, &results});
  list_on_device({stream, &results}, "256 of 500000", 256, 500'000);
  list_on_device({stream, &results}, "16384 of 8000", 16'384, 8000);
  return results.wrong_results() == 0 ? 0 : 1;
}

}  // namespace
}  // namespace bench

int main(int count, char** arguments) try {
  return bench::run(count > 1 ? arguments[1] : "");
} catch (const std::exception& error) {
  std::fprintf(stderr, "eachwise_jobs: %s\n", error.what());
  return 1;
}
