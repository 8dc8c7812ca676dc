// The command line.
#pragma once

#include <regex>
#include <string>
#include <vector>

namespace bench {

struct options {
  std::regex rows{""};
  std::regex lists{""};
  std::vector<int> log2_sizes;
  std::string csv;
  std::string model_shapes;
  bool sweep = false;
  bool eager = false;
  bool long_lists = false;
  bool list_rows = false;
  bool help = false;
};

extern const char* const usage;

/// Throws std::invalid_argument.
options parse_options(const std::vector<std::string>& arguments);

}  // namespace bench
