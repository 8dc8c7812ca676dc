// The stores and reductions of a graph with shapes, and where each finds what it reads. nests.cpp puts them together.
#pragma once

#include <functional>

#include "shapes.hpp"

namespace eachwise::detail::engine {

/// Which views have their source stored first. Each is tried if the one before throws `needs_copies`.
enum class copying : u8 { nothing, reshapes, all_views };

/// No strides describe some read, or there are too many ways through the views.
struct needs_copies : std::exception {};

/// One of the shapes that an item has.
struct shape_name {
  enum kind : u8 { of_variable, from, to, whole } which;
  u32 index;  ///< of the variable or the step
};

/// The views between a task and a node, outermost first.
struct view_path {
  bool is_in_piece = false;  ///< they start at the task's piece
  std::vector<u32> steps;
  bool operator==(const view_path&) const = default;
};

struct task {
  static constexpr u32 no_write = ~u32{0};
  enum kind : u8 { store, flag, reduction };

  /// A store of what has a `cat` in it is made a piece at a time, so that the `cat` needs no memory.
  struct piece_of {
    node_id join;
    view_path path;
    u32 index;
  };

  kind does;
  node_id value;
  shape_name space;
  u32 buffer = 0;
  std::vector<u32> views = {};  ///< from the buffer to the target, innermost first
  u32 write = no_write;         ///< its position in `lowered::writes`
  node_id makes = no_node;      ///< the node that it stores in scratch memory for others
  std::optional<piece_of> piece = {};
  bool is_done = false;
  bool adds_bands = false;  ///< a sum whose terms an earlier nest has added up within each band, into `buffer`
};

class task_list {
 public:
  struct buffer {
    u32 slot;
    dtype type;
    shape_name sizes;
    bool is_single;               ///< it has one element, whatever the shapes
    std::vector<i64> bands = {};  ///< by form, if it holds partial sums: it has its sizes so many times over
  };

  /// A node that is read and not computed. It gives the node's copy.
  using reader = std::function<node_id(node_id, const view_path&)>;

  task_list(const record& taken, const lowered& result, std::span<const item_shapes* const> of_items, copying copies);

  const record& steps;
  const lowered& made;
  const std::span<const item_shapes* const> forms;
  std::vector<buffer> buffers;
  std::vector<task> all;

  /// Goes through what a task computes from `root` down, and copies it into a graph if there is one.
  node_id walk(const task& t, node_id root, graph* into, const reader& read) const;
  void for_each_read(const task& t, const std::function<void(node_id, const view_path&)>& visit) const;

  /// Nothing for a reduction that has not been stored, and for an index.
  [[nodiscard]] std::optional<u32> buffer_of(const task& t, node_id read) const;
  [[nodiscard]] bool is_ready(const task& t, node_id read) const;
  u32 keep_in_scratch(node_id id, shape_name sizes);
  /// Has tasks read a copy of a buffer's present content, so that it can be overwritten.
  void copy_first(node_id read);

  [[nodiscard]] const shape& sizes(shape_name name, std::size_t form) const;
  [[nodiscard]] i64 count(const task& t, std::size_t form) const;
  [[nodiscard]] i64 count(const buffer& held, std::size_t form) const;
  [[nodiscard]] layout layout_of(u32 slot, std::size_t form) const;
  /// Over the task's elements, of which there must be some.
  [[nodiscard]] places places_read(const task& t, node_id read, view_path path, std::size_t form) const;
  [[nodiscard]] places places_written(const task& t, std::size_t form) const;

 private:
  node_id walk(const task& t, node_id root, const view_path& path, graph* into, const reader& read, int& paths) const;
  [[nodiscard]] bool is_read(const task& t, node_id id) const;
  [[nodiscard]] places seen_through(const task& t, const layout& source, const view_path& path, std::size_t form) const;
  [[nodiscard]] const shape& piece_sizes(node_id join, u32 index, std::size_t form) const;
  void add_in_pieces(task whole, node_id join, const view_path& path);
  void add_store(const task& whole);
  void add_sources(const task& t);

  copying copies_;
  std::map<node_id, u32> in_scratch_;
  std::map<node_id, u32> stored_by_;  // for a `stored` node, the write that leaves it in its input for good
};

}  // namespace eachwise::detail::engine
