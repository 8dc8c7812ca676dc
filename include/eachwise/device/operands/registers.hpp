// Consecutive elements held in 32-bit registers exactly as they lie in memory, and the loads and stores for them.
#pragma once

#include "../types/pack.hpp"

namespace eachwise::detail {

inline constexpr u32 line_bytes = 128;  ///< of the caches

/// The widest access that a run of `bytes` divides into. sm_100 has 32-byte accesses; older cards issue two of 16.
EACHWISE_FN constexpr int access_bytes(int bytes) { return power_of_two_in(bytes, 32); }

#if EACHWISE_ARCH >= 1000 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1209
inline constexpr bool has_32_byte_access = true;
#else
inline constexpr bool has_32_byte_access = false;
#endif

template <int Words>
struct alignas(4 * Words) aligned_words {
  u32 word[Words];
};

template <int Bytes>
struct byte_array {
  u8 byte[Bytes];
};

/// Memory of any type as a Unit. Host compilers assume that different types do not alias, so they are given a copy.
template <class Unit>
EACHWISE_FN Unit read_as(const u8* from) {
#if EACHWISE_ARCH
  return *reinterpret_cast<const Unit*>(from);
#else
  Unit unit;
  __builtin_memcpy(&unit, from, sizeof(Unit));
  return unit;
#endif
}

template <class Unit>
EACHWISE_FN void write_as(u8* to, const Unit& unit) {
#if EACHWISE_ARCH
  *reinterpret_cast<Unit*>(to) = unit;
#else
  __builtin_memcpy(to, &unit, sizeof(Unit));
#endif
}

/// Into L2: see kernels/prefetch.hpp.
EACHWISE_FN void prefetch_line([[maybe_unused]] const void* address) {
#if EACHWISE_ARCH
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// One access of Words words. Plain, since nvcc would move a read-only (`__ldg`) load across a dependent launch's wait.
template <int Words>
EACHWISE_FN void load_words(u32* to, const u8* from) {
#if EACHWISE_ARCH
  if constexpr (Words == 8 && has_32_byte_access) {
    asm volatile("ld.global.v8.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]), "=r"(to[4]), "=r"(to[5]), "=r"(to[6]),
                   "=r"(to[7])
                 : "l"(from)
                 : "memory");
    return;
  }
#endif
  const auto words = read_as<aligned_words<Words>>(from);
  EACHWISE_UNROLL
  for (int i = 0; i < Words; ++i) to[i] = words.word[i];
}

/// In PTX, since nvcc splits the assignment of a vector into one store a word.
template <int Words>
EACHWISE_FN void store_words(u8* to, const u32* from) {
  if constexpr (EACHWISE_ARCH == 0 || Words == 1) {
    for (int i = 0; i < Words; ++i) write_as(to + 4 * i, from[i]);
  } else if constexpr (Words == 8 && !has_32_byte_access) {
    store_words<4>(to, from);
    store_words<4>(to + 16, from + 4);
#if EACHWISE_ARCH
  } else if constexpr (Words == 8) {
    asm volatile("st.global.v8.b32 [%0], {%1, %2, %3, %4, %5, %6, %7, %8};" ::"l"(to), "r"(from[0]), "r"(from[1]),
                 "r"(from[2]), "r"(from[3]), "r"(from[4]), "r"(from[5]), "r"(from[6]), "r"(from[7])
                 : "memory");
  } else if (!__isGlobal(to)) {  // settled at compile time, but for a fragment's pointer of unknown origin
    aligned_words<Words> words;
    for (int i = 0; i < Words; ++i) words.word[i] = from[i];
    write_as(to, words);
  } else if constexpr (Words == 4) {
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(from[0]), "r"(from[1]), "r"(from[2]),
                 "r"(from[3])
                 : "memory");
  } else {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(from[0]), "r"(from[1]) : "memory");
#endif
  }
}

/// Every index must be a compile-time constant after unrolling, or the words move to local memory.
template <class T, int N>
struct registers {
  using element = T;
  static constexpr int size = N;
  static constexpr int bytes = N * sizeof(T);
  static constexpr int words = (bytes + 3) / 4;
  u32 word[words];

  /// Piece i of those of the given width, 1 or 2 bytes.
  template <int Width>
  EACHWISE_FN auto piece(int i) const {
    return static_cast<choose_t<Width == 1, u8, u16>>(word[i * Width / 4] >> (i * Width % 4 * 8));
  }

  template <int Width>
  EACHWISE_FN void set_piece(int i, u32 bits) {
    const int shift = i * Width % 4 * 8;
    u32& target = word[i * Width / 4];
    target = (target & ~(((1U << (8 * Width)) - 1) << shift)) | (bits << shift);
  }

  EACHWISE_FN T get(int i) const {
    if constexpr (sizeof(T) % 4 == 0) {
      registers<T, 1> one;
      EACHWISE_UNROLL
      for (int w = 0; w < one.words; ++w) one.word[w] = word[i * one.words + w];
      return detail::bit_cast<T>(one);
    } else if constexpr (same<T, bool>) {
      return piece<1>(i) != 0;
    } else if constexpr (sizeof(T) <= 2) {
      return detail::bit_cast<T>(piece<sizeof(T)>(i));
    } else {
      byte_array<sizeof(T)> one;
      EACHWISE_UNROLL
      for (int b = 0; b < int{sizeof(T)}; ++b) one.byte[b] = piece<1>(i * sizeof(T) + b);
      return detail::bit_cast<T>(one);
    }
  }

  EACHWISE_FN void set(int i, const T& value) {
    if constexpr (sizeof(T) % 4 == 0) {
      const auto one = detail::bit_cast<registers<T, 1>>(value);
      EACHWISE_UNROLL
      for (int w = 0; w < one.words; ++w) word[i * one.words + w] = one.word[w];
    } else if constexpr (sizeof(T) <= 2) {
      set_piece<sizeof(T)>(i, detail::bit_cast<choose_t<sizeof(T) == 1, u8, u16>>(value));
    } else {
      const auto one = detail::bit_cast<byte_array<sizeof(T)>>(value);
      EACHWISE_UNROLL
      for (int b = 0; b < int{sizeof(T)}; ++b) set_piece<1>(i * sizeof(T) + b, one.byte[b]);
    }
  }

  /// Elements 2i and 2i + 1. A last element without a neighbour fills both lanes.
  EACHWISE_FN pack<T> pair(int i) const {
    if (2 * i + 1 >= N) return {get(2 * i), get(2 * i)};
    if constexpr (half_float<T>) {
      return pack<T>(lane_storage<T>{word[i]});
    } else {
      return {get(2 * i), get(2 * i + 1)};
    }
  }

  EACHWISE_FN void set_pair(int i, const pack<T>& both) {
    if constexpr (half_float<T>) {
      word[i] = both.bits;
    } else {
      set(2 * i, both.lane(0));
      if (2 * i + 1 < N) set(2 * i + 1, both.lane(1));
    }
  }

  /// From an address that is a multiple of Width.
  template <int Width = access_bytes(bytes)>
  EACHWISE_FN static registers load(const void* address) {
    const auto* from = static_cast<const u8*>(address);
    registers loaded{};
    EACHWISE_UNROLL
    for (int i = 0; i < bytes / Width; ++i) {
      if constexpr (Width >= 4) {
        load_words<Width / 4>(loaded.word + i * Width / 4, from + i * Width);
      } else {
        loaded.set_piece<Width>(i, read_as<choose_t<Width == 1, u8, u16>>(from + i * Width));
      }
    }
    return loaded;
  }

  template <int Width = access_bytes(bytes)>
  EACHWISE_FN void store(void* address) const {
    auto* to = static_cast<u8*>(address);
    EACHWISE_UNROLL
    for (int i = 0; i < bytes / Width; ++i) {
      if constexpr (Width >= 4) {
        store_words<Width / 4>(to + i * Width, word + i * Width / 4);
      } else {
        write_as(to + i * Width, piece<Width>(i));
      }
    }
  }
};

EACHWISE_FN u32 funnel_shift(u32 low, u32 high, u32 bits) {
#if EACHWISE_ARCH
  return __funnelshift_r(low, high, bits);
#else
  return static_cast<u32>(((u64{high} << 32) | low) >> bits);
#endif
}

/// The aligned accesses that cover N elements at any address. Loading and shifting are separate steps, so that every
/// load of a tile is in flight before the first is waited for.
template <class T, int N>
struct window {
  using run = registers<T, N>;
  static constexpr int width = access_bytes(run::bytes);
  static_assert(width >= 4);
  u32 word[run::words + width / 4];

  /// Reads up to width - 1 bytes on either side of the elements. `offset` is their address modulo width.
  EACHWISE_FN static window load(const void* address, u32 offset) {
    const u8* from = static_cast<const u8*>(address) - offset;
    window loaded{};
    EACHWISE_UNROLL
    for (int at = 0; at < run::bytes; at += width) load_words<width / 4>(loaded.word + at / 4, from + at);
    if (offset != 0) load_words<width / 4>(loaded.word + run::words, from + run::bytes);
    return loaded;
  }

  EACHWISE_FN run elements(u32 offset) const {
    window moved = *this;
    if constexpr (width >= 16) moved.skip_pairs(offset / 8);
    if constexpr (width >= 8 && alignof(T) <= 4) {
      EACHWISE_UNROLL
      for (int i = 0; i <= run::words; ++i) {
        // Copies, since a choice between two array elements becomes a run-time index.
        const u32 far = moved.word[i + 1];
        const u32 near = moved.word[i];
        moved.word[i] = (offset & 4) != 0 ? far : near;
      }
    }
    run shifted;
    EACHWISE_UNROLL
    for (int i = 0; i < run::words; ++i) {
      shifted.word[i] =
          alignof(T) >= 4 ? moved.word[i] : funnel_shift(moved.word[i], moved.word[i + 1], offset % 4 * 8);
    }
    return shifted;
  }

 private:
  /// A loop, whose count the compiler must not guess: in straight code the assembler saves registers by putting off
  /// the loads of a third input until the first has arrived.
  EACHWISE_FN void skip_pairs(u32 pairs) {
#if EACHWISE_ARCH
    asm("" : "+r"(pairs));
#pragma unroll 1
#endif
    for (; pairs != 0; --pairs) {
      EACHWISE_UNROLL
      for (int i = 0; i + 2 < run::words + width / 4; ++i) word[i] = word[i + 2];
    }
  }
};

}  // namespace eachwise::detail
