// C++'s operators on packs, so that scalar code runs on them unchanged.
#pragma once

#include "arithmetic.hpp"
#include "comparison.hpp"

namespace eachwise::detail {

#define EACHWISE_PACK_OPERATOR(symbol, name)                 \
  template <class A, class B>                                \
    requires(is_pack<A> || is_pack<B>)                       \
  EACHWISE_FN auto operator symbol(const A& a, const B& b) { \
    return eachwise::name(a, b);                             \
  }
#define EACHWISE_PACK_ASSIGNMENT(symbol, name)                   \
  template <class T, class B>                                    \
  EACHWISE_FN pack<T>& operator symbol(pack<T>& a, const B& b) { \
    return a = as_pack<T>(eachwise::name(a, b));                 \
  }

EACHWISE_PACK_OPERATOR(+, add)
EACHWISE_PACK_OPERATOR(-, sub)
EACHWISE_PACK_OPERATOR(*, mul)
EACHWISE_PACK_OPERATOR(/, div)
EACHWISE_PACK_OPERATOR(==, eq)
EACHWISE_PACK_OPERATOR(!=, ne)
EACHWISE_PACK_OPERATOR(<, lt)
EACHWISE_PACK_OPERATOR(<=, le)
EACHWISE_PACK_OPERATOR(>, gt)
EACHWISE_PACK_OPERATOR(>=, ge)
EACHWISE_PACK_OPERATOR(&&, logical_and)
EACHWISE_PACK_OPERATOR(||, logical_or)
EACHWISE_PACK_ASSIGNMENT(+=, add)
EACHWISE_PACK_ASSIGNMENT(-=, sub)
EACHWISE_PACK_ASSIGNMENT(*=, mul)
EACHWISE_PACK_ASSIGNMENT(/=, div)

#undef EACHWISE_PACK_OPERATOR
#undef EACHWISE_PACK_ASSIGNMENT

template <class T>
EACHWISE_FN auto operator-(const pack<T>& x) {
  return eachwise::neg(x);
}

template <class T>
EACHWISE_FN pack<T> operator+(const pack<T>& x) {
  return x;
}

template <class T>
EACHWISE_FN pack<bool> operator!(const pack<T>& x) {
  return eachwise::logical_not(x);
}

}  // namespace eachwise::detail
