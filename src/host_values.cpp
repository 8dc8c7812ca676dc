#include "host_values.hpp"

#include <cstring>

namespace eachwise::detail::engine {

host_values::host_values(const graph& g, std::span<const node_id> nodes, const batch& items) {
  if (nodes.empty()) return;
  values_.resize(nodes.back() + 1);
  memory_.reserve(nodes.size());
  for (const node_id id : nodes) {
    const node& n = g[id];
    if (n.arity == 0) {
      values_[id] = n.code == op::constant ? slot_data{n.bits.data(), 0} : items.slots[n.slot()];
      continue;
    }
    bool varies = false;
    for (const node_id arg : n.arguments()) varies = varies || values_[arg].stride != 0;
    const std::size_t count = varies ? items.sizes.size() : 1;
    loop_arguments args{};
    for (int k = 0; k < n.arity; ++k) args[k] = dense(n.args[k], g[n.args[k]].type, count);
    void* result = allocate(n.type, count);
    loop_for(g, n)(result, args, count);
    values_[id] = {result, varies ? facts(n.type).bytes : 0};
  }
}

const void* host_values::dense(node_id id, dtype type, std::size_t count) {
  const slot_data& value = values_[id];
  const u32 bytes = facts(type).bytes;
  if (count == 1 || value.stride == bytes) return value.data;
  auto* copy = static_cast<u8*>(allocate(type, count));
  for (std::size_t i = 0; i < count; ++i)
    std::memcpy(copy + i * bytes, static_cast<const u8*>(value.data) + i * value.stride, bytes);
  return copy;
}

void* host_values::allocate(dtype type, std::size_t count) {
  return memory_.emplace_back(divide_up(count * facts(type).bytes, sizeof(u64))).data();
}

}  // namespace eachwise::detail::engine
