#include "bridge/torch/python_api.h"

#include <array>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_split.h"

namespace dynamo::bridge {
namespace {

constexpr std::pair<int, std::string_view> kScalarTypes[] = {
    {0, "uint8"},
    {1, "int8"},
    {2, "int16"},
    {3, "int32"},
    {4, "int64"},
    {5, "float16"},
    {6, "float32"},
    {7, "float64"},
    {8, "complex32"},
    {9, "complex64"},
    {10, "complex128"},
    {11, "bool"},
    {15, "bfloat16"},
    {23, "float8_e5m2"},
    {24, "float8_e4m3fn"},
    {25, "float8_e5m2fnuz"},
    {26, "float8_e4m3fnuz"},
    {27, "uint16"},
    {28, "uint32"},
    {29, "uint64"},
    {44, "float8_e8m0fnu"},
};
constexpr int kScalarTypeLimit = 45;

const std::array<PyObject*, kScalarTypeLimit>& Dtypes() {
  static const auto dtypes = [] {
    std::array<PyObject*, kScalarTypeLimit> table{};
    for (const auto& [number, name] : kScalarTypes) {
      if (PyObject* dtype = TorchAttr(name); dtype != Py_None) table[number] = dtype;
    }
    return table;
  }();
  return dtypes;
}

bool IsSameAttribute(PyObject* a, PyObject* b) {
  const bool is_bound =
      PyCFunction_Check(a) || PyMethod_Check(a) || Py_TYPE(a)->tp_name == std::string_view("method-wrapper");
  return a == b || (is_bound && Py_TYPE(a) == Py_TYPE(b) && PyObject_RichCompareBool(a, b, Py_EQ) == 1);
}

}  // namespace

PyObject* TorchAttr(std::string_view path) {
  const ExceptionStash stash;
  Ref object = Ref::Borrow(PyDict_GetItemString(PyImport_GetModuleDict(), "torch"));
  for (const std::string_view name : absl::StrSplit(path, '.'))
    object = GetAttr(object.get(), std::string(name).c_str());
  if (!object) return Py_None;
  // Each lookup of a method makes a new object, and only the first is kept.
  static auto& kept = *new absl::flat_hash_map<std::string, PyObject*>;
  PyObject*& known = kept[path];
  if (known == nullptr || !IsSameAttribute(known, object.get())) known = object.release();
  return known;
}

int ScalarTypeOf(PyObject* dtype) {
  const auto& dtypes = Dtypes();
  for (int number = 0; number < kScalarTypeLimit; ++number) {
    if (dtypes[number] != nullptr && dtypes[number] == dtype) return number;
  }
  return -1;
}

PyObject* DtypeOf(int scalar_type) {
  return scalar_type >= 0 && scalar_type < kScalarTypeLimit ? Dtypes()[scalar_type] : nullptr;
}

Ref NewIntegerTuple(absl::Span<const int64_t> values) {
  Ref tuple = Ref::Steal(PyTuple_New(std::ssize(values)));
  for (Py_ssize_t i = 0; tuple && i < std::ssize(values); ++i) {
    PyObject* item = PyLong_FromLongLong(values[i]);
    if (item == nullptr) return {};
    PyTuple_SET_ITEM(tuple.get(), i, item);
  }
  return tuple;
}

bool IsTrue(const Ref& result) {
  if (!result) DropException();
  return result.get() == Py_True;
}

int64_t ToInteger(const Ref& result) {
  if (!result || !PyLong_Check(result.get())) {
    DropException();
    return 0;
  }
  return static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(result.get()));
}

Integers ToIntegers(const Ref& result) {
  Integers values;
  if (!result || !PyTuple_Check(result.get())) {
    DropException();
    return values;
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(result.get()); ++i) {
    values.push_back(ToInteger(Ref::Borrow(PyTuple_GET_ITEM(result.get(), i))));
  }
  return values;
}

Ref CallWithKeywords(PyObject* callable, std::initializer_list<PyObject*> args, PyObject* names) {
  for (PyObject* arg : args) {
    if (arg == nullptr) return {};
  }
  return Ref::Steal(PyObject_Vectorcall(callable, args.begin(), args.size() - PyTuple_GET_SIZE(names), names));
}

PyObject* KeywordNames(std::initializer_list<const char*> names) {
  absl::InlinedVector<PyObject*, 6> interned;
  for (const char* name : names) interned.push_back(Intern(name));
  return NewTuple(std::span<PyObject* const>(interned.data(), interned.size())).release();
}

ScopedGuard::ScopedGuard(PyObject* guard_type, std::initializer_list<PyObject*> args) {
  const ExceptionStash stash;
  guard_ = Call(guard_type, args);
  if (!CallMethod(guard_.get(), "__enter__")) guard_ = Ref();
}

ScopedGuard::~ScopedGuard() {
  const ExceptionStash stash;
  CallMethod(guard_.get(), "__exit__", {Py_None, Py_None, Py_None});
}

}  // namespace dynamo::bridge
