// What can be called on lists: a list operation, a fused function's trace, or an optimizer's step. Each is a record
// over named inputs, with a program for every signature that it has met.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "graph/record.hpp"
#include "program.hpp"

namespace eachwise::detail::engine {

/// Why an item goes to PyTorch.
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
  overlap
};
inline constexpr const char* reason_names[] = {"none",  "broadcast", "strided",  "sparse", "subclass", "conjugate",
                                               "dtype", "device",    "autograd", "mode",   "overlap"};

constexpr unsigned bit(reason why) { return 1U << static_cast<int>(why); }

/// What has run under one name. Never destroyed.
struct tally {
  std::atomic<u64> calls{0};
  std::atomic<u64> items[std::size(reason_names)]{};  ///< by reason; `none` counts those that the engine took
};
tally& tally_for(const std::string& name);
std::vector<std::pair<std::string, const tally*>> all_tallies();

/// A record for one signature, with the graph moved into a program.
struct recipe : lowered {
  recipe(lowered made, std::string_view label) : lowered(std::move(made)), code(std::move(nodes), label) {}
  const program code;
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
