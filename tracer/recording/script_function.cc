#include "tracer/recording/script_function.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "bridge/torch/python_api.h"
#include "tracer/recording/recordable.h"

namespace dynamo::tracer {
namespace {

using bridge::GetAttr;
using bridge::Ref;
using bridge::TorchAttr;

// The interpreter's own instructions that only compute, or read metadata that guards cover.
constexpr std::string_view kPureInstructions =
    "prim::Constant prim::If prim::Loop prim::ListConstruct prim::ListUnpack prim::TupleConstruct prim::TupleUnpack "
    "prim::TupleIndex prim::ConstantChunk prim::Uninitialized prim::unchecked_cast prim::isinstance "
    "prim::RaiseException prim::NumToTensor prim::device prim::dtype prim::layout prim::is_cuda prim::is_cpu "
    "prim::requires_grad prim::min prim::max prim::abs aten::len aten::append aten::list aten::format aten::Int "
    "aten::Float aten::Bool aten::floordiv aten::tensor aten::__is__ aten::__isnot__ aten::__not__ aten::__getitem__ "
    "aten::__contains__ aten::__range_length aten::__derive_index aten::dim aten::numel aten::size";

Ref ListOf(const Ref& iterable) { return iterable ? Ref::Steal(PySequence_List(iterable.get())) : Ref(); }

bool IsRecordableNode(PyObject* node) {
  const std::string kind = bridge::Str(bridge::CallMethod(node, "kind").get());
  // A tensor in a constant may be changed by whoever else holds it.
  if (kind == "prim::Constant") {
    const Ref type = bridge::CallMethod(bridge::CallMethod(node, "output").get(), "type");
    return type && PyObject_IsInstance(type.get(), TorchAttr("_C.TensorType")) == 0;
  }
  const std::vector<std::string_view> pure = absl::StrSplit(kPureInstructions, ' ');
  std::string_view name = kind;
  return std::ranges::count(pure, name) > 0 || (absl::ConsumePrefix(&name, "aten::") && IsOrdinaryOp(name));
}

// `block` is a graph or a block of one.
bool IsRecordableBlock(PyObject* block) {
  const Ref nodes = ListOf(bridge::CallMethod(block, "nodes"));
  for (Py_ssize_t i = 0; nodes && i < PyList_GET_SIZE(nodes.get()); ++i) {
    PyObject* node = PyList_GET_ITEM(nodes.get(), i);
    const Ref blocks = IsRecordableNode(node) ? ListOf(bridge::CallMethod(node, "blocks")) : Ref();
    if (!blocks) return false;
    for (Py_ssize_t k = 0; k < PyList_GET_SIZE(blocks.get()); ++k) {
      if (!IsRecordableBlock(PyList_GET_ITEM(blocks.get(), k))) return false;
    }
  }
  return static_cast<bool>(nodes);
}

// All the arguments by position, since a copy of a function has no defaults.
Ref BindArguments(PyObject* function, PyObject* args, PyObject* kwargs) {
  const Ref parameters = ListOf(GetAttr(GetAttr(function, "schema").get(), "arguments"));
  const Ref bound = parameters ? Ref::Steal(PySequence_List(args)) : Ref();
  if (!bound) return {};
  Py_ssize_t unused_keywords = kwargs != nullptr ? PyDict_GET_SIZE(kwargs) : 0;
  for (Py_ssize_t i = PyTuple_GET_SIZE(args); i < PyList_GET_SIZE(parameters.get()); ++i) {
    PyObject* parameter = PyList_GET_ITEM(parameters.get(), i);
    Ref value = Ref::Borrow(kwargs != nullptr ? PyDict_GetItem(kwargs, GetAttr(parameter, "name").get()) : nullptr);
    if (value) {
      --unused_keywords;
    } else if (bridge::IsTrue(bridge::CallMethod(parameter, "has_default_value"))) {
      value = GetAttr(parameter, "default_value");
    }
    if (!value || PyList_Append(bound.get(), value.get()) < 0) break;
  }
  if (unused_keywords > 0) return Ref::Steal(PyErr_Format(PyExc_RuntimeError, "an unknown keyword argument"));
  return Ref::Steal(PyList_AsTuple(bound.get()));
}

// The interpreter's `size` refuses a tensor that has any symbolic size. With `sym_size` it fixes only those that it
// uses.
bool ReadSizesSymbolically(PyObject* graph) {
  using Read = std::pair<std::string_view, std::string_view>;
  constexpr Read kReads[] = {{"size", "(%x, %dim)"}, {"size", "(%x)"}, {"numel", "(%x)"}};
  return std::ranges::all_of(kReads, [graph](const Read& read) {
    const auto pattern = [&read](std::string_view prefix) {
      return bridge::NewString(
          absl::StrCat("graph", read.second, ":\n %r = aten::", prefix, read.first, read.second, "\n return (%r)"));
    };
    return static_cast<bool>(bridge::Call(TorchAttr("_C._jit_pass_custom_pattern_based_rewrite_graph"),
                                          {pattern("").get(), pattern("sym_").get(), graph}));
  });
}

// Profiling would read every size.
Ref CallUnprofiled(PyObject* function, PyObject* args) {
  const Ref optimizes = bridge::Call(TorchAttr("_C._get_graph_executor_optimize"), {Py_False});  // Also sets it.
  Ref result = optimizes ? Ref::Steal(PyObject_Call(function, args, nullptr)) : Ref();
  const bridge::ExceptionStash stash;
  if (optimizes) bridge::Call(TorchAttr("_C._set_graph_executor_optimize"), {optimizes.get()});
  return result;
}

}  // namespace

bool IsRecordableScript(PyObject* callable) {
  static PyObject* const script_type = TorchAttr("_C.ScriptFunction");
  if (bridge::AsObject(Py_TYPE(callable)) != script_type) return false;
  const bridge::ExceptionStash stash;
  return IsRecordableBlock(GetAttr(callable, "inlined_graph").get());
}

// A function is optimised after its first runs, for the tensors that it saw. A copy takes no part in that.
Ref CallScript(PyObject* function, PyObject* args, PyObject* kwargs) {
  const Ref bound = BindArguments(function, args, kwargs);
  const Ref graph = bound ? GetAttr(function, "inlined_graph") : Ref();
  if (!graph || !ReadSizesSymbolically(graph.get())) return {};
  const Ref copy =
      bridge::Call(TorchAttr("_C._create_function_from_graph"), {GetAttr(function, "name").get(), graph.get()});
  return copy ? CallUnprofiled(copy.get(), bound.get()) : Ref();
}

}  // namespace dynamo::tracer
