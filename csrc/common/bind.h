// Exposes a function of pointers and sizes to Python, which passes tensors by name.
//
// Each tensor is checked against the dtype and shape in the call's declaration, and the sizes are
// read from those shapes. Tensors are reached through their Python attributes, so that no torch
// header or library is needed.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <tuple>
#include <vector>

#include "common/portable.h"

namespace seqrec {

namespace py = pybind11;

// A declaration, as seqrec_cli/kernels/declarations.py has parsed it.
class Declaration {
 public:
  // One dimension, such as 3 * width + 1: the index of `width` among the values, 3 and 1.
  using Dimension = std::tuple<size_t, int64_t, int64_t>;
  // A name; and for a tensor its dtypes, shape, whether it is const, and whether it may be null.
  using Parameter = std::tuple<py::str, py::tuple, std::vector<Dimension>, bool, bool>;

  // Values past the parameters are sizes that only tie shapes together.
  Declaration(std::vector<Parameter> parameters, size_t value_count)
      : parameters_(std::move(parameters)), value_count_(value_count) {}

  // The parameters' values. `copies` keeps alive the contiguous copies of strided inputs.
  std::vector<int64_t> read(const py::dict& arguments, std::vector<py::object>& copies) const {
    std::vector<int64_t> values(value_count_, kUnknown);
    size_t used = 0;
    int64_t device = kUnknown;
    for (size_t place = 0; place < parameters_.size(); ++place) {
      const auto& [name, dtypes, shape, is_const, may_be_null] = parameters_[place];
      py::handle given = PyDict_GetItem(arguments.ptr(), name.ptr());
      used += bool(given);
      if (dtypes.empty()) {
        if (given && !agree(values[place], given.cast<int64_t>())) fail(name, "fits no shape");
        continue;
      }
      if (!given) fail<py::type_error>(name, "is missing");
      if (given.is_none()) {
        if (!may_be_null) fail<py::type_error>(name, "must be a tensor");
        values[place] = 0;
        continue;
      }
      if (!dtypes.contains(given.attr(dtype_))) {
        fail<py::type_error>(name, "must be " + std::string(py::str(dtypes[0])));
      }
      if (!agree(device, call(given, get_device_).cast<int64_t>()))
        fail(name, "is on another device");
      if (!call(given, is_contiguous_).is(py::bool_(true))) {
        if (!is_const) fail(name, "must be contiguous");
        given = copies.emplace_back(given.attr("contiguous")());
      }
      values[place] = call(given, data_ptr_).cast<int64_t>();
      // An empty tensor has a null address, and so may stand for null.
      const bool is_null = may_be_null && !values[place];
      if (!is_null && !fits(given.attr(shape_), shape, values)) fail(name, "has the wrong shape");
    }
    if (used != arguments.size()) throw py::type_error("the kernel got an unknown argument");
    values.resize(parameters_.size());
    // A size is still unknown only if all its arrays are null.
    for (int64_t& value : values) value = value == kUnknown ? 0 : value;
    return values;
  }

 private:
  static constexpr int64_t kUnknown = INT64_MIN;

  static bool agree(int64_t& known, int64_t found) {
    if (known == kUnknown) known = found;
    return known == found;
  }

  static bool fits(const py::tuple& sizes, const std::vector<Dimension>& shape,
                   std::vector<int64_t>& values) {
    if (sizes.size() != shape.size()) return false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto [place, factor, addend] = shape[axis];
      const int64_t size = sizes[axis].cast<int64_t>() - addend;
      if (size < 0 || size % factor || !agree(values[place], size / factor)) return false;
    }
    return true;
  }

  static py::object call(py::handle object, const py::str& method) {
    PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), method.ptr());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  template <class Error = py::value_error>
  [[noreturn]] static void fail(const py::str& name, const std::string& fault) {
    throw Error(std::string(name) + " " + fault);
  }

  static py::str interned(const char* text) {
    return py::reinterpret_steal<py::str>(PyUnicode_InternFromString(text));
  }

  std::vector<Parameter> parameters_;
  size_t value_count_;
  py::str dtype_ = interned("dtype"), shape_ = interned("shape"), data_ptr_ = interned("data_ptr"),
          get_device_ = interned("get_device"), is_contiguous_ = interned("is_contiguous");
};

inline void bind_declaration(py::module_& module) {
  py::class_<Declaration>(module, "Declaration", py::module_local())
      .def(py::init<std::vector<Declaration::Parameter>, size_t>());
}

template <class Result, class... Arguments, size_t... kPlaces>
Result apply(Result (*function)(Arguments...), const std::vector<int64_t>& values,
             std::index_sequence<kPlaces...>) {
  py::gil_scoped_release release;
  return function((Arguments)values.at(kPlaces)...);
}

// Defines `module.NAME(declaration, arguments, *trailing)`, and `module.NAME_declaration` as text.
template <class Result, class... Arguments>
void bind(py::module_& module, const char* name, Result (*function)(Arguments...),
          const char* text) {
  module.def(name, [function](const Declaration& declaration, const py::dict& arguments,
                              const py::args& trailing) {
    std::vector<py::object> copies;
    std::vector<int64_t> values = declaration.read(arguments, copies);
    for (py::handle each : trailing) values.push_back(each.cast<int64_t>());
    return apply(function, values, std::index_sequence_for<Arguments...>{});
  });
  module.attr((std::string(name) + "_declaration").c_str()) = text;
}

}  // namespace seqrec
