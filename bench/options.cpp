#include "options.hpp"

#include <sstream>
#include <stdexcept>

namespace bench {
namespace {

std::vector<int> parse_sizes(const std::string& text) {
  std::vector<int> sizes;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, ',');) {
    const int size = std::regex_match(part, std::regex("[0-9]{2}")) ? std::stoi(part) : 0;
    if (size < 14 || size > 36) throw std::invalid_argument("--sizes takes exponents from 14 to 36, but got " + part);
    sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

const char* const usage = R"(usage: eachwise_bench [options]

Checks each row, then times it beside its peers. Bandwidth is in GB/s; share is that over the ceiling.

  --rows REGEX    only rows whose name, such as activation/gelu/bf16, contains a match
  --sizes A,B     arrays of 2^A and 2^B elements (default 16,20,24,28,31; 28 for unary/ and packed/)
  --lists REGEX   only these workloads for the list/ rows
  --sweep         time every policy, and print the best beside the default
  --eager         time plain loops, host work included, in place of graph replays
  --long-lists    in place of the rows, the host's time an item at 100,000 and 1,000,000 items
  --csv FILE      also write every measurement there
  --models FILE   the shapes in each list workload
  --list          print the rows' names
)";

options parse_options(const std::vector<std::string>& arguments) {
  options parsed;
  parsed.model_shapes = BENCH_MODEL_SHAPES;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = arguments[i];
    const auto value = [&] {
      if (++i == arguments.size()) throw std::invalid_argument(name + " needs a value");
      return arguments[i];
    };
    if (name == "--rows") {
      parsed.rows = value();
    } else if (name == "--lists") {
      parsed.lists = value();
    } else if (name == "--sizes") {
      parsed.log2_sizes = parse_sizes(value());
    } else if (name == "--csv") {
      parsed.csv = value();
    } else if (name == "--models") {
      parsed.model_shapes = value();
    } else if (name == "--sweep") {
      parsed.sweep = true;
    } else if (name == "--eager") {
      parsed.eager = true;
    } else if (name == "--long-lists") {
      parsed.long_lists = true;
    } else if (name == "--list") {
      parsed.list_rows = true;
    } else if (name == "--help" || name == "-h") {
      parsed.help = true;
    } else {
      throw std::invalid_argument("unknown option " + name + "; see --help");
    }
  }
  return parsed;
}

}  // namespace bench
