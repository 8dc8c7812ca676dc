#include "host_values.hpp"

#include <algorithm>
#include <cstring>

namespace eachwise::detail::engine {

host_values::host_values(const graph& g, std::span<const node_id> nodes, const batch& items)
    : nodes_(nodes), values_(nodes.size()) {
  for (std::size_t position = 0; position < nodes.size(); ++position) {
    const node& n = g[nodes[position]];
    value& found = values_[position];
    if (n.arity == 0) {
      found.where = n.code == op::constant ? slot_data{n.bits.data(), 0}
                    : n.code == op::count  ? slot_data{items.sizes.data(), sizeof(i64)}
                                           : items.slots[n.slot()];
      continue;
    }
    const bool varies = std::ranges::any_of(n.arguments(), [&](node_id arg) { return (*this)[arg].stride != 0; });
    const std::size_t count = varies ? items.sizes.size() : 1;
    loop_arguments args{};
    for (int k = 0; k < n.arity; ++k) args[k] = dense(n.args[k], g[n.args[k]].type, count);
    void* result = count > 1 ? allocate(n.type, count) : found.shared.data();
    loop_for(g, n)(result, args, count);
    found.where = {result, varies ? facts(n.type).bytes : 0};
  }
}

const slot_data& host_values::operator[](node_id id) const {
  return values_[std::ranges::lower_bound(nodes_, id) - nodes_.begin()].where;
}

const void* host_values::dense(node_id id, dtype type, std::size_t count) {
  const slot_data& given = (*this)[id];
  const u32 bytes = facts(type).bytes;
  if (count == 1 || given.stride == bytes) return given.data;
  auto* copy = static_cast<u8*>(allocate(type, count));
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(copy + i * bytes, static_cast<const u8*>(given.data) + i * given.stride, bytes);
  return copy;
}

void* host_values::allocate(dtype type, std::size_t count) {
  return columns_.emplace_back(divide_up(count * facts(type).bytes, sizeof(u64))).data();
}

}  // namespace eachwise::detail::engine
