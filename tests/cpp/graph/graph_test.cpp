// What a graph folds, shares and refuses as it is built.
#include <gtest/gtest.h>

#include "graph/formula.hpp"

namespace graph_tests {

using namespace eachwise::detail::engine;

inline expr array(graph& g, unsigned slot, dtype type = dtype::float32) {
  return {&g, g.operand(op::array, slot, type)};
}

TEST(Graph, EqualNodesAreOne) {
  graph g;
  const expr first = array(g, 0) * array(g, 1) + 1;
  const auto size = g.size();
  EXPECT_EQ((array(g, 0) * array(g, 1) + 1).id, first.id);
  EXPECT_EQ(g.size(), size);
  EXPECT_NE((array(g, 0) * array(g, 1) + 2).id, first.id);
}

TEST(Graph, FoldsConstantsInTheirOwnDtype) {
  graph g;
  const expr sum = expr{&g, g.constant(0.1, dtype::float32)} + 0.2;
  ASSERT_EQ(g[sum.id].code, op::constant);
  EXPECT_EQ(static_cast<unsigned>(g[sum.id].bits[0]), std::bit_cast<unsigned>(0.1F + 0.2F));
}

TEST(Graph, KeepsTheSignOfZeroApart) {
  graph g;
  EXPECT_NE(g.constant(0.0, dtype::float32), g.constant(-0.0, dtype::float32));
}

TEST(Graph, OneRoundingBecomesA16BitInstruction) {
  graph g;
  const expr a = array(g, 0, dtype::bfloat16);
  const expr b = array(g, 1, dtype::bfloat16);
  const expr wide = a.to(dtype::float32) * b.to(dtype::float32);
  const node product = g[wide.to(dtype::bfloat16).id];
  EXPECT_EQ(product, (node{op::mul, dtype::bfloat16, 2, {a.id, b.id}}));
  // Two operations would round twice in 16 bits, and 0.1 is no bfloat16.
  EXPECT_EQ(g[(wide + wide).to(dtype::bfloat16).id].code, op::cast);
  EXPECT_EQ(g[(a.to(dtype::float32) * 0.1).to(dtype::bfloat16).id].code, op::cast);
}

TEST(Graph, RefusesADtypeThatAFunctionLacks) {
  graph g;
  EXPECT_THROW(call(op::exp, array(g, 0, dtype::complex64)), unsupported);
  EXPECT_THROW(array(g, 0) + array(g, 1, dtype::float64), std::exception);
}

TEST(Operations, NamesAreUnique) {
  std::map<std::string, int> uses;
  for (const operation& row : all_operations()) EXPECT_EQ(++uses[row.name], 1) << row.name;
}

}  // namespace graph_tests
