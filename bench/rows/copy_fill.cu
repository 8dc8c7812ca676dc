#include "../library.cuh"

namespace bench {
namespace {

template <class T>
struct constant {
  T value;
  __device__ T operator()() const { return value; }
};

template <class T>
void add_rows() {
  add_transform<T>(describe<T>("memory/copy/" + type_name<T>(), inputs<T>{}), inputs<T>{}, ew::identity);
  add_transform<T>(describe<T>("memory/fill/" + type_name<T>(), inputs<>{}), inputs<>{}, constant<T>{42});
}

const registration rows[] = {add_rows<std::uint8_t>, add_rows<std::uint16_t>, add_rows<std::uint32_t>,
                             add_rows<std::uint64_t>};

}  // namespace
}  // namespace bench
