// The extension module: start-up, the table of operations, and reports.
#include "device_context.hpp"
#include "gpu/kernel_cache.hpp"
#include "python.hpp"
#include "settings.hpp"

namespace eachwise::detail::binding {
namespace {

template <class Range, class Convert>
py::list list_of(const Range& range, const Convert& convert) {
  py::list all;
  for (const auto& each : range) all.append(convert(each));
  return all;
}

void start(const std::string& kernel_cache, u64 cache_bytes, const py::list& nvrtc_paths, bool is_nvidia,
           const std::string& vector_math, const std::string& cpu_vectors, py::function load_loops) {
  // The function is never released, since Python may be gone by then.
  current_settings().load_host_code = [load = load_loops.release()](const std::string& source, const char* options) {
    const py::gil_scoped_acquire locked;
    const auto handle = load(source, options).cast<std::uintptr_t>();
    trim_cache();
    return reinterpret_cast<void*>(handle);
  };
  current_settings().vector_math = vector_math;
  current_settings().cpu_vectors = cpu_vectors;
  current_settings().kernel_cache = kernel_cache;
  current_settings().cache_bytes = cache_bytes;
  for (const py::handle path : nvrtc_paths) current_settings().nvrtc_paths.push_back(path.cast<std::string>());
  cuda_is_nvidia() = is_nvidia;
}

/// As _trace/table.py reads it.
py::list table() {
  const auto parameter_object = [](const parameter& each) {
    const py::object otherwise = each.otherwise ? py::object(py::float_(*each.otherwise)) : py::none();
    return py::make_tuple(each.keywords, each.names, each.words, each.traits, otherwise);
  };
  return list_of(all_operations(), [&](const operation& row) {
    return py::make_tuple(row.name, list_of(row.parameters, parameter_object), row.traits, row.list_names);
  });
}

/// (launches, compiles, cache loads, [(name, calls, {reason: items})])
py::tuple counts() {
  const py::list procedures = list_of(all_tallies(), [](const auto& named) {
    const tally& counted = *named.second;
    py::dict items;
    for (std::size_t why = 0; why < std::size(reason_names); ++why) {
      if (counted.items[why] != 0) items[reason_names[why]] = counted.items[why].load();
    }
    return py::make_tuple(named.first, counted.calls.load(), items);
  });
  return py::make_tuple(counted().launches.load(), counted().compiles.load(), counted().cache_loads.load(), procedures);
}

/// (groups, [(item, reason)]) of the calls that the function makes, none of which is run.
py::tuple explain(const py::object& function) {
  explanation report;
  explanation* const outer = std::exchange(current_explanation(), &report);
  PyObject* result = PyObject_CallNoArgs(function.ptr());
  current_explanation() = outer;
  own(result);
  const auto pass_object = [](const pass_report& each) {
    return py::make_tuple(each.policy, each.bytes, list_of(each.kernels, std::identity{}), each.source);
  };
  const auto group_object = [&](const explanation::group& g) {
    return py::make_tuple(g.device, list_of(g.dtypes, dtype_object), g.items, g.elements,
                          list_of(g.passes, pass_object));
  };
  const auto item_object = [](const auto& item) {
    return py::make_tuple(item.first, reason_names[static_cast<int>(item.second)]);
  };
  return py::make_tuple(list_of(report.groups, group_object), list_of(report.handed_over, item_object));
}

/// Needs no GPU.
py::bytes compile_kernel(const std::string& source, const std::string& kernel, int arch, bool as_ptx) {
  return as_ptx ? compile_to_ptx(source, kernel, arch) : cached_compile(source, kernel, arch).cubin;
}

void define_module(py::module_& module) {
  py::register_local_exception_translator([](std::exception_ptr raised) {
    try {
      std::rethrow_exception(raised);
    } catch (const py::builtin_exception& own_kind) {
      own_kind.set_error();
    } catch (...) {
      torch::translate_exception_to_python(raised);
    }
  });
  module.def("start", start).def("table", table).def("counts", counts).def("explain", explain);
  module.def("is_explaining", [] { return current_explanation() != nullptr; });
  module.def("compile", compile_kernel).def("nvrtc_version", nvrtc_version);
  py::dict traits;
#define EACHWISE_ROW(name) traits[#name] = u64{name};
  EACHWISE_PARAMETER_TRAITS(EACHWISE_ROW)
  EACHWISE_OPERATION_TRAITS(EACHWISE_ROW)
#undef EACHWISE_ROW
  module.attr("traits") = traits;
  module.attr("reasons") = list_of(reason_names, std::identity{});
  define_procedures(module);
  define_known_calls(module);
  define_gathering(module);
  define_survey(module);
  define_tracing(module);
}

}  // namespace
}  // namespace eachwise::detail::binding

PYBIND11_MODULE(_eachwise_binding, module) { eachwise::detail::binding::define_module(module); }
