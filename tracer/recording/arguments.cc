#include "tracer/recording/arguments.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "bridge/python/ref.h"
#include "bridge/torch/cuda.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"
#include "tracer/recording/stand_in.h"
#include "tracer/recording/sym_int.h"

namespace dynamo::tracer {
namespace {

using bridge::TorchAttr;
using graph::aten::Argument;
using graph::aten::HostConstant;
using graph::aten::TensorId;
using Type = Operator::Parameter::Type;

// Deeper than any tensor's rank; a list that holds itself ends here.
constexpr int kMaxNesting = 128;

bool IsSequence(PyObject* value) { return PyTuple_Check(value) || PyList_Check(value); }

std::span<PyObject* const> Items(PyObject* sequence) {
  return {PySequence_Fast_ITEMS(sequence), static_cast<size_t>(PySequence_Fast_GET_SIZE(sequence))};
}

bool IsStaticType(PyTypeObject* type) { return !PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE); }

bool IsPlainAtom(PyObject* value) {
  static PyObject* const torch_types[] = {TorchAttr("dtype"), TorchAttr("device"), TorchAttr("layout"),
                                          TorchAttr("memory_format")};
  PyTypeObject* type = Py_TYPE(value);
  if (value == Py_None || value == Py_Ellipsis || PyBool_Check(value) || PyLong_Check(value) || PyFloat_Check(value) ||
      PyComplex_Check(value) || PyUnicode_Check(value) || PyRange_Check(value) ||
      std::ranges::find(torch_types, bridge::AsObject(type)) != std::end(torch_types)) {
    return true;
  }
  // Builtin types and the likes of torch.FloatTensor name dtypes.
  if (PyType_Check(value)) return IsStaticType(bridge::AsType(value));
  const std::string_view name = type->tp_name;
  return IsStaticType(type) && (name.starts_with("numpy.int") || name.starts_with("numpy.uint") ||
                                name.starts_with("numpy.float") || name.starts_with("numpy.bool"));
}

absl::Status CheckNested(PyObject* value, TensorPlaces places, int nesting) {
  if (IsStandIn(value)) {
    if (places != TensorPlaces::kNowhere) return absl::OkStatus();
    return absl::UnimplementedError("making a tensor from a list of tensors needs their data");
  }
  if (PySlice_Check(value)) {
    const auto* slice = reinterpret_cast<PySliceObject*>(value);
    absl::Status status;
    for (PyObject* part : {slice->start, slice->stop, slice->step}) status.Update(CheckNested(part, places, nesting));
    return status;
  }
  if (IsSequence(value) && nesting < kMaxNesting) {
    TensorPlaces inner = places == TensorPlaces::kAnywhere ? places : TensorPlaces::kNowhere;
    if (places == TensorPlaces::kTopLevelOrInTuple && PyTuple_Check(value)) inner = TensorPlaces::kTopLevel;
    for (PyObject* item : Items(value)) {
      if (absl::Status status = CheckNested(item, inner, nesting + 1); !status.ok()) return status;
    }
    return absl::OkStatus();
  }
  if (IsPlainAtom(value) || SizeInSymInt(value)) return absl::OkStatus();
  if (bridge::IsTensor(value)) return absl::UnimplementedError("an argument is a tensor that is not a graph input");
  return absl::UnimplementedError(absl::StrCat("an argument is a ", Py_TYPE(value)->tp_name));
}

std::optional<int64_t> AsInt64(PyObject* value) {
  if (!PyLong_CheckExact(value)) return std::nullopt;
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
  return overflow == 0 ? std::optional(number) : std::nullopt;
}

Argument ToPlainArgument(PyObject* value) {
  if (PyBool_Check(value)) return graph::Scalar::FromBool(value == Py_True);
  if (const std::optional<int64_t> number = AsInt64(value)) return graph::Scalar::FromInt(*number);
  if (PyFloat_Check(value)) return graph::Scalar::FromDouble(PyFloat_AS_DOUBLE(value));
  if (PyUnicode_Check(value)) return bridge::Str(value);
  if (const std::optional<graph::Size> size = SizeInSymInt(value)) {
    return size->is_constant() ? Argument(graph::Scalar::FromInt(size->constant())) : graph::aten::SymbolicInt{*size};
  }
  if (!IsSequence(value)) return HostConstant{};
  graph::Sizes numbers;
  for (PyObject* item : Items(value)) {
    std::optional<graph::Size> number = PyBool_Check(item) ? item == Py_True : AsInt64(item);
    if (!number) number = SizeInSymInt(item);
    if (!number) return HostConstant{};
    numbers.push_back(*number);
  }
  return numbers;
}

absl::StatusOr<Argument> ToDtype(PyObject* value) {
  const std::optional<graph::DType> dtype =
      graph::DTypeFromNumber(static_cast<int>(AsInt64(value).value_or(bridge::ScalarTypeOf(value))));
  if (!dtype) return absl::UnimplementedError(absl::StrCat("the dtype ", bridge::Str(value), " is not supported"));
  return *dtype;
}

Argument ToMemoryFormat(PyObject* value) {
  // In the order of graph::aten::MemoryFormat.
  static PyObject* const formats[] = {TorchAttr("contiguous_format"), TorchAttr("preserve_format"),
                                      TorchAttr("channels_last"), TorchAttr("channels_last_3d")};
  const int64_t number = AsInt64(value).value_or(std::ranges::find(formats, value) - formats);
  if (number < 0 || number >= std::ssize(formats)) return HostConstant{};
  return static_cast<graph::aten::MemoryFormat>(number);
}

absl::StatusOr<Argument> ToTensorList(PyObject* value,
                                      absl::FunctionRef<absl::StatusOr<TensorId>(PyObject*)> tensor_id) {
  graph::aten::TensorList ids;
  for (PyObject* item : Items(value)) {
    if (item != Py_None && !bridge::IsTensor(item)) return absl::UnimplementedError("a list mixes tensors and numbers");
    const absl::StatusOr<TensorId> id = item == Py_None ? TensorId{} : tensor_id(item);
    if (!id.ok()) return id.status();
    ids.push_back(*id);
  }
  return ids;
}

}  // namespace

absl::Status CheckPlainData(PyObject* value, TensorPlaces places) { return CheckNested(value, places, 0); }

bool HasSymInt(PyObject* value) {
  return IsSequence(value) ? std::ranges::any_of(Items(value), HasSymInt) : SizeInSymInt(value).has_value();
}

bool AnyTensor(PyObject* value, absl::FunctionRef<bool(PyObject*)> test) {
  if (!IsSequence(value)) return bridge::IsTensor(value) && test(value);
  return std::ranges::any_of(Items(value), [&](PyObject* item) { return AnyTensor(item, test); });
}

absl::StatusOr<int> ToDevice(PyObject* device) {
  const std::string name = bridge::Str(device);
  if (name.starts_with("cpu")) return graph::aten::kCpu;
  // Parsing such an argument has initialised CUDA.
  int index = bridge::HasCuda() ? bridge::CurrentCudaDevice() : bridge::kCpu;
  if (index != bridge::kCpu &&
      (name == "cuda" || (name.starts_with("cuda:") && absl::SimpleAtoi(name.substr(5), &index))))
    return index;
  return absl::UnimplementedError(absl::StrCat("the device ", name, " is not supported"));
}

absl::StatusOr<Argument> ToArgument(const Operator::Parameter& parameter, PyObject* value,
                                    absl::FunctionRef<absl::StatusOr<TensorId>(PyObject*)> tensor_id) {
  static PyObject* const strided = TorchAttr("strided");
  static PyObject* const pin_memory = bridge::Intern("pin_memory");
  if (value == Py_None) return std::monostate{};
  if (bridge::IsTensor(value)) return tensor_id(value);
  switch (parameter.type) {
    case Type::kTensorList:
      if (IsSequence(value)) return ToTensorList(value, tensor_id);
      break;
    case Type::kDtype:
      return ToDtype(value);
    case Type::kMemoryFormat:
      return ToMemoryFormat(value);
    case Type::kLayout:
      if (value == strided || AsInt64(value) == 0) return std::monostate{};
      return absl::UnimplementedError(absl::StrCat("the layout ", bridge::Str(value), " is not supported"));
    case Type::kDevice:
      if (absl::Status status = ToDevice(value).status(); !status.ok()) return status;
      return std::monostate{};
    case Type::kOther:
      break;
  }
  if (parameter.name == pin_memory && value == Py_True) return absl::UnimplementedError("it asks for pinned memory");
  if (AnyTensor(value, [](PyObject*) { return true; })) return absl::UnimplementedError("it takes nested tensor lists");
  return ToPlainArgument(value);
}

}  // namespace dynamo::tracer
