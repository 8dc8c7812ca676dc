// Reductions: transforms whose only output is reduced.
#pragma once

#include "transform.cuh"

namespace eachwise {

/// *result = the reduction of map(inputs[i]...) over all i; the reducer's identity if there is none. `size` is as for
/// `transform`. With a shape, a result that has strides is reduced along the dimensions where they are 0.
template <class Where, class Size, class... In, class Result, class Reducer, class F = detail::identity_fn>
static void transform_reduce(const Where& place, const Size& size, const detail::in_arguments<In...>& inputs,
                             Result result, Reducer reducer, const F& map = {}) {
  detail::run_one("transform_reduce", place, size, inputs, out(reduce_into(result, reducer)), map);
}

/// results[k] = the reduction of item k; or, given `total(result)`, that of all items together.
template <class Where, class Sizes, class... In, class Results, class Reducer, class F = detail::identity_fn>
static void transform_reduce_each(const Where& place, const Sizes& sizes, const detail::in_arguments<In...>& inputs,
                                  Results results, Reducer reducer, const F& map = {}) {
  detail::run_each("transform_reduce_each", place, sizes, inputs, out(reduce_into(results, reducer)), map);
}

}  // namespace eachwise
