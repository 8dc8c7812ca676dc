// The built-in unary functions that are not activations, on 16-bit values.
#include "../library.cuh"

namespace bench {
namespace {

template <class T>
void add_rows() {
  const auto add = [](const std::string& name, auto f, distribution values = {}) {
    row described = describe<T>("unary/" + name + "/" + type_name<T>(), inputs<T>{}, values);
    described.sizes = scope::large;
    add_transform<T>(described, inputs<T>{}, f);
  };
  constexpr distribution positive{0, 8};
  constexpr distribution unit{-1, 1};
  add("abs", ew::abs);
  add("acos", ew::acos, unit);
  add("asin", ew::asin, unit);
  add("atan", ew::atan);
  add("ceil", ew::ceil);
  add("cos", ew::cos);
  add("cosh", ew::cosh);
  add("erf", ew::erf);
  add("erfc", ew::erfc);
  add("expm1", ew::expm1);
  add("floor", ew::floor);
  add("frac", ew::frac);
  add("lgamma", ew::lgamma);
  add("log", ew::log, positive);
  add("log10", ew::log10, positive);
  add("log1p", ew::log1p, positive);
  add("log2", ew::log2, positive);
  add("neg", ew::neg);
  add("reciprocal", ew::reciprocal);
  add("round", ew::round);
  add("rsqrt", ew::rsqrt, positive);
  add("sign", ew::sign);
  add("sinh", ew::sinh);
  add("sqrt", ew::sqrt, positive);
  add("tan", ew::tan);
  add("trunc", ew::trunc);
}

const registration rows[] = {add_rows<f16>, add_rows<bf16>};

}  // namespace
}  // namespace bench
