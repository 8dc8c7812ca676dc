// Asynchronous copies of a warp's inputs into shared memory. Bytes in flight then cost no registers.
#pragma once

#include "inputs.hpp"
#include "policy.hpp"

namespace eachwise::detail {

/// The shared memory for `elements` of one input: 16 bytes more on each side cover a misaligned start and end.
EACHWISE_FN constexpr u32 stage_bytes(u32 elements, u32 element_bytes) { return elements * element_bytes + 32; }
inline constexpr u32 stage_barrier_bytes = 16;

#if defined(__CUDACC__)

template <load_method Method>
struct warp_stage {
  u8* barrier;
  u8* next;
  u32 capacity;

  EACHWISE_DEVICE static u32 shared_address(const void* p) { return static_cast<u32>(__cvta_generic_to_shared(p)); }

  EACHWISE_DEVICE warp_stage(u8* memory, u32 elements)
      : barrier(memory), next(memory + stage_barrier_bytes), capacity(elements) {
#if EACHWISE_ARCH >= 900
    if (Method == load_method::bulk && threadIdx.x % 32 == 0) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(barrier)) : "memory");
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
#endif
  }

  /// Starts copying `count` elements from `first` on, and gives an input that reads them at their old indices.
  template <class In>
  EACHWISE_DEVICE In copy(const In& in, i64 first, u32 count) {
    if constexpr (is_array_in<In>) {
      using T = typename In::element;
      const auto* from = reinterpret_cast<const u8*>(in.data + first);
      const u32 offset = static_cast<u32>(reinterpret_cast<u64>(from)) % 16;
      u8* const to = next;
      next += stage_bytes(capacity, sizeof(T));
      start(to, from - offset, (offset + count * sizeof(T) + 15) / 16 * 16);
      return {{}, reinterpret_cast<const T*>(to + offset) - first};
    } else {
      return in;
    }
  }

  EACHWISE_DEVICE void wait() const {
#if EACHWISE_ARCH >= 900
    if constexpr (Method == load_method::bulk) {
      if (threadIdx.x % 32 == 0) {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
      }
      __syncwarp();
      for (u32 done = 0; done == 0;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(shared_address(barrier))
                     : "memory");
      }
      return;
    }
#endif
#if EACHWISE_ARCH >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp();
  }

 private:
  EACHWISE_DEVICE void start([[maybe_unused]] u8* to, [[maybe_unused]] const u8* from, [[maybe_unused]] u32 bytes) {
#if EACHWISE_ARCH >= 900
    if constexpr (Method == load_method::bulk) {
      if (threadIdx.x % 32 != 0) return;
      asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                       shared_address(to)),
                   "l"(from), "r"(bytes), "r"(shared_address(barrier))
                   : "memory");
    }
#endif
#if EACHWISE_ARCH >= 800
#pragma unroll 1
    for (u32 at = threadIdx.x % 32 * 16; Method == load_method::async && at < bytes; at += 32 * 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to + at)), "l"(from + at)
                   : "memory");
    }
#endif
  }
};

#endif

}  // namespace eachwise::detail
