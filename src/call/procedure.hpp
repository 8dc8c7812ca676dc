// What can be called on lists: a list operation, a fused function's trace, or an optimizer's step. Each is a record
// over named inputs, with a program for every signature that it has met.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "graph/record.hpp"
#include "program.hpp"

namespace eachwise::detail::engine {

/// Why an item goes to PyTorch.
/// An item that has strides or shapes of its own gives `broadcast` first, and the call then starts again with shapes.
enum class reason : u8 {
  none,
  broadcast,
  strided,
  sparse,
  subclass,
  conjugate,
  dtype,
  device,
  autograd,
  mode,
  overlap,
  dimensions
};
inline constexpr const char* reason_names[] = {"none",  "broadcast", "strided",  "sparse", "subclass", "conjugate",
                                               "dtype", "device",    "autograd", "mode",   "overlap",  "dimensions"};

constexpr unsigned bit(reason why) { return 1U << static_cast<int>(why); }

/// What has run under one name. Never destroyed.
struct tally {
  std::atomic<u64> calls{0};
  std::atomic<u64> items[std::size(reason_names)]{};  ///< by reason; `none` counts those that the engine took
};
tally& tally_for(const std::string& name);
std::vector<std::pair<std::string, const tally*>> all_tallies();

/// The program of one nest.
struct nest_program : program {
  nest_program(graph g, std::string_view name, std::size_t strided)
      : program(std::move(g), name, true), ports(ports_of(nodes, plan, strided)) {}
  const nest_ports ports;
};

/// A record for one signature.
class recipe : public lowered {
 public:
  recipe(record from, lowered made, bool is_shaped, std::string_view name)
      : lowered(std::move(made)), steps(std::move(from)), label_(name) {
    if (!is_shaped) code.emplace(std::move(nodes), name);
  }

  const record steps;
  std::optional<program> code;  ///< without shapes. It has taken the graph

  /// With shapes: one for each graph that they have led to.
  const nest_program& program_for(graph g, std::size_t strided) const;

 private:
  std::string label_;
  mutable std::mutex mutex_;
  mutable std::list<nest_program> nests_;
};

class procedure {
 public:
  procedure(std::string name, std::vector<parameter> inputs);
  virtual ~procedure() = default;

  /// Null if the engine cannot take these dtypes. Raises what PyTorch would for them, naming the place.
  std::shared_ptr<const recipe> recipe_for(const item_signature& signature, std::size_t item);

  const std::string name;
  const std::vector<parameter> inputs;
  const bool writes;
  const u64 id;  ///< never used twice
  tally& counted;

 protected:
  /// Asks the front end for the steps and their dtypes. Nothing if the item must go to PyTorch.
  [[nodiscard]] virtual std::optional<record> record_for(const item_signature& signature, std::size_t item) const = 0;

 private:
  std::mutex mutex_;
  std::map<item_signature, std::shared_ptr<const recipe>> recipes_;
};

}  // namespace eachwise::detail::engine
