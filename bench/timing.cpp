#include "timing.hpp"

#include <algorithm>
#include <chrono>

#include "device_memory.hpp"

namespace bench {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Enough that starting a graph, a few microseconds, is lost in its time.
std::size_t calls_for(std::span<const call> sets) {
  long long elements = 0;
  for (const long long size : sets[0].sizes) elements += size;
  const std::size_t wanted = elements >= (1LL << 30) ? 1 : elements >= (1LL << 26) ? 3 : 16;
  return (wanted + sets.size() - 1) / sets.size() * sets.size();
}

}  // namespace

double gpu_time(const runner& run, std::span<const call> sets) {
  cudaStream_t stream = sets[0].stream;
  const std::size_t calls = calls_for(sets);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  for (std::size_t i = 0; i < calls; ++i) run(sets[i % sets.size()]);
  check_cuda(cudaStreamEndCapture(stream, &graph));
  check_cuda(cudaGraphInstantiate(&replay, graph));

  // The first replay uploads the graph, and is not timed.
  std::vector<cudaEvent_t> ends(calls == 1 ? 4 : 6);
  for (cudaEvent_t& end : ends) {
    check_cuda(cudaEventCreate(&end));
    check_cuda(cudaGraphLaunch(replay, stream));
    check_cuda(cudaEventRecord(end, stream));
  }
  check_cuda(cudaStreamSynchronize(stream));
  std::vector<double> times;
  for (std::size_t i = 1; i < ends.size(); ++i) {
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, ends[i - 1], ends[i]));
    times.push_back(1e3 * milliseconds / static_cast<double>(calls));
  }
  for (cudaEvent_t end : ends) cudaEventDestroy(end);
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
  return median(times);
}

double eager_time(const runner& run, std::span<const call> sets) {
  const std::size_t calls = std::max<std::size_t>(sets.size(), 2 * calls_for(sets));
  std::vector<double> times;
  for (int repeat = 0; repeat < 3; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t i = 0; i < calls; ++i) run(sets[i % sets.size()]);
    check_cuda(cudaStreamSynchronize(sets[0].stream));
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    times.push_back(taken.count() / static_cast<double>(calls));
  }
  return median(times);
}

}  // namespace bench
