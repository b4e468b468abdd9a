// A function is recordable if it is named after an ATen op and not listed as an exception, or if it is listed as safe.
// So what a later PyTorch adds outside the dispatcher is not recordable until someone has looked at it.
#include "tracer/recording/recordable.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "bridge/python/ref.h"
#include "bridge/torch/python_api.h"
#include "tracer/recording/script_function.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using bridge::TorchAttr;

// clang-format off
// Functions and methods with no ATen op of their name, which only call ops or read guarded metadata.
constexpr std::string_view kSafeFunctions[] = {
    "__add__", "__radd__", "__iadd__", "__sub__", "__isub__", "__mul__", "__rmul__", "__imul__", "__div__", "__idiv__",
    "__truediv__", "__floordiv__", "__ifloordiv__", "__mod__", "__imod__", "__matmul__", "__invert__", "__rand__",
    "__ror__", "__rxor__", "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__len__",
    "bfloat16", "bool", "byte", "cdouble", "cfloat", "char", "double", "float", "half", "int", "long", "short",
    "cpu", "cuda", "type", "element_size", "ndimension", "nelement", "dim", "numel", "size", "stride", "get_device",
    "is_contiguous",
    // These end in an op that needs data, which gives the user a better reason than "unknown function".
    "__bool__", "__nonzero__", "__complex__", "__float__", "__index__", "__int__", "__long__",
};

constexpr std::string_view kConstructors[] = {"tensor", "as_tensor", "new", "new_tensor"};

constexpr std::string_view kSafeGetters[] = {
    "T", "H", "mT", "mH", "real", "imag", "shape", "ndim", "dtype", "device", "layout", "requires_grad", "itemsize",
    "nbytes", "is_cpu", "is_cuda", "is_ipu", "is_maia", "is_meta", "is_mkldnn", "is_mps", "is_mtia", "is_nested",
    "is_quantized", "is_sparse", "is_sparse_csr", "is_vulkan", "is_xla", "is_xpu",
};

constexpr std::string_view kUnsafeOps[] = {
    // They read or change autograd state.
    "_backward", "_fw_primal", "_make_dual", "_unpack_dual", "_version", "data", "detach_", "is_inference", "is_leaf",
    "output_nr", "requires_grad_", "retain_grad", "retains_grad", "set_data",
    // They concern storage.
    "_has_same_storage_numel", "_lazy_clone", "_pin_memory", "is_pinned", "is_set_to", "pin_memory", "record_stream",
    "set_", "storage_offset", "sym_storage_offset",
    // They have effects that their schemas do not show, or read global state.
    "_nnpack_available", "_print", "batch_norm_update_stats", "from_file", "is_vulkan_available",
    // Their rows leave out results that only autograd should see.
    "_scaled_dot_product_cudnn_attention", "_scaled_dot_product_efficient_attention", "_scaled_dot_product_flash_attention",
};

// Families that make other kinds of tensor, or reach for raw data above the dispatcher.
constexpr std::string_view kUnsafePrefixes[] = {
    "_cufft_", "_nested", "_sobol_", "_sparse", "_test_", "_validate_", "_wrapped_", "fbgemm_", "sparse_", "quantize",
    "choose_qparams", "_choose_qparams", "_rowwise_prune", "_saturate_weight",
};

// On tensors like ours, PyTorch expands these in a way that drops eager's checks of the data.
constexpr std::string_view kWholeOps[] = {"one_hot"};
// clang-format on

bool Lists(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool IsAtenOp(std::string_view name) {
  static auto& known = *new absl::flat_hash_set<std::string>();
  if (known.empty()) {
    const bridge::ExceptionStash stash;
    const Ref names = bridge::Call(TorchAttr("_C._dispatch_get_all_op_names"));
    for (Py_ssize_t i = 0; names && i < PyList_Size(names.get()); ++i) {
      std::string_view op = PyUnicode_AsUTF8(PyList_GET_ITEM(names.get(), i));
      if (absl::ConsumePrefix(&op, "aten::")) known.emplace(op.substr(0, op.find('.')));
    }
  }
  return known.contains(name);
}

CallKind KindOfOp(std::string_view name) {
  const auto is_prefix = [&](std::string_view prefix) { return name.starts_with(prefix); };
  if (!IsAtenOp(name) || Lists(kUnsafeOps, name) || std::ranges::any_of(kUnsafePrefixes, is_prefix)) {
    return CallKind::kNotRecordable;
  }
  return Lists(kWholeOps, name) ? CallKind::kWhole : CallKind::kOrdinary;
}

CallKind KindOfFunction(std::string_view name) {
  if (name == "__getitem__" || name == "__setitem__") return CallKind::kIndexing;
  if (Lists(kConstructors, name)) return CallKind::kConstructor;
  return Lists(kSafeFunctions, name) ? CallKind::kOrdinary : KindOfOp(name);
}

CallKind KindOfBuiltin(PyObject* builtin) {
  static PyObject* const namespaces[] = {TorchAttr("_C._VariableFunctions"), TorchAttr("_C._nn"),
                                         TorchAttr("_C._linalg"), TorchAttr("_C._special"), TorchAttr("_C._fft")};
  const char* name = reinterpret_cast<PyCFunctionObject*>(builtin)->m_ml->ml_name;
  const bridge::ExceptionStash stash;
  for (PyObject* owner : namespaces) {
    if (bridge::GetAttr(owner, name).get() == builtin) return KindOfFunction(name);
    bridge::DropException();
  }
  return CallKind::kNotRecordable;
}

CallKind KindOfDescriptor(PyObject* descriptor) {
  static PyObject* const tensor_base = TorchAttr("_C.TensorBase");
  if (bridge::AsObject(PyDescr_TYPE(descriptor)) != tensor_base) return CallKind::kNotRecordable;
  const std::string_view name = PyUnicode_AsUTF8(PyDescr_NAME(descriptor));
  if (!Py_IS_TYPE(descriptor, &PyGetSetDescr_Type)) return KindOfFunction(name);
  if (name == "data") return CallKind::kDataGetter;
  return Lists(kSafeGetters, name) ? CallKind::kGetter : CallKind::kNotRecordable;
}

// A custom op's autograd and autocast kernels are user code, which must not run while tracing.
CallKind KindOfTorchOp(PyObject* op, const char* name_attribute) {
  const bridge::ExceptionStash stash;
  const Ref qualified = bridge::GetAttr(op, name_attribute);
  if (!qualified) return CallKind::kNotRecordable;
  const std::string text = bridge::Str(qualified.get());
  std::string_view name = text;
  if (absl::ConsumePrefix(&name, "aten::")) return KindOfOp(name.substr(0, name.find('.')));
  // These are the script interpreter's, and skip the dispatcher.
  return name.starts_with("prim::") || name.starts_with("profiler::") ? CallKind::kNotRecordable : CallKind::kWhole;
}

}  // namespace

bool IsOrdinaryOp(std::string_view name) { return KindOfOp(name) == CallKind::kOrdinary; }

CallKind KindOfCall(PyObject* callable) {
  static PyObject* const overload_type = TorchAttr("_ops.OpOverload");
  static PyObject* const packet_type = TorchAttr("_ops.OpOverloadPacket");
  PyTypeObject* type = Py_TYPE(callable);
  if (PyCFunction_Check(callable)) return KindOfBuiltin(callable);
  if (type == &PyMethodDescr_Type || type == &PyWrapperDescr_Type || type == &PyGetSetDescr_Type) {
    return KindOfDescriptor(callable);
  }
  if (bridge::AsObject(type) == overload_type) return KindOfTorchOp(callable, "_name");
  if (bridge::AsObject(type) == packet_type) return KindOfTorchOp(callable, "_qualified_op_name");
  return IsRecordableScript(callable) ? CallKind::kScript : CallKind::kNotRecordable;
}

}  // namespace dynamo::tracer
