// Runs a call on a shape with the kernels for shapes.
#pragma once

#include "device/kernels/functor_program.hpp"
#include "gpu.cuh"
#include "plan/team_schedule.hpp"

namespace eachwise::detail {
namespace {  // NOLINT(*-in-header): private to each file; see runtime.cuh

template <class Source>
constexpr int array_bytes() {
  if constexpr (is_array_in<Source> || is_array_out<Source>) return sizeof(typename Source::element);
  return 0;
}

/// How the threads take these operands, each given by the size of its elements, or 0 if it is no array.
template <int Inputs, int... Bytes>
struct team_choices {
  int lane_elements = 8;
  int batch = 4;
  int anchor = 0;
  int anchor_bytes = 1;

  constexpr team_choices() {
    constexpr int bytes[] = {Bytes...};
    int widest[2]{};  // input and output
    int narrowest = 16;
    for (int k = sizeof...(Bytes); k-- > 0;) {
      if (bytes[k] == 0) continue;
      if (k >= Inputs || widest[1] == 0) anchor = k;
      widest[k >= Inputs] = std::max(widest[k >= Inputs], bytes[k]);
      narrowest = std::min(narrowest, bytes[k]);
      if (power_of_two_in(bytes[k], 16) != bytes[k]) lane_elements = 1;
    }
    anchor_bytes = std::clamp(bytes[anchor], 1, 16);
    // A warp's stores must be contiguous. Its loads need not, since they meet in the cache.
    lane_elements = std::max(
        1, std::min({lane_elements, 16 / (widest[1] != 0 ? widest[1] : narrowest), 32 / std::max(widest[0], 1)}));
    int words = 0;
    for (int k = 0; k < Inputs; ++k) words += static_cast<int>(divide_up(lane_elements * bytes[k], 4));
    while (batch > 1 && batch * words > 32) batch /= 2;
  }
};

template <class Out>
struct team_output : type_tag<typename Out::type> {};
template <class Reducer, class Results, bool PerItem>
struct team_output<reduction<Reducer, Results, PerItem>>
    : type_tag<reduced_out<Reducer, typename Results::type::element>> {};

/// The source that a table holds for an operand: an address, or a value. An index starts at address 0.
template <class Operand, class Array>
operand team_operand(const Operand& each, const Array& array) {
  if constexpr (requires { each.held.value; }) return {&each.held, sizeof each.held};
  return {&array.address, sizeof array.address};
}

template <class Out>
operand partials_operand(const Out& out) {
  if constexpr (Out::type::reduces) return out.erased();
  return {&out.held, sizeof out.held};
}

template <class Policy, class Space, class Array, class F, class... In, class... Out, int... I, int... K>
void gpu_shaped(const gpu_target<Policy>& target, const Space& work, const Array* arrays, const F& f,
                const std::tuple<In...>& ins, const std::tuple<Out...>& outs, indices<I...> /*i*/,
                indices<K...> /*k*/) {
  constexpr int inputs = sizeof...(In);
  constexpr int count = inputs + sizeof...(Out);
  constexpr bool reduces = (Out::type::reduces || ...);
  constexpr team_choices<inputs, array_bytes<typename In::type>()..., array_bytes<typename Out::type>()...> chosen;
  using base = row_program<chosen.lane_elements, reduces ? 4 : chosen.batch, count, chosen.anchor, chosen.anchor_bytes,
                           reduces, false, reduces ? most_team_threads : split_threads>;
  using program = functor_program<base, chosen.batch, F, type_list<typename In::type...>,
                                  type_list<typename team_output<Out>::type...>>;
  static constexpr table_format format{1, 1, sizeof(program) + alignof(program)};
  using table = tile_table<table_bytes(1)>;
  const void* kernels[std::size(team_names)] = {reinterpret_cast<const void*>(&team_kernel<row_team, table, program>)};
  if constexpr (reduces)
    kernels[chunk_teams] = kernels[finishing_teams] =
        reinterpret_cast<const void*>(&team_kernel<split_team, table, program>);

  late<team_workload, Space> load{{u32{array_bytes<typename In::type>()}..., u32{array_bytes<typename Out::type>()}...},
                                  base::lane_elements,
                                  base::vectors,
                                  base::anchor,
                                  reduces,
                                  0,
                                  0,
                                  false,
                                  {},
                                  {}};
  ((load.inputs |= I < 32 && is_array_in<typename In::type> ? 1U << I % 32 : 0), ...);
  operand operands[2 * count] = {team_operand(std::get<I>(ins), arrays[I])...,
                                 team_operand(std::get<K>(outs), arrays[inputs + K])...};
  for (int k = count; k < 2 * count; ++k) operands[k] = {arrays, 0};
  ((operands[count + inputs + K] = partials_operand(std::get<K>(outs))), ...);

  const int device = current_device();
  const i64 size = 0;
  const u32 only = 0;
  const job items{{&size, 1}, {operands, reduces ? 2 * count : count}};
  basic_team_schedule<Space> planned({items, {&work, 1}, {&only, 1}}, load, card_of(device), format);
  const scratch_memory scratch(target, device, place_partials(nullptr, 0, planned.partials(), std::get<K>(outs)...));
  place_partials(scratch.address(), 0, planned.partials(), std::get<K>(outs)...);
  const program own{{}, f};
  for (std::size_t team = 0; team < planned.kernels.size(); ++team) {
    ((Out::type::reduces ? planned.kernels[team].patch(items, count + inputs + K) : void()), ...);
    for (const launch& each : planned.kernels[team].all()) {
      launch_kernel(kernels[team], target.stream, each.table->tiles, each.threads, 0,
                    each.dependent && built_arch(device, kernels[row_teams]) >= 90, each.table, &own);
    }
  }
}

}  // namespace
}  // namespace eachwise::detail
