// Computes a pass on the host: one node at a time, over blocks of elements that stay in the first cache.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "graph/loops.hpp"
#include "graph/passes.hpp"
#include "vector_loops.hpp"

namespace eachwise::detail::engine {

class cpu_pass {
  struct step;

 public:
  /// The elements of a block are those of one row; or with `across_rows`, of several.
  cpu_pass(const graph& g, const pass& p, bool across_rows = false);

  /// The same passes, with neighbouring steps compiled into one loop. None if there are no such, or no compiler.
  static std::vector<cpu_pass> with_joined_steps(std::vector<cpu_pass> passes);

  struct endpoint {
    port kind;
    dtype type;
    u32 value;
    bool varies;  ///< within a block
    const erased_reducer* reducer = nullptr;
    fold_loop fold = nullptr;
    vector_loop combine = {};       ///< for a reduction whose totals are plain numbers
    rows_loop fold_rows = nullptr;  ///< likewise
    bool has_own_step = false;      ///< so an output can be computed into its place
  };

  /// One thread's memory for a pass.
  class blocks {
   public:
    explicit blocks(const cpu_pass& p);

    static constexpr u64 size = block_size;

    /// For each input that does not vary; and then `settle`. Both hold for later blocks.
    void set(std::size_t input, const void* element);
    void settle();

    /// Memory to put an input's block in; or, with `use`, where its whole chunks already are.
    u8* buffer_for(std::size_t input);
    void use(std::size_t input, const u8* block) { blocks_[input] = const_cast<u8*>(block); }
    /// After the inputs: where whole chunks of an output are wanted, if anywhere. They are there if `operator[]` then
    /// says so.
    void aim(const endpoint& output, u8* block);

    /// Of a pass that `is_one_loop`, any number of whole chunks that are in their places.
    void compute(u64 count);
    const u8* operator[](const endpoint& output) const { return blocks_[output.value]; }

   private:
    void take(const step& next, u64 count, u64 leap = 1);

    const cpu_pass& pass_;
    std::vector<u8> memory_;
    u8* aligned_;
    std::vector<u8*> blocks_;
  };

  /// Whether it goes from its inputs to its outputs without a value in between, and so needs no blocks.
  [[nodiscard]] bool is_one_loop() const { return is_one_loop_; }

  const bool over_items;
  std::vector<endpoint> inputs;
  std::vector<endpoint> outputs;

 private:
  struct value {
    dtype type;
    bool varies;
    u32 last_use = 0;  ///< the last value that is computed from it; beyond all for an output
    u32 offset = 0;    ///< in a thread's memory, which it shares with values that are no longer needed
  };

  /// Some cache lines of an input's later block.
  struct prefetch {
    u32 input = 0;
    u32 first = 0;
    u32 end = 0;
  };

  using joined_loop = void (*)(u8* const* blocks, std::size_t chunks, std::size_t leap);

  struct step {
    node source;  ///< with arguments that index `values_`
    loop scalar;  ///< null for a constant
    vector_loop vector;
    u32 result;
    std::array<u32, 3> argument_steps{};
    joined_loop joined = nullptr;  ///< takes later steps too, which are then left out
  };

  u32 add_step(const node& source, bool varies);
  void place_values();
  void plan_reads();
  [[nodiscard]] std::string expression_for(const node& n) const;
  [[nodiscard]] std::string loop_source(std::span<const step> run, const std::string& name) const;

  u32 bytes_ = 0;
  bool is_one_loop_ = false;
  u32 stretches_ = 1;          // that a long loop is cut into
  std::vector<value> values_;  // the inputs', then the steps'
  std::vector<node> sources_;  // of the steps
  std::vector<step> uniform_steps_;
  std::vector<step> varying_steps_;
  std::vector<prefetch> prefetches_;
};

/// A plan's passes. They are made when first wanted, and their steps are joined once a call is long enough.
class cpu_passes {
 public:
  cpu_passes(const graph& g, const pass_plan& plan, bool across_rows) : g_(g), plan_(plan), across_rows_(across_rows) {}

  /// Compiling takes about 0.3 s, which short calls would never earn back. Other threads do not wait for it.
  std::span<const cpu_pass> best_for(i64 elements) const;

 private:
  const graph& g_;
  const pass_plan& plan_;
  const bool across_rows_;
  mutable std::once_flag is_made_;
  mutable std::vector<cpu_pass> plain_;
  mutable std::atomic_flag is_joining_;
  mutable std::atomic<bool> has_joined_ = false;
  mutable std::vector<cpu_pass> joined_;
};

/// Sets a flag that all threads share, if any of the bools is true.
void raise_if_any(void* flag, const u8* bools, u64 count);

}  // namespace eachwise::detail::engine
