#include "tracer/recording/recording.h"

#include <algorithm>
#include <variant>

#include "absl/strings/match.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"
#include "graph/size_context.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using graph::aten::TensorId;

// Null, with no error set, unless `argument` is an int or a list of them.
Ref BuildNumbers(const graph::aten::Argument& argument, absl::FunctionRef<Ref(graph::Size)> number) {
  const auto build = [&](graph::Size size) {
    return size.is_constant() ? bridge::NewInt(size.constant()) : number(size);
  };
  if (const auto* symbolic = std::get_if<graph::aten::SymbolicInt>(&argument)) return build(symbolic->value);
  if (const auto* scalar = std::get_if<graph::Scalar>(&argument)) return build(scalar->AsInt());
  const auto* sizes = std::get_if<graph::Sizes>(&argument);
  Ref list = Ref::Steal(sizes != nullptr ? PyList_New(0) : nullptr);
  for (size_t i = 0; list && i < sizes->size(); ++i) {
    const Ref item = build((*sizes)[i]);
    if (!item || PyList_Append(list.get(), item.get()) < 0) return {};
  }
  return list;
}

Ref BuildArgument(const graph::aten::Argument& argument, const Ref& passed,
                  absl::FunctionRef<PyObject*(TensorId)> tensor, absl::FunctionRef<Ref(graph::Size)> number) {
  if (const auto* id = std::get_if<TensorId>(&argument)) return Ref::Borrow(tensor(*id));
  if (passed.get() == Py_None) {
    if (Ref numbers = BuildNumbers(argument, number)) return numbers;
    if (PyErr_Occurred() != nullptr) return {};
  }
  const auto* ids = std::get_if<graph::aten::TensorList>(&argument);
  if (ids == nullptr) return passed;
  Ref list = Ref::Steal(PyList_New(0));
  for (const TensorId id : *ids) {
    if (!list || PyList_Append(list.get(), id.valid() ? tensor(id) : Py_None) < 0) return {};
  }
  return list;
}

}  // namespace

PythonArguments BuildArguments(const graph::aten::Call& call, const PythonCall& python,
                               absl::FunctionRef<PyObject*(TensorId)> tensor) {
  return BuildArguments(call, python, tensor, [](graph::Size size) { return bridge::NewInt(size.constant()); });
}

PythonArguments BuildArguments(const graph::aten::Call& call, const PythonCall& python,
                               absl::FunctionRef<PyObject*(TensorId)> tensor,
                               absl::FunctionRef<Ref(graph::Size)> number) {
  absl::InlinedVector<Ref, 8> positional;
  Ref kwargs;
  for (size_t i = 0; i < python.arguments.size(); ++i) {
    if (!python.arguments[i]) continue;
    Ref value = BuildArgument(call.arguments[i], python.arguments[i], tensor, number);
    if (!value) return {};
    const Operator::Parameter& parameter = python.op->parameters[i];
    if (!parameter.keyword_only) {
      positional.push_back(std::move(value));
      continue;
    }
    if (!kwargs) kwargs = Ref::Steal(PyDict_New());
    if (!kwargs || PyDict_SetItem(kwargs.get(), parameter.name, value.get()) < 0) return {};
  }
  return {bridge::NewTuple(std::span<const Ref>(positional.data(), positional.size())), std::move(kwargs)};
}

bool Recording::HasMeasurements() const {
  return std::ranges::any_of(calls, [](const PythonCall& call) { return call.measurement.has_value(); });
}

bool Recording::IsMeasured(graph::Size symbol) const {
  return std::ranges::any_of(calls, [symbol](const PythonCall& call) {
    return call.measurement && call.measurement->binds && SameForm(call.measurement->size, symbol);
  });
}

PyObject* ResultAt(PyObject* returned, const ResultPath& path) {
  for (const int index : path) {
    if (!PyTuple_Check(returned) && !PyList_Check(returned)) return nullptr;
    if (index >= PySequence_Fast_GET_SIZE(returned)) return nullptr;
    returned = PySequence_Fast_GET_ITEM(returned, index);
  }
  return bridge::IsTensor(returned) ? returned : nullptr;
}

TensorIds Operands(const graph::aten::Call& call) {
  TensorIds operands;
  for (const graph::aten::Argument& argument : call.arguments) {
    for (const TensorId id : graph::aten::TensorsIn(argument)) operands.push_back(id);
  }
  return operands;
}

TensorIds WrittenTensors(const graph::aten::Call& call) {
  TensorIds written;
  for (const int position : call.effects.written) {
    for (const TensorId id : graph::aten::TensorsIn(call.arguments[position])) written.push_back(id);
  }
  return written;
}

TensorIds ChangedTensors(const graph::aten::Call& call, const Operator& op) {
  return op.changes_metadata ? Operands(call) : WrittenTensors(call);
}

TensorId BaseOf(const graph::aten::Program& program, TensorId id) {
  return program.storage(program.tensor(id).storage).base;
}

int InputBehind(const graph::aten::Program& program, TensorId id) {
  return program.storage(program.tensor(id).storage).input;
}

absl::InlinedVector<int64_t, 6> Constants(graph::SizeSpan sizes) {
  absl::InlinedVector<int64_t, 6> numbers;
  for (const graph::Size size : sizes) numbers.push_back(size.constant());
  return numbers;
}

absl::InlinedVector<int64_t, 6> Constants(graph::SizeSpan sizes, std::span<const int64_t> symbols) {
  absl::InlinedVector<int64_t, 6> numbers;
  for (const graph::Size size : sizes) numbers.push_back(graph::Evaluate(size, symbols));
  return numbers;
}

Recording Specialized(const Recording& recording, std::span<const int64_t> values) {
  Recording copy = recording;
  copy.program.MapSizes([values](graph::Size size) { return graph::Evaluate(size, values); });
  copy.symbols.clear();
  copy.hints.clear();
  return copy;
}

SymbolValues ReadSymbols(const Recording& recording, PyObject* const* passed) {
  SymbolValues values;
  for (size_t i = recording.used_inputs.size(); i < recording.passed_count(); ++i) {
    values.push_back(PyLong_AsLongLong(passed[i]));
  }
  return values;
}

bool MayFail(const graph::aten::Program& program, const graph::aten::Call& call, const Operator& op) {
  if (call.row == nullptr || call.effects.random || call.results.empty() || absl::StrContains(call.name, "entropy")) {
    return true;
  }
  const bool divides = absl::StrContains(call.name, "div") || absl::StrContains(call.name, "remainder") ||
                       absl::StrContains(call.name, "fmod");
  if (op.is_view || (op.is_pointwise && !divides)) return false;
  return std::ranges::any_of(Operands(call), [&](TensorId id) { return IsInteger(program.tensor(id).dtype); });
}

}  // namespace dynamo::tracer
