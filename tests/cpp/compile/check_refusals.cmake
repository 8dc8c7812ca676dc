# Calls each built-in function with each type that it is not defined for, a line for each. Every line must be refused,
# and every error must be one of the library's sentences.
set(real_unary acos asin atan ceil cos cosh erf erfc exp expm1 floor frac gelu lgamma log log10 log1p log2 round rsqrt
               sigmoid sign sin sinh tan tanh trunc)
list(TRANSFORM real_unary APPEND "(x)")
set(order "lt(x, x)" "le(x, x)" "gt(x, x)" "ge(x, x)")
set(real ${real_unary} ${order} "pow(x, x)" "maximum(x, x)" "minimum(x, x)" "fmax(x, x)" "fmin(x, x)" "clamp(x, 0, 1)"
         "relu(x)")
set(truth "isfinite(x)" "logical_not(x)")
set(no_operator "abs(x)" "sqrt(x)" "reciprocal(x)" "lerp(x, x, x)" "neg(x)" "sub(x, x)" "mul(x, x)" "div(x, x)"
                "fma(x, x, x)" "eq(x, x)" "ne(x, x)" "where(true, x, 0)")

set(source "#include <complex>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <eachwise/eachwise.cuh>
struct point { float x, y; point operator+(point) const; };
#line 1 \"case\"
")
set(lines 0)
macro(refused type)
  foreach(call ${ARGN})
    math(EXPR lines "${lines} + 1")
    string(APPEND source "void case_${lines}(${type} x) { eachwise::${call}; }\n")
  endforeach()
endmacro()
refused(std::complex<float> ${real})
refused(__half2 ${order} ${truth})
refused(__nv_bfloat162 ${order} ${truth})
refused(point ${real} ${truth} ${no_operator})
foreach(type float4 int2 __nv_fp8x2_e4m3)
  refused(${type} ${real} ${truth} ${no_operator} "add(x, x)")
endforeach()
file(WRITE refusals.cpp "${source}")

execute_process(COMMAND ${COMPILER} -fsyntax-only refusals.cpp ERROR_VARIABLE said)
foreach(line RANGE 1 ${lines})
  if(NOT said MATCHES "\ncase:${line}:")
    string(REGEX MATCH "void case_${line}\\([^\n]*" call "${source}")
    message(SEND_ERROR "Not refused: ${call}")
  endif()
endforeach()
string(REGEX REPLACE "error: static.assert[^\n]*eachwise: " "" said "${said}")
if(said MATCHES "[^\n]*error: [^\n]*")
  message(FATAL_ERROR "An error is not one of the library's sentences: ${CMAKE_MATCH_0}")
endif()
