#include "tracer/recording/resampling.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "tracer/recording/sym_int.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using graph::Size;

constexpr double kMaxFactor = 1 << 16;

// The name of a function that takes (input, size, [align_corners,] factors), or else an empty one.
std::string_view ResamplerName(PyObject* callable) {
  if (!PyCFunction_Check(callable)) return {};
  const std::string_view name = reinterpret_cast<PyCFunctionObject*>(callable)->m_ml->ml_name;
  const bool matches = name.starts_with("upsample_") || name.starts_with("_upsample_");
  return matches && !absl::StrContains(name, "backward") ? name : std::string_view();
}

bool IsSequenceOf(PyObject* value, size_t length) {
  return (PyList_Check(value) || PyTuple_Check(value)) && std::cmp_equal(PySequence_Fast_GET_SIZE(value), length);
}

// Null, with no error, unless each factor is a float of a sensible size.
Ref Scaled(graph::SizeSpan sizes, PyObject* factors) {
  graph::Sizes scaled;
  for (const Size size : sizes) {
    PyObject* item = PySequence_Fast_GET_ITEM(factors, scaled.size());
    const double factor = PyFloat_CheckExact(item) || PyLong_CheckExact(item) ? PyFloat_AsDouble(item) : 0;
    bridge::DropException();
    if (!(factor > 0 && factor < kMaxFactor)) return {};
    scaled.push_back(factor == std::floor(factor)
                         ? size * static_cast<int64_t>(factor)
                         : static_cast<int64_t>(static_cast<double>(size.constant()) * factor));
  }
  return NewSymIntTuple(scaled);
}

}  // namespace

std::optional<Ref> ResampleSymbolically(const OpLog& log, PyObject* callable, PyObject* args, PyObject* kwargs) {
  const std::string_view name = ResamplerName(callable);
  const Py_ssize_t count = PyTuple_GET_SIZE(args);
  if (name.empty() || kwargs != nullptr || count != (absl::StrContains(name, "nearest") ? 3 : 4) ||
      !log.Owns(PyTuple_GET_ITEM(args, 0))) {
    return std::nullopt;
  }
  const graph::Sizes sizes = log.TensorOf(PyTuple_GET_ITEM(args, 0)).layout.sizes;
  if (sizes.size() < 3 || std::ranges::all_of(sizes, &Size::is_constant)) return std::nullopt;
  const graph::SizeSpan spatial = graph::SizeSpan(sizes).subspan(2);
  PyObject* given = PyTuple_GET_ITEM(args, 1);
  PyObject* factors = PyTuple_GET_ITEM(args, count - 1);
  const bool scales = given == Py_None;
  if (!IsSequenceOf(scales ? factors : given, spatial.size()) || (!scales && factors != Py_None)) return std::nullopt;
  const Ref size = scales ? Scaled(spatial, factors) : Ref::Borrow(given);
  if (!size) return std::nullopt;

  std::vector<PyObject*> arguments = {PyTuple_GET_ITEM(args, 0), size.get()};
  if (count == 4) arguments.push_back(PyTuple_GET_ITEM(args, 2));
  for (size_t k = 0; scales && k < spatial.size(); ++k) arguments.push_back(PySequence_Fast_GET_ITEM(factors, k));
  PyObject* op = bridge::TorchAttr(absl::StrCat("ops.aten.", name, ".default"));
  const Ref tuple = op != nullptr ? bridge::NewTuple(std::span<PyObject* const>(arguments)) : Ref();
  return tuple ? Ref::Steal(PyObject_Call(op, tuple.get(), nullptr)) : Ref();
}

}  // namespace dynamo::tracer
