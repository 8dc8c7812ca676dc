// Runs a transform on views into flat buffers, and compares the whole buffers: the gaps between views are guard bands.
#pragma once

#include <array>

#include "reference.hpp"

namespace test {

/// An item's length, and how many elements each of its operands starts past an aligned address.
struct placement {
  i64 size;
  std::array<int, 4> offset;
};

/// Each operand alone at each offset below `period`, then all together, then at random; over lengths on both sides of a
/// vector, a warp's tile and a block's. The last item ends its buffers, for a sanitizer to watch.
inline std::vector<placement> every_placement(int operands, int period) {
  std::vector<placement> all;
  for (i64 size = 0; size <= 2 * period + 1; ++size) all.push_back({size, {}});
  const std::array<i64, 7> sizes{1, 63, 65, 127, 515, 1024, 4097};
  for (int offset = 0; offset < period; ++offset) {
    for (int moved = 0; moved < operands + 2; ++moved) {
      placement item{};
      for (int k = 0; k < operands; ++k) {
        if (moved == k || moved == operands) item.offset[k] = offset;
        if (moved > operands) item.offset[k] = static_cast<int>(scramble(std::ssize(all) + k) % period);
      }
      for (const i64 size : {sizes[(offset + moved) % sizes.size()], 300 + i64{scramble(std::ssize(all)) % 64}}) {
        item.size = size;
        all.push_back(item);
      }
    }
  }
  all.push_back({40'001, {3, 1, 2, 2}});
  all.push_back({1024, {1, 0, 0, 0}});
  return all;
}

/// One operand of every item.
template <class T>
struct strip {
  std::vector<i64> starts;
  std::vector<T> host;
  buffer<T> memory;
  std::vector<T*> views;

  strip(const std::vector<placement>& items, int operand)
      : starts(lay_out(items, operand)), host(samples<T>(starts.back() + items.back().size, operand)), memory(host) {
    for (const i64 start : starts) views.push_back(memory.data() + start);
  }

  void check() const { EXPECT_TRUE(same_bits(memory.read(), host)); }

 private:
  static std::vector<i64> lay_out(const std::vector<placement>& items, int operand) {
    std::vector<i64> found;
    i64 end = 0;
    for (const placement& item : items) {
      found.push_back((end + 32 + 127) / 128 * 128 + item.offset[operand]);
      end = found.back() + item.size;
    }
    return found;
  }
};

template <class... T>
struct types {};

enum class call { one_by_one, list };

/// `expected` is f on the host.
template <call Call, class... In, class... Out, class Target, class F, class Expected>
void check_placements(const Target& where, const std::vector<placement>& items, types<In...> /*ins*/,
                      types<Out...> /*outs*/, F f, Expected expected) {
  const auto sizes = generate(std::ssize(items), [&](i64 k) { return items[k].size; });

  [&]<std::size_t... I, std::size_t... K>(std::index_sequence<I...>, std::index_sequence<K...>) {
    std::tuple<strip<In>...> ins{strip<In>(items, I)...};
    std::tuple<strip<Out>...> outs{strip<Out>(items, sizeof...(In) + K)...};
    if constexpr (Call == call::list) {
      ew::transform_each(where, sizes, ew::in(std::get<I>(ins).views...), ew::out(std::get<K>(outs).views...), f);
    }
    for (std::size_t k = 0; k < items.size(); ++k) {
      if constexpr (Call == call::one_by_one) {
        ew::transform(where, sizes[k], ew::in(std::get<I>(ins).views[k]...), ew::out(std::get<K>(outs).views[k]...), f);
      }
      for (i64 i = 0; i < sizes[k]; ++i) {
        const auto result = expected(wide(std::get<I>(ins).host[std::get<I>(ins).starts[k] + i])...);
        if constexpr (sizeof...(Out) == 1) {
          ((std::get<K>(outs).host[std::get<K>(outs).starts[k] + i] = nearest<Out>(result)), ...);
        } else {
          ((std::get<K>(outs).host[std::get<K>(outs).starts[k] + i] = nearest<Out>(lib::get<K>(result))), ...);
        }
      }
    }
    (std::get<I>(ins).check(), ...);
    (std::get<K>(outs).check(), ...);
  }(std::index_sequence_for<In...>{}, std::index_sequence_for<Out...>{});
}

}  // namespace test
