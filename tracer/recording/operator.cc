#include "tracer/recording/operator.h"

#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/releases.h"
#include "graph/aten/op_table.h"

namespace dynamo::tracer {
namespace {

using bridge::GetAttr;
using bridge::IsTrue;
using bridge::Ref;
using bridge::TorchAttr;

std::string TypeText(PyObject* argument) { return bridge::Str(GetAttr(argument, "real_type").get()); }

Operator::Parameter::Type Classify(const std::string& text) {
  using Type = Operator::Parameter::Type;
  if (absl::StrContains(text, "List") && absl::StrContains(text, "Tensor")) return Type::kTensorList;
  if (absl::StrContains(text, "ScalarType")) return Type::kDtype;
  if (absl::StrContains(text, "Layout")) return Type::kLayout;
  if (absl::StrContains(text, "MemoryFormat")) return Type::kMemoryFormat;
  return absl::StrContains(text, "Device") ? Type::kDevice : Type::kOther;
}

Operator::Parameter ReadParameter(PyObject* argument) {
  Operator::Parameter parameter;
  parameter.name = bridge::Intern(bridge::Str(GetAttr(argument, "name").get()).c_str());
  parameter.type = Classify(TypeText(argument));
  parameter.keyword_only = IsTrue(GetAttr(argument, "kwarg_only"));
  parameter.written = IsTrue(GetAttr(GetAttr(argument, "alias_info").get(), "is_write"));
  if (IsTrue(bridge::CallMethod(argument, "has_default_value"))) {
    parameter.default_value = GetAttr(argument, "default_value");
  }
  return parameter;
}

void ReadTags(PyObject* tags, Operator& op) {
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(tags); ++i) {
    const std::string tag = bridge::Str(GetAttr(PyList_GET_ITEM(tags, i), "name").get());
    op.changes_metadata |= tag == "inplace_view";
    op.is_pointwise |= tag == "pointwise";
    op.is_random |= tag == "nondeterministic_seeded";
    op.depends_on_data |= tag == "data_dependent_output" || tag == "dynamic_output_shape";
  }
}

Ref AttrAsList(PyObject* object, const char* name) {
  const Ref sequence = GetAttr(object, name);
  return sequence ? Ref::Steal(PySequence_List(sequence.get())) : Ref();
}

std::unique_ptr<Operator> Read(PyObject* overload) {
  auto op = std::make_unique<Operator>();
  op->overload = Ref::Borrow(overload);
  op->function = GetAttr(overload, "_op");
  const Ref schema = op->function ? GetAttr(overload, "_schema") : Ref();
  const Ref arguments = AttrAsList(schema.get(), "arguments");
  const Ref returns = AttrAsList(schema.get(), "returns");
  const Ref tags = arguments && returns ? AttrAsList(overload, "_tags") : Ref();
  const Ref name = tags ? GetAttr(overload, "_name") : Ref();
  if (!name) return nullptr;

  op->qualified_name = bridge::Str(name.get());
  op->name = absl::StripPrefix(op->qualified_name, "aten::");
  op->is_custom = op->name == op->qualified_name;
  op->row = op->is_custom || bridge::DiffersFromOpTable(op->name) ? nullptr : graph::aten::FindOp(op->name);
  op->gradient_row = op->is_custom ? nullptr : graph::aten::FindGradientOp(op->name);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(arguments.get()); ++i) {
    const std::string own =
        bridge::Str(op->parameters.emplace_back(ReadParameter(PyList_GET_ITEM(arguments.get(), i))).name);
    if (own == "output_mask" || own == "grad_input_mask") op->output_mask = static_cast<int>(i);
  }
  op->return_count = static_cast<int>(PyList_GET_SIZE(returns.get()));
  for (int k = 0; k < op->return_count; ++k)
    op->returns_int.push_back(TypeText(PyList_GET_ITEM(returns.get(), k)) == "int");
  op->returns_list = op->return_count == 1 && absl::StrContains(TypeText(PyList_GET_ITEM(returns.get(), 0)), "List");
  op->is_view = IsTrue(GetAttr(overload, "is_view"));
  op->is_composite = !op->is_custom && op->HasKernelFor("CompositeImplicitAutograd") && !op->HasKernelFor("CPU") &&
                     !op->HasKernelFor("CUDA");
  ReadTags(tags.get(), *op);
  return op;
}

}  // namespace

const Operator* Operator::Of(PyObject* overload) {
  static auto& known = *new absl::flat_hash_map<PyObject*, std::unique_ptr<Operator>>();
  if (const auto found = known.find(overload); found != known.end()) return found->second.get();
  std::unique_ptr<Operator> op = Read(overload);
  return op ? known.try_emplace(overload, std::move(op)).first->second.get() : nullptr;
}

bool Operator::HasKernelFor(const char* key) const {
  static PyObject* const has_kernel = TorchAttr("_C._dispatch_has_kernel_for_dispatch_key");
  return IsTrue(bridge::Call(has_kernel, {bridge::NewString(qualified_name).get(), bridge::NewString(key).get()}));
}

Ref Operator::CallKernel(const char* key, PyObject* args, PyObject* kwargs) const {
  const Ref prefix = bridge::NewTuple({TorchAttr(absl::StrCat("_C.DispatchKey.", key))});
  const Ref all_args = prefix ? Ref::Steal(PySequence_Concat(prefix.get(), args)) : Ref();
  const Ref kernel = all_args ? GetAttr(overload.get(), "_op_dk") : Ref();
  return kernel ? Ref::Steal(PyObject_Call(kernel.get(), all_args.get(), kwargs)) : Ref();
}

}  // namespace dynamo::tracer
