// The checks that refuse a bad call, with PyTorch's exception types, before anything is written.
#pragma once

#include "call.hpp"

namespace eachwise::detail::binding {

/// Finds the call's leader and its number of items, and reads the tensors that must be read on the host.
void settle_lists(list_call& call);

/// What the per-tensor op would refuse, found ahead of the items before it.
void check_handed_over(const list_call& call, std::size_t item, reason why);

/// Of an item's written tensors with its others.
enum class overlap : u8 { none, whole, partial };
overlap own_overlap(const list_call& call, std::size_t item);

[[noreturn]] void refuse_shapes(const std::string& place, const shape_error& problem);

/// For an item whose written tensor overlaps another of its own.
void check_own_overlap(const list_call& call, std::size_t item);

void check_number_fits(const list_call& call, std::size_t k, std::size_t item, dtype arithmetic);

[[noreturn]] void refuse(const list_call& call, std::size_t k, std::size_t item, const std::string& problem);

}  // namespace eachwise::detail::binding
