// A procedure, bound to lists: its groups, the order that shared memory imposes on their items, and their launches.
//
// A training loop makes the same few calls again and again, so each thread keeps its latest ones. A call holds no
// tensor and trusts nothing. The front end reads every tensor again, and the columns notice what has changed: nothing,
// and the launches start as they are; addresses, and those are patched; anything else, and the call is planned anew.
#pragma once

#include <list>
#include <unordered_map>

#include "group.hpp"

namespace eachwise::detail::engine {

class prepared_call {
 public:
  /// Tells a thread's calls apart. A wrong match costs only time.
  struct key {
    u64 procedure;
    u64 items;
    u64 first_written;  ///< an address; if there is none, a size
    bool is_shaped;
    bool operator==(const key&) const = default;
  };

  /// The thread's last call with this key, or a new one.
  static std::unique_ptr<prepared_call> take(const key& name);
  /// Keeps a call that has run to its end.
  static void keep(const key& name, std::unique_ptr<prepared_call> call);

  /// Null if the engine cannot take the item.
  group* group_for(procedure& called, int device, const item_signature& signature, std::size_t item);

  group& group_for(const procedure& called, int device, const item_signature& signature,
                   const std::shared_ptr<const recipe>& how);

  /// The form that was last found for these words, which say all that it depends on; or an empty place for it.
  form_pointer& form_for(const std::vector<i64>& words) { return forms_[words]; }

  /// Memory that the call touches outside its groups: an item's that goes to PyTorch, or a number's on the host.
  void add_footprint(const footprint& bytes) {
    if (bytes.begin != bytes.end) others_.push_back(bytes);
  }

  /// Call once all items are there. Finds those that share memory, if the procedure writes any.
  const sharing& settle(bool writes);

  std::list<group> groups;

 private:
  [[nodiscard]] bool shares_as_before() const;

  struct hash_words {
    std::size_t operator()(const std::vector<i64>& words) const {
      return std::hash<std::string_view>{}({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(i64)});
    }
  };

  std::unordered_map<std::vector<i64>, form_pointer, hash_words> forms_;
  std::vector<footprint> others_;
  std::vector<footprint> last_others_;
  sharing found_;
  std::optional<written_ranges> writes_;  // if no footprints conflict
};

}  // namespace eachwise::detail::engine
