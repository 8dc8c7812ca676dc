// What a call computes for one item: typed expressions over its operands, and the stores of their results.
#pragma once

#include <array>
#include <map>
#include <span>
#include <stdexcept>
#include <vector>

#include "primitives.hpp"

namespace eachwise::detail::engine {

using node_id = u32;
inline constexpr node_id no_node = ~node_id{0};

/// A node of a 16-bit dtype is computed in float and rounded.
struct node {
  op code;
  dtype type;
  u8 arity = 0;
  std::array<node_id, 3> args{};
  std::array<u64, 2> bits{};  ///< a constant's; an operand's slot and version; or a step

  [[nodiscard]] std::span<const node_id> arguments() const { return {args.data(), arity}; }
  [[nodiscard]] u32 slot() const { return static_cast<u32>(bits[0]); }
  [[nodiscard]] u32 step() const { return slot(); }
  auto operator<=>(const node&) const = default;
};

enum class target : u8 {
  array,
  cell,  ///< one value for the item
  flag,  ///< a float that all items share, set to 1 if the value is true anywhere
  sum,   ///< in a nest: floats that are added up down the columns, into a row of partial sums for each band of rows
};

/// Operands are read before any store takes effect.
struct store {
  target kind;
  u32 slot;
  node_id value;

  auto operator<=>(const store&) const = default;
};

/// A function was asked for a dtype that it has no definition for.
struct unsupported : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// Nodes come after their arguments, and equal nodes are one node.
class graph {
 public:
  /// An array, a cell, a value, an index, a count or a join. A version counts the writes that come before a read.
  node_id operand(op kind, u32 slot, dtype type, u32 version = 0);
  node_id constant(double value, dtype type);
  node_id cast(node_id x, dtype type);
  node_id reinterpret(node_id x, dtype type);
  /// A `view` or a `stored`.
  node_id through(op kind, node_id x, u32 step) { return intern({kind, nodes_[x].type, 1, {x}, {step, 0}}); }
  /// A constant, a conversion or a function of another graph, whose arguments have been replaced by this one's.
  node_id copy(const node& n);
  /// A float32, rounded at random to bfloat16. The other two are int32.
  node_id dither(node_id x, node_id counter, node_id stream);
  /// The arguments share one dtype, but for the condition of `where`.
  node_id apply(op function, std::span<const node_id> args);
  /// Accumulates in `type`: int64, float32, float64, or for sums a complex one.
  node_id reduce(op reduction, dtype type, node_id x, node_id order = no_node, u32 step = 0);
  void write(target kind, u32 slot, node_id value) { stores_.push_back({kind, slot, value}); }

  const node& operator[](node_id id) const { return nodes_[id]; }
  [[nodiscard]] u32 size() const { return static_cast<u32>(nodes_.size()); }
  [[nodiscard]] const std::vector<store>& stores() const { return stores_; }
  bool operator==(const graph& other) const {
    return nodes_ == other.nodes_ && stores_ == other.stores_ && is_exact == other.is_exact;
  }

  bool is_rough = false;  ///< `apply` takes the float32 square root and quotient of device/math/rough.hpp
  bool is_exact =
      false;  ///< a node must have the same bits wherever it is computed, so nothing is contracted to an fma

 private:
  node_id intern(const node& n);
  node_id in_half(node_id x, dtype half);
  node_id apply_in_half(const node& wide, dtype half);
  [[nodiscard]] const node* half_among(const node& wide) const;

  std::vector<node> nodes_;
  std::vector<node_id> half_twins_;  // for a float node, a 16-bit node with exactly its value
  std::map<node, node_id> ids_;
  std::vector<store> stores_;
};

}  // namespace eachwise::detail::engine
