// The items of a call that share a device and a program, and so their launches.
#pragma once

#include <eachwise/plan/overlap.hpp>

#include "shaped_run.hpp"

namespace eachwise::detail::engine {

/// A word for each of a group's items, and the bits in which any has changed since the group last ran.
struct word_column {
  std::vector<u64> words;
  u64 changes = 0;

  void set(std::size_t row, u64 word) {
    changes |= words[row] ^ word;
    words[row] = word;
  }
};

/// The front end fills the columns in every call, over what the last call left there.
class group {
 public:
  /// A number on the host takes so many words of its column.
  static constexpr std::size_t number_words = 2;

  group(const procedure& called, int device, item_signature signature, std::shared_ptr<const recipe> how);

  const int device;
  const item_signature signature;
  const std::shared_ptr<const recipe> how;

  word_column positions;            ///< of its items in the call's lists
  word_column sizes;                ///< their numbers of elements
  std::vector<word_column> slots;   ///< addresses and numbers: the inputs', then the results'
  std::vector<form_pointer> forms;  ///< if the items have shapes
  std::size_t count = 0;
  std::size_t first_taken = 0;  ///< the rows that `take_until` gave last
  std::size_t end_taken = 0;

  /// Makes room for at least `wanted` more rows, of the `most` that may still come.
  void make_room(std::size_t wanted, std::size_t most) {
    if (count + wanted > sizes.words.size())
      resize(count + std::min(most, std::max<std::size_t>({wanted, count, 512})));
  }

  void set_form(std::size_t row, const form_pointer& form) {
    if (forms[row] == form) return;
    forms[row] = form;
    sizes.changes = 1;
  }

  /// Takes the rows of the items before `end` that have not been taken yet, and says whether there are any.
  bool take_until(std::size_t end);

  /// The launches for the rows that were taken last. See `prepared_run::prepare`.
  planned_run& prepare(total* part_of = nullptr, bool is_last_part = false);

  /// Whether it has the items and the sizes of the last call.
  [[nodiscard]] bool is_like_last() const { return count == last_count_ && (positions.changes | sizes.changes) == 0; }

  [[nodiscard]] bool has_footprints(std::size_t slot) const;
  [[nodiscard]] footprint footprint_of(std::size_t slot, std::size_t row) const;

  /// After a call that has run: what the columns hold is now the last call's.
  void end_call();

 private:
  void resize(std::size_t rows);

  std::vector<u64> traits_;  // of the inputs
  std::vector<slot_data> batch_slots_;
  std::optional<prepared_run> dense_;
  std::optional<shaped_run> shaped_;
  std::size_t last_count_ = 0;
  bool ran_whole_ = false;  // the launches are those of all its rows
};

}  // namespace eachwise::detail::engine
