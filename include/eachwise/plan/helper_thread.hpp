// A thread that `ew::cpu` shares work with. <future> and <thread> would add a quarter to every file's compile time.
#pragma once

#include <pthread.h>

#include <exception>

namespace eachwise::detail {

/// Calls `other` on a new thread and `own` on this one. What either throws comes out once both have ended.
template <class Own, class Other>
void side_by_side(const Own& own, const Other& other) {
  struct helper {
    const Other& work;
    std::exception_ptr thrown;
    pthread_t thread;
  } second{other, {}, {}};
  const auto run = [](void* address) -> void* {
    helper& self = *static_cast<helper*>(address);
    try {
      self.work();
    } catch (...) {
      self.thrown = std::current_exception();
    }
    return nullptr;
  };
  const bool has_started = pthread_create(&second.thread, nullptr, run, &second) == 0;
  try {
    own();
  } catch (...) {
    if (has_started) pthread_join(second.thread, nullptr);
    throw;
  }
  // Some of the result may be written already, so a lack of threads must not end the call.
  has_started ? static_cast<void>(pthread_join(second.thread, nullptr)) : other();
  if (second.thrown) std::rethrow_exception(second.thrown);
}

/// work(first) to work(end - 1), each on a thread of its own.
template <class Work>
void on_threads(long long first, long long end, const Work& work) {
  if (end - first == 1) return work(first);
  const long long middle = first + (end - first) / 2;
  side_by_side([&] { on_threads(first, middle, work); }, [&] { on_threads(middle, end, work); });
}

}  // namespace eachwise::detail
