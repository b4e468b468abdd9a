// The extension module `oracle.ops._ops`. See _ops.pyi for its interface.

#include <Python.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bridge/python/ref.h"
#include "codegen/cpu/target.h"
#include "graph/aten/op_table.h"
#include "oracle/campaign/case_tree.h"
#include "oracle/ops/call_bounds.h"
#include "oracle/ops/generator.h"
#include "oracle/ops/python_text.h"

namespace dynamo::oracle::ops {
namespace {

namespace aten = graph::aten;
using bridge::Ref;
using graph::DType;
using graph::Scalar;

constexpr const char* kCatalogName = "oracle.ops.Catalog";

Ref Checked(Ref object) {
  if (!object) throw std::invalid_argument(bridge::TakeExceptionText());
  return object;
}

Ref Field(PyObject* object, const char* name) { return Checked(bridge::GetAttr(object, name)); }

std::string Text(PyObject* object, const char* name) { return bridge::Str(Field(object, name).get()); }

bool Flag(PyObject* object, const char* name) { return Field(object, name).get() == Py_True; }

template <typename Convert>
auto Map(PyObject* sequence, Convert convert) {
  const Ref items = Checked(Ref::Steal(PySequence_Tuple(sequence)));
  std::vector<decltype(convert(sequence))> converted;
  converted.reserve(PyTuple_GET_SIZE(items.get()));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
    converted.push_back(convert(PyTuple_GET_ITEM(items.get(), i)));
  }
  return converted;
}

std::int64_t ReadInt(PyObject* object) {
  const std::int64_t value = PyLong_AsLongLong(object);
  if (PyErr_Occurred() != nullptr) throw std::invalid_argument(bridge::TakeExceptionText());
  return value;
}

Ints ReadInts(PyObject* sequence) {
  const std::vector<std::int64_t> ints = Map(sequence, ReadInt);
  return {ints.begin(), ints.end()};
}

aten::TensorId ReadPosition(PyObject* object) {
  return object == Py_None ? aten::TensorId() : aten::TensorId{static_cast<int>(ReadInt(Field(object, "index").get()))};
}

std::optional<DType> DTypeNamed(std::string_view name) {
  for (DType dtype : graph::kComputableDTypes) {
    if (TorchName(dtype) == name) return dtype;
  }
  return std::nullopt;
}

aten::Argument ReadArgument(PyObject* object) {
  if (object == Py_None) return {};
  if (PyBool_Check(object)) return Scalar::FromBool(object == Py_True);
  if (PyLong_Check(object)) return Scalar::FromInt(ReadInt(object));
  if (PyFloat_Check(object)) return Scalar::FromDouble(PyFloat_AS_DOUBLE(object));
  if (PyUnicode_Check(object)) return bridge::Str(object);
  if (PyList_Check(object)) {
    if (PyList_GET_SIZE(object) == 0 || PyLong_Check(PyList_GET_ITEM(object, 0))) return ToSizes(ReadInts(object));
    return Map(object, ReadPosition);
  }
  const std::string name = bridge::Str(object);
  if (const std::optional<DType> dtype = DTypeNamed(name)) return *dtype;
  using enum aten::MemoryFormat;
  for (aten::MemoryFormat format : {kContiguous, kPreserve, kChannelsLast, kChannelsLast3d}) {
    if (TorchName(format) == name) return format;
  }
  if (PyObject_HasAttrString(object, "index") != 0) return ReadPosition(object);
  return aten::HostConstant();
}

Parameter ReadParameter(PyObject* object) {
  Parameter parameter{Text(object, "name"),        Text(object, "type"),
                      Flag(object, "optional"),    Flag(object, "keyword_only"),
                      Flag(object, "takes_sizes"), static_cast<int>(ReadInt(Field(object, "length").get()))};
  if (Flag(object, "has_default")) parameter.default_value = ReadArgument(Field(object, "default").get());
  return parameter;
}

Schema ReadSchema(PyObject* object) {
  return {Text(object, "name"), Map(Field(object, "parameters").get(), ReadParameter), Flag(object, "returns_sequence"),
          Flag(object, "takes_numbers")};
}

// Elements cross the border as rows of four doubles or four int64s: value, low, high and may_be_nan.
template <typename Word>
std::vector<Element> Unpack(std::string_view bytes) {
  Word row[4];
  constexpr std::size_t kRowBytes = sizeof(row);
  std::vector<Element> elements;
  for (; bytes.size() >= kRowBytes; bytes.remove_prefix(kRowBytes)) {
    bytes.copy(reinterpret_cast<char*>(row), kRowBytes);
    elements.push_back(
        {static_cast<Number>(row[0]), {static_cast<Number>(row[1]), static_cast<Number>(row[2]), row[3] != 0}});
  }
  return elements;
}

template <typename Word>
Ref Pack(std::span<const Element> elements) {
  std::vector<Word> words;
  for (auto [value, bounds] : elements) {
    if (std::is_floating_point_v<Word>) bounds.RoundOutward(DType::kF64);
    for (Number number : {value, bounds.low, bounds.high}) words.push_back(static_cast<Word>(number));
    words.push_back(bounds.may_be_nan ? 1 : 0);
  }
  return Checked(Ref::Steal(PyByteArray_FromStringAndSize(reinterpret_cast<const char*>(words.data()),
                                                          static_cast<Py_ssize_t>(words.size() * sizeof(Word)))));
}

Operand ReadOperand(PyObject* object) {
  const std::optional<DType> dtype = DTypeNamed(Text(object, "dtype"));
  if (!dtype) throw std::invalid_argument("an operand's dtype has no arithmetic");
  Operand operand{*dtype, ReadInts(Field(object, "sizes").get()), ReadInts(Field(object, "strides").get()), {}};
  const Ref rows = Checked(Ref::Steal(PyBytes_FromObject(Field(object, "rows").get())));
  const std::string_view bytes(PyBytes_AS_STRING(rows.get()), PyBytes_GET_SIZE(rows.get()));
  operand.elements = IsFloat(operand.dtype) ? Unpack<double>(bytes) : Unpack<std::int64_t>(bytes);
  if (std::ssize(operand.elements) != Elements(operand.sizes)) throw std::invalid_argument("an element is missing");
  return operand;
}

template <typename Strings>
Ref NewStrings(const Strings& strings) {
  std::vector<Ref> items;
  std::ranges::transform(strings, std::back_inserter(items), bridge::NewString);
  return bridge::NewTuple(items);
}

Ref NewInts(IntSpan ints) {
  std::vector<Ref> items;
  std::ranges::transform(ints, std::back_inserter(items), bridge::NewInt);
  return bridge::NewTuple(items);
}

using Arguments = std::span<PyObject* const>;

Ref OpNames(Arguments /*arguments*/) { return NewStrings(aten::OpNames()); }

Ref HasRow(Arguments arguments) { return Ref::Borrow(aten::FindOp(bridge::Str(arguments[0])) ? Py_True : Py_False); }

// The cases refer to it, so it is never freed.
Ref NewCatalog(Arguments arguments) {
  return Ref::Steal(PyCapsule_New(new Catalog(Map(arguments[0], ReadSchema)), kCatalogName, nullptr));
}

Ref Generate(Arguments arguments) {
  const auto* catalog = static_cast<const Catalog*>(PyCapsule_GetPointer(arguments[0], kCatalogName));
  if (catalog == nullptr) return {};
  std::vector<std::string> isas;
  for (codegen::cpu::Isa isa : codegen::cpu::HostIsas()) isas.emplace_back(Name(isa));
  const rc::Random random(PyLong_AsUnsignedLongLongMask(arguments[1]));
  if (PyErr_Occurred() != nullptr) return {};
  return Ref::Steal(NewCase(ArbitraryTest(*catalog, std::move(isas))(random)));
}

Ref Bound(Arguments arguments) {
  const std::optional<CallBounds> bounds =
      BoundCall(bridge::Str(arguments[0]), Map(arguments[1], ReadArgument), Map(arguments[2], ReadOperand));
  if (!bounds) return Ref::Borrow(Py_None);
  std::vector<Ref> tensors;
  for (const Operand& tensor : bounds->tensors) {
    const Ref rows = IsFloat(tensor.dtype) ? Pack<double>(tensor.elements) : Pack<std::int64_t>(tensor.elements);
    tensors.push_back(bridge::NewTuple({bridge::NewString(TorchName(tensor.dtype)).get(), NewInts(tensor.sizes).get(),
                                        NewInts(tensor.strides).get(), rows.get()}));
  }
  return bridge::NewTuple(
      {bounds->may_pass ? Py_True : Py_False, bounds->may_fail ? Py_True : Py_False, bridge::NewTuple(tensors).get()});
}

template <Ref (*kFunction)(Arguments), int kCount>
PyObject* Entry(PyObject* /*module*/, PyObject* arguments) {
  if (PyTuple_GET_SIZE(arguments) != kCount) return PyErr_Format(PyExc_TypeError, "expected %d arguments", kCount);
  try {
    return kFunction({PySequence_Fast_ITEMS(arguments), kCount}).release();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
}

}  // namespace
}  // namespace dynamo::oracle::ops

PyMODINIT_FUNC PyInit__ops() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  namespace ops = dynamo::oracle::ops;
  static PyMethodDef methods[] = {{"op_names", ops::Entry<ops::OpNames, 0>, METH_VARARGS, nullptr},
                                  {"has_row", ops::Entry<ops::HasRow, 1>, METH_VARARGS, nullptr},
                                  {"new_catalog", ops::Entry<ops::NewCatalog, 1>, METH_VARARGS, nullptr},
                                  {"generate", ops::Entry<ops::Generate, 2>, METH_VARARGS, nullptr},
                                  {"bound", ops::Entry<ops::Bound, 3>, METH_VARARGS, nullptr},
                                  {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ops", nullptr, -1, methods};
  return PyModule_Create(&module);
}
