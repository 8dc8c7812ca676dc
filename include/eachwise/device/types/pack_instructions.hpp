// The two-lane instructions of each architecture. Where one is missing, no overload exists, and the function
// runs lane by lane with the same result.
#pragma once

#include "pack.hpp"

namespace eachwise::detail {

/// Names an instruction, so that overloads of `instruction` can be looked up for it.
enum class opcode { none, add, sub, mul, fma, abs, neg, minimum, maximum, fmin, fmax, eq, ne, lt, le, gt, ge };
template <opcode>
struct opcode_tag {};

#define EACHWISE_UNARY(code, type, ptx)                                        \
  EACHWISE_FN pack<type> instruction(opcode_tag<opcode::code>, pack<type> a) { \
    asm(ptx " %0, %0;" : "+r"(a.bits));                                        \
    return a;                                                                  \
  }
#define EACHWISE_BINARY(code, type, result, ptx)                                               \
  EACHWISE_FN pack<result> instruction(opcode_tag<opcode::code>, pack<type> a, pack<type> b) { \
    pack<result> r;                                                                            \
    asm(ptx " %0, %1, %2;" : "=r"(r.bits) : "r"(a.bits), "r"(b.bits));                         \
    return r;                                                                                  \
  }
#define EACHWISE_FUSED(type, suffix)                                                                      \
  EACHWISE_FN pack<type> instruction(opcode_tag<opcode::fma>, pack<type> a, pack<type> b, pack<type> c) { \
    pack<type> r;                                                                                         \
    asm("fma.rn." suffix " %0, %1, %2, %3;" : "=r"(r.bits) : "r"(a.bits), "r"(b.bits), "r"(c.bits));      \
    return r;                                                                                             \
  }
// Without .rn, the assembler would fuse a multiplication with the addition after it.
#define EACHWISE_ARITHMETIC(type, suffix)                \
  EACHWISE_BINARY(add, type, type, "add.rn." suffix)     \
  EACHWISE_BINARY(sub, type, type, "sub.rn." suffix)     \
  EACHWISE_BINARY(mul, type, type, "mul.rn." suffix)     \
  EACHWISE_BINARY(eq, type, bool, "set.eq.u32." suffix)  \
  EACHWISE_BINARY(ne, type, bool, "set.neu.u32." suffix) \
  EACHWISE_BINARY(lt, type, bool, "set.lt.u32." suffix)  \
  EACHWISE_BINARY(le, type, bool, "set.le.u32." suffix)  \
  EACHWISE_BINARY(gt, type, bool, "set.gt.u32." suffix)  \
  EACHWISE_BINARY(ge, type, bool, "set.ge.u32." suffix)
#define EACHWISE_SIGN(type, suffix)        \
  EACHWISE_UNARY(abs, type, "abs." suffix) \
  EACHWISE_UNARY(neg, type, "neg." suffix)
#define EACHWISE_EXTREMES(type, suffix)                   \
  EACHWISE_BINARY(minimum, type, type, "min.NaN." suffix) \
  EACHWISE_BINARY(maximum, type, type, "max.NaN." suffix) \
  EACHWISE_BINARY(fmin, type, type, "min." suffix)        \
  EACHWISE_BINARY(fmax, type, type, "max." suffix)

#if EACHWISE_ARCH >= 530
EACHWISE_ARITHMETIC(float16, "f16x2")
EACHWISE_FUSED(float16, "f16x2")
EACHWISE_SIGN(float16, "f16x2")
#endif

#if EACHWISE_ARCH >= 800
EACHWISE_EXTREMES(float16, "f16x2")
EACHWISE_EXTREMES(bfloat16, "bf16x2")
EACHWISE_FUSED(bfloat16, "bf16x2")
EACHWISE_SIGN(bfloat16, "bf16x2")
#endif

#if EACHWISE_ARCH >= 900
EACHWISE_ARITHMETIC(bfloat16, "bf16x2")
#endif

// sm_120 accepts these but has no unit for them.
#if EACHWISE_ARCH >= 1000 && EACHWISE_ARCH < 1200
#define EACHWISE_FLOAT_PAIR(code)                                                                \
  EACHWISE_FN pack<float> instruction(opcode_tag<opcode::code>, pack<float> a, pack<float> b) {  \
    u64 r;                                                                                       \
    asm(#code ".rn.f32x2 %0, %1, %2;" : "=l"(r) : "l"(bit_cast<u64>(a)), "l"(bit_cast<u64>(b))); \
    return bit_cast<pack<float>>(r);                                                             \
  }
EACHWISE_FLOAT_PAIR(add)
EACHWISE_FLOAT_PAIR(sub)
EACHWISE_FLOAT_PAIR(mul)
#undef EACHWISE_FLOAT_PAIR

EACHWISE_FN pack<float> instruction(opcode_tag<opcode::fma>, pack<float> a, pack<float> b, pack<float> c) {
  u64 r;
  asm("fma.rn.f32x2 %0, %1, %2, %3;" : "=l"(r) : "l"(bit_cast<u64>(a)), "l"(bit_cast<u64>(b)), "l"(bit_cast<u64>(c)));
  return bit_cast<pack<float>>(r);
}
#endif

#undef EACHWISE_UNARY
#undef EACHWISE_BINARY
#undef EACHWISE_FUSED
#undef EACHWISE_ARITHMETIC
#undef EACHWISE_SIGN
#undef EACHWISE_EXTREMES

}  // namespace eachwise::detail
