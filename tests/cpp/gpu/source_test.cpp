// The text that NVRTC gets. The Python tests compile and run it.
#include <gtest/gtest.h>

#include "gpu/source.hpp"
#include "graph/formula.hpp"

namespace source_tests {

using namespace eachwise::detail::engine;

inline std::string source_of(expr (*function)(expr), std::string_view label = "f") {
  graph g;
  g.write(target::array, 1, function({&g, g.operand(op::array, 0, dtype::float32)}).id);
  return functor_source(g, split_into_passes(g).passes.at(0), label);
}

inline bool has(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

TEST(Source, IsAFunctorAndASignature) {
  const std::string text = source_of([](expr x) { return call(op::exp, x); });
  EXPECT_TRUE(has(text, "const auto v1 = cast<float>(graph_functions::exp(x0));\n    return v1;")) << text;
  EXPECT_TRUE(has(text, "signature<type_list<array_in<float>>, type_list<array_out<float>>>")) << text;
}

TEST(Source, SpellsConstantsByTheirBits) {
  const std::string text = source_of([](expr x) { return x + -std::numeric_limits<double>::infinity(); });
  EXPECT_TRUE(has(text, "bit_cast<float>(u32{0xff800000ULL})")) << text;
}

TEST(Source, ALabelStaysAName) {
  const std::string text = source_of([](expr x) { return -x; }, "a {}; \n#error \xff");
  EXPECT_TRUE(has(text, "struct eachwise_a_______error___fn {")) << text;
}

TEST(Source, WhatOnlyTheHostComputesLeavesItAlone) {
  const auto number = [](expr x) { return expr{x.g, x.g->operand(op::value, 2, dtype::float32)}; };
  EXPECT_EQ(source_of([](expr x) { return x * decltype(number){}(x); }),
            source_of([](expr x) { return x * call(op::sqrt, 1 - decltype(number){}(x)); }));
}

TEST(Source, ManyLongFunctionsShareTheirCode) {
  const auto sines = []<int Count>(expr x) {
    for (int i = 0; i < Count; ++i) x = call(op::sin, x);
    return x;
  };
  EXPECT_FALSE(has(source_of([](expr x) { return decltype(sines){}.operator()<2>(x); }), "out_of_line"));
  EXPECT_TRUE(has(source_of([](expr x) { return decltype(sines){}.operator()<100>(x); }), "out_of_line"));
}

}  // namespace source_tests
