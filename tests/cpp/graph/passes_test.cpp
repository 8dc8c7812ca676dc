// How a graph is split: which passes there are, and what each reads and writes.
#include <gtest/gtest.h>

#include <set>

#include "graph/formula.hpp"
#include "graph/passes.hpp"

namespace passes_tests {

using namespace eachwise::detail::engine;

inline expr array(graph& g, unsigned slot) { return {&g, g.operand(op::array, slot, dtype::float32)}; }
inline expr sum(expr x) { return {x.g, x.g->reduce(op::sum, dtype::float32, x.id)}; }

/// Such as "0 1 -> 0 partials | partials -> carried", with an array's or a cell's slot.
inline std::string outline(const pass_plan& plan) {
  const auto words = [](const std::vector<connection>& ends) {
    constexpr const char* names[] = {"", "cell", "flag", "sum", "value", "index", "partials", "carried"};
    std::multiset<std::string> sorted;  // their order follows that in which the compiler evaluates operands
    for (const connection& end : ends) {
      sorted.insert(names[static_cast<int>(end.kind)] +
                    (end.kind == port::array || end.kind == port::cell ? std::to_string(end.slot) : ""));
    }
    std::string text;
    for (const std::string& word : sorted) text += word + " ";
    return text;
  };
  std::string text;
  for (const pass& p : plan.passes) text += (text.empty() ? "" : "| ") + words(p.inputs) + "-> " + words(p.outputs);
  return text;
}

TEST(Passes, TheHostComputesWhatNeedsOnlyNumbers) {
  graph g;
  const expr rate{&g, g.operand(op::value, 1, dtype::float32)};
  const expr kept = 1 - rate;
  g.write(target::array, 0, (array(g, 0) * kept).id);
  const pass_plan plan = split_into_passes(g);
  EXPECT_EQ(outline(plan), "0 value -> 0 ");
  EXPECT_EQ(plan.on_host.back(), kept.id);
}

TEST(Passes, ReductionsOfOneArrayShareARead) {
  graph g;
  g.write(target::cell, 1, sum(array(g, 0)).id);
  g.write(target::cell, 2, sum(array(g, 0) * array(g, 0)).id);
  EXPECT_EQ(outline(split_into_passes(g)), "0 -> partials partials | partials partials -> cell1 cell2 ");
}

TEST(Passes, AStoredResultIsReadBack) {
  graph g;
  const expr moment = array(g, 0) + array(g, 1);
  g.write(target::array, 0, moment.id);
  g.write(target::array, 2, (moment / sum(moment)).id);
  EXPECT_EQ(outline(split_into_passes(g)), "0 1 -> 0 partials | partials -> carried | 0 carried -> 2 ");
}

TEST(Passes, AStoreWaitsWhileTheOldValueIsNeeded) {
  graph g;
  const expr x = array(g, 0);
  g.write(target::array, 0, (x * 2).id);
  g.write(target::array, 1, (x / sum(x)).id);
  EXPECT_EQ(outline(split_into_passes(g)), "0 -> partials | partials -> carried | 0 carried -> 0 1 ");
}

TEST(Passes, ACostlyDoubleOfACellIsComputedOnce) {
  for (const dtype type : {dtype::float64, dtype::float32}) {
    graph g;
    const expr step{&g, g.operand(op::cell, 1, dtype::float32)};
    const expr correction = 1 - call(op::expm1, step.to(type));
    g.write(target::array, 0, (array(g, 0) / correction.to(dtype::float32)).id);
    EXPECT_EQ(outline(split_into_passes(g)),
              type == dtype::float64 ? "cell1 -> carried | 0 carried -> 0 " : "0 cell1 -> 0 ");
  }
}

TEST(Passes, WhatIsNotStoredIsNotComputed) {
  graph g;
  sum(array(g, 1));
  g.write(target::array, 0, (-array(g, 0)).id);
  EXPECT_EQ(outline(split_into_passes(g)), "0 -> 0 ");
}

TEST(Passes, ManyReductionsAreSpreadOverPasses) {
  graph g;
  for (unsigned k = 1; k <= 100; ++k) g.write(target::cell, k, sum(array(g, 0) + k).id);
  std::size_t cells = 0;
  for (const pass& p : split_into_passes(g).passes) {
    EXPECT_LE(p.outputs.size(), 12);
    cells += p.over_items ? p.outputs.size() : 0;
  }
  EXPECT_EQ(cells, 100);
}

}  // namespace passes_tests
