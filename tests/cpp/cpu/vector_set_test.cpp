// The vector loops on every 16-bit input, beside the scalar ones and the C library. Python's tests do the same on the
// machine at hand; this program needs only SLEEF, which its argument names, and so runs under an emulator too.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "cpu/vector_loops.hpp"
#include "graph/element.hpp"
#include "graph/loops.hpp"
#include "settings.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr std::size_t count = 1 << 16;

struct column {
  dtype type;
  std::vector<u8> bytes = std::vector<u8>(count * facts(type).bytes);
};

/// By the scalar loop without a set.
column applied(const vector_set* set, op code, dtype result, const std::vector<const column*>& arguments) {
  column made{result};
  chunk_arguments args;
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    args.at[k] = arguments[k]->bytes.data();
    args.step[k] = chunk * facts(arguments[k]->type).bytes;
  }
  const vector_loop found = set == nullptr ? vector_loop{} : set->loop_for(code, arguments.back()->type, result);
  if (found.run != nullptr) found.run(made.bytes.data(), args, count / chunk, found.library_function);
  if (found.run == nullptr)
    loop_for(code, arguments.back()->type, result)(made.bytes.data(), {args.at[0], args.at[1], args.at[2]}, count);
  return made;
}

column as(const vector_set* set, dtype type, const column& from) { return applied(set, op::cast, type, {&from}); }

int failures = 0;

/// Neighbouring values of one sign have neighbouring bits.
void compare(const char* what, const column& got, const column& wanted, int ulps) {
  const column a = as(nullptr, dtype::float64, got);
  const column b = as(nullptr, dtype::float64, wanted);
  for (std::size_t i = 0; i < count; ++i) {
    const auto x = element_at<double>(a.bytes.data(), i);
    const auto y = element_at<double>(b.bytes.data(), i);
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (ulps != 0 && std::abs(element_at<u16>(got.bytes.data(), i) - element_at<u16>(wanted.bytes.data(), i)) <= ulps)
      continue;
    std::printf("%s to %s, input %zu: %a, not %a\n", what, facts(got.type).name, i, x, y);
    ++failures;
    return;
  }
}

/// It is the scalar loop's everywhere, and near the cube root within its stated range.
void check_rough_cube_root(const vector_set& set, const column& wide) {
  const column got = applied(&set, op::rough_cube_root, dtype::float32, {&wide});
  compare("rough_cube_root", got, applied(nullptr, op::rough_cube_root, dtype::float32, {&wide}), 0);
  for (std::size_t i = 0; i < count; ++i) {
    const double x = element_at<float>(wide.bytes.data(), i);
    const double root = element_at<float>(got.bytes.data(), i);
    if (x >= 0 && x <= 0x1p24 && !(std::abs(root - std::cbrt(x)) <= std::max(2e-6 * std::cbrt(x), 1e-12))) {
      failures += std::printf("rough_cube_root of %a is %a\n", x, root);
      return;
    }
  }
}

void check(const vector_set& set, dtype half) {
  column x{half};
  column y{half};
  for (std::size_t i = 0; i < count; ++i) {
    set_element(x.bytes.data(), i, static_cast<u16>(i));
    set_element(y.bytes.data(), i, static_cast<u16>(avalanche(i)));
  }
  const column wide = as(&set, dtype::float32, x);
  const column exact = as(nullptr, dtype::float64, x);
  compare("widening", wide, exact, 0);
  for (const dtype type :
       {dtype::float16, dtype::bfloat16, dtype::float8_e4m3fn, dtype::float8_e5m2, dtype::int8, dtype::int64})
    compare("a cast", as(&set, dtype::float32, as(&set, type, wide)), as(nullptr, type, wide), 0);

  for (int index = 0; index < static_cast<int>(op::cast); ++index) {
    const auto code = static_cast<op>(index);
    const char* const name = facts(code).name;
    if (!takes(code, category::floating) || facts(code).arity == 3) continue;
    if (facts(code).arity == 2) {
      compare(name, applied(&set, code, result_of(code, half), {&x, &y}),
              applied(nullptr, code, result_of(code, half), {&x, &y}), 0);
    } else if (result_of(code, half) == half) {
      failures +=
          set.loop_for(code, dtype::float32, dtype::float32).run == nullptr ? std::printf("%s has no loop\n", name) : 0;
      if (code == op::rough_cube_root) {
        check_rough_cube_root(set, wide);
      } else {
        compare(name, as(&set, half, applied(&set, code, dtype::float32, {&wide})),
                as(nullptr, half, applied(nullptr, code, dtype::float64, {&exact})), 1);
      }
    }
  }
  std::vector<double> terms(1000);
  for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = element_at<double>(exact.bytes.data(), 0x3C00 + i);
  float total = 0;
  set.fold_for(op::sum, half)(&total, x.bytes.data() + 0x3C00 * sizeof(u16), terms.size(), 1);
  failures +=
      std::abs(total / std::reduce(terms.begin(), terms.end()) - 1) < 1e-6 ? 0 : std::printf("a sum is %a\n", total);
}

}  // namespace
}  // namespace eachwise::detail::engine

int main(int argc, char** argv) {
  using namespace eachwise::detail::engine;
  current_settings().vector_math = argc > 1 ? argv[1] : "libsleef.so.3";
  for (const vector_set* set : usable_vector_sets()) {
    for (const dtype half : {dtype::float16, dtype::bfloat16}) check(*set, half);
    std::printf("%s: %s\n", set->name, failures == 0 ? "passed" : "FAILED");
  }
  return failures == 0 ? 0 : 1;
}
