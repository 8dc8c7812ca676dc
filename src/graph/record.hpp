// What a call does to one item, as steps from the table of operations, once the kinds of its inputs are known.
#pragma once

#include "graph.hpp"
#include "operations.hpp"

namespace eachwise::detail::engine {

/// One input of one item, as far as the choice of a program goes.
struct kind {
  /// `foreign` is a tensor or a number of a dtype that the engine lacks.
  enum form_type : u8 { absent, integers, option, foreign, array, cell, host };
  /// In PyTorch's type promotion, each of these yields to those before it, within a category.
  enum rank_type : u8 { dimensioned, zero_dim, number };

  form_type form = absent;
  rank_type rank = dimensioned;
  dtype type = {};
  u8 grade = 0;  ///< a number's, from `grade_of`; or an option's value
  bool per_item = false;

  auto operator<=>(const kind&) const = default;
};

/// Sorts a parameter's numbers into those that have one formula, and that PyTorch takes or refuses alike.
u8 grade_of(const parameter& declared, double value, bool is_integer, bool per_item);
/// A number of that grade.
double example_of(const parameter& declared, u8 grade);

struct item_signature {
  std::vector<kind> inputs;
  bool on_gpu = false;
  dtype of_all_items = {};  ///< the promoted dtype of the whole list, for a total
  u8 default_float = 0;     ///< the caller's code for the dtype that integers are promoted to

  /// The items have shapes and strides of their own. If not, each is only so many elements.
  bool is_shaped = false;
  /// What the shapes settle, by step. These could give a view but copy, and a later write would show it.
  std::vector<u32> copies = {};
  /// These give a 0-d tensor, which promotes differently. Nothing while the shapes are not known.
  std::optional<std::vector<u32>> zero_dims = {};

  auto operator<=>(const item_signature&) const = default;
};

/// A step reads and writes variables. The first ones are the inputs, and each step that makes a new tensor adds one.
struct step {
  struct argument {
    enum form_type : u8 { absent, variable, number };
    form_type form = absent;
    double value = 0;  ///< the variable's position, or the number
    dtype type = {};   ///< the number's

    [[nodiscard]] u32 position() const { return static_cast<u32>(value); }
    bool operator==(const argument& other) const {
      return form == other.form && bit_cast<u64>(value) == bit_cast<u64>(other.value) && type == other.type;
    }
  };

  const operation* row = nullptr;
  std::vector<argument> arguments;  ///< one for each parameter
  dtype common = {};                ///< what the arguments are converted to
  dtype result = {};
  bool is_zero_dim = false;
  u32 target = 0;         ///< the variable that holds the result
  bool in_place = false;  ///< it writes to the target's memory. A cast that changes no dtype only rounds the target

  bool operator==(const step&) const = default;
};

struct record {
  std::vector<step> steps;
  std::vector<u32> results;
  bool packed = false;     ///< every 16-bit result is rounded
  bool of_shards = false;  ///< an item may be empty, whatever it reduces
  bool partial = false;    ///< the results are parts of reductions, and stay unrounded
  bool saturates = false;  ///< what is too large for float8_e4m3fn becomes its largest value, as in later PyTorch
  bool is_rough = false;   ///< as in `graph`

  bool operator==(const record&) const = default;
};

/// A record's graph. Its slots are the inputs, then the results.
struct lowered {
  struct result {
    dtype type;
    bool is_value;  ///< it is one value, and not shaped as its item
  };

  // With shapes, the graph has no stores but those of flags. Its arrays' slots are buffers: the inputs, then others.
  struct buffer {
    static constexpr u32 scratch = ~u32{0};
    u32 slot;
    dtype type;
    u32 variable;  ///< whose layout it has, made dense unless it is an input
  };
  struct write {
    u32 buffer;
    std::vector<u32> views;  ///< the steps that lead from the buffer to what is written
    u32 variable;            ///< whose shape that has
    node_id value;
  };

  graph nodes;
  std::vector<result> results;
  std::vector<u32> stored;  ///< the inputs that are written
  dtype arithmetic = {};    ///< of the last step
  std::vector<u32> steps_without_identity;

  u32 inputs = 0;
  std::vector<buffer> buffers;
  std::vector<write> writes;                  ///< in order; a read's version is a position here
  std::map<u32, std::vector<node_id>> joins;  ///< the pieces, by step
};

/// Throws `unsupported` if the engine lacks a step for these dtypes.
lowered lower(const record& steps, const std::vector<parameter>& inputs, const item_signature& signature);

}  // namespace eachwise::detail::engine
