// Stores that go straight to memory. An ordinary store first reads its cache line, which is a third of the traffic of a
// function that writes a new array.
#pragma once

#include <cstring>
#include <eachwise/device/types/language.hpp>
#include <fstream>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace eachwise::detail::engine {

#if defined(__x86_64__)

/// Whether results of this size would mostly have left the caches anyway by the time that they are used.
inline bool exceeds_caches(u64 bytes) {
  // sysconf adds up all of a package's caches, of which an AMD core reaches one.
  static const u64 kibibytes = [] {
    u64 size = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> size;
    return size;
  }();
  return kibibytes != 0 && bytes > 2 * (kibibytes << 10);
}

/// `to` and `bytes` are multiples of 64.
inline void copy_past_caches(u8* to, const u8* from, u64 bytes) {
  _Pragma("GCC unroll 4") for (u64 i = 0; i < bytes; i += sizeof(__m128i))
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + i), _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
}

/// Before another thread may read them.
inline void finish_copies_past_caches() { _mm_sfence(); }

#else

// Arm's cores notice a run of whole lines by themselves.
inline bool exceeds_caches(u64 /*bytes*/) { return false; }
inline void copy_past_caches(u8* to, const u8* from, u64 bytes) { std::memcpy(to, from, bytes); }
inline void finish_copies_past_caches() {}

#endif

}  // namespace eachwise::detail::engine
