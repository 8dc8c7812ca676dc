// Computes a pass on the host: one node at a time, over blocks of elements that fit in cache.
#pragma once

#include <memory>
#include <vector>

#include "graph/loops.hpp"
#include "graph/passes.hpp"
#include "graph/reducers.hpp"

namespace eachwise::detail::engine {

class cpu_pass {
 public:
  cpu_pass(const graph& g, const pass& p);

  struct endpoint {
    port kind;
    u32 value;
    const erased_reducer* reducer;
  };

  /// One thread's memory for a pass. Its inputs are values number 0 and on.
  class blocks {
   public:
    explicit blocks(const cpu_pass& p);

    const u64 size;  ///< the most elements at once

    /// Memory to put a value's block in; or, with `use`, where it already is.
    u8* buffer_for(std::size_t value);
    void use(std::size_t value, const u8* block) { blocks_[value] = block; }
    void compute(u64 count);
    const u8* operator[](const endpoint& output) const { return blocks_[output.value]; }

   private:
    const cpu_pass& pass_;
    std::unique_ptr<u8[]> memory_;
    std::vector<const u8*> blocks_;
  };

  [[nodiscard]] dtype type_of(const endpoint& end) const { return values_[end.value].type; }

  const bool over_items;
  std::vector<endpoint> inputs;
  std::vector<endpoint> outputs;

 private:
  struct value {
    dtype type;
    u32 buffer;   ///< shared with values that are no longer needed
    bool varies;  ///< between the elements of an item
  };
  struct step {
    loop compute;  ///< null for a constant
    node source;   ///< with arguments that index `values_`
  };

  u32 buffers_ = 0;
  std::vector<value> values_;  // the inputs', then the steps'
  std::vector<step> steps_;
};

/// Sets a flag that all threads share, if any of the bools is true.
void raise_if_any(void* flag, const u8* bools, u64 count);

}  // namespace eachwise::detail::engine
