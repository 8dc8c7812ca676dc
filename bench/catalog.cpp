#include <algorithm>

#include "row.hpp"

namespace bench {

std::vector<row>& catalog() {
  static std::vector<row> rows;
  return rows;
}

void add_to_catalog(row added) {
  const auto known = std::ranges::find(catalog(), added.name, &row::name);
  if (known == catalog().end()) return catalog().push_back(std::move(added));
  if (added.contestants[0].name == "eachwise") std::swap(added, *known);
  known->contestants.insert(known->contestants.end(), added.contestants.begin(), added.contestants.end());
}

}  // namespace bench
