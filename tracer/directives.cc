#include "tracer/directives.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "bridge/python/layout.h"
#include "tracer/recording/recordable.h"
#include "tracer/state/value.h"

namespace dynamo::tracer {
namespace {

using Kind = Directive::Kind;

struct Row {
  bool IsDead() const { return is_weak && bridge::Referent(callable.get()) == Py_None; }

  Ref callable;
  bool is_weak = false;
  Directive directive;
};

absl::flat_hash_map<PyObject*, Row>& Table() {
  static auto* const table = new absl::flat_hash_map<PyObject*, Row>;
  return *table;
}

// Sweeps whenever the table has doubled. The rows die after the sweep, since a stand-in's death may run any code.
void DropDeadRows() {
  static size_t limit = 0;
  if (Table().size() < limit) return;
  std::vector<Row> dead;
  for (auto row = Table().begin(); row != Table().end();) {
    if (row->second.IsDead()) {
      dead.push_back(std::move(row->second));
      Table().erase(row++);
    } else {
      ++row;
    }
  }
  limit = 2 * Table().size() + 1;
}

// An attribute that a decorator left on an object or a class. Runs no code of the object's.
PyObject* Mark(PyObject* object, PyObject* name) {
  if (PyType_Check(object)) return bridge::LookupInType(bridge::AsType(object), name);
  PyObject* const* dict = bridge::InstanceDictSlot(object);
  return dict != nullptr && *dict != nullptr ? PyDict_GetItem(*dict, name) : nullptr;
}

// Whether `functools.wraps` copied the marks from a wrapper of PyTorch's or ours, whose address is among them.
bool HasCopiedMarks(PyObject* callable) {
  PyObject* address = Mark(callable, CD_NAME("_torchdynamo_wrapper_id"));
  // PyTorch 2.10 leaves no address. There, a copy has the same original as what it wraps.
  PyObject* original = address == nullptr ? Mark(callable, CD_NAME("_torchdynamo_orig_callable")) : nullptr;
  PyObject* wrapped = original != nullptr ? Mark(callable, CD_NAME("__wrapped__")) : nullptr;
  if (wrapped != nullptr) return Mark(wrapped, CD_NAME("_torchdynamo_orig_callable")) == original;
  const Ref own = Ref::Steal(address != nullptr ? PyLong_FromVoidPtr(callable) : nullptr);
  return own && (!PyLong_CheckExact(address) || PyObject_RichCompareBool(address, own.get(), Py_NE) != 0);
}

// Whether the set of addresses that PyTorch's module `rules` keeps under `name` has that of `callable`.
bool IsListed(PyObject* rules, PyObject* name, PyObject* callable) {
  PyObject* holder = Mark(rules, name);
  PyObject* addresses = holder != nullptr ? Mark(holder, CD_NAME("function_ids")) : nullptr;
  const Ref address = Ref::Steal(PyLong_FromVoidPtr(callable));
  return addresses != nullptr && PySet_Check(addresses) && address && PySet_Contains(addresses, address.get()) > 0;
}

// Null for the stand-ins that PyTorch has for its own tracer's sake.
Ref TorchStandIn(PyObject* rules, PyObject* callable) {
  const Ref handlers = bridge::CallMethod(Mark(rules, CD_NAME("PolyfilledFunctionVariable")), "_get_polyfill_handlers");
  const Ref handler = bridge::CallMethod(handlers.get(), "get", {callable});
  Ref stand_in = bridge::GetAttr(handler.get(), "__torch_dynamo_polyfill__");
  const Ref module = bridge::GetAttr(stand_in.get(), "__module__");
  bridge::DropException();
  return module && !absl::StartsWith(bridge::Str(module.get()), "torch.") ? stand_in : Ref();
}

Directive FindTorchDirective(PyObject* callable) {
  PyObject* rules = PyDict_GetItem(PyImport_GetModuleDict(), CD_NAME("torch._dynamo.trace_rules"));
  if (rules == nullptr) return {};
  if (IsListed(rules, CD_NAME("_disallowed_callable_ids"), callable)) return {Kind::kDisallow};
  if (IsListed(rules, CD_NAME("_allowed_callable_ids"), callable)) return {Kind::kAllow};
  Ref stand_in = IsListed(rules, CD_NAME("_polyfilled_function_ids"), callable) ? TorchStandIn(rules, callable) : Ref();
  return stand_in ? Directive{Kind::kSubstitute, std::move(stand_in)} : Directive{};
}

}  // namespace

void SetDirective(PyObject* callable, Directive directive) {
  DropDeadRows();
  if (directive.kind == Kind::kAllow && IsRecordable(callable)) {  // That is how it is treated anyway.
    Table().extract(callable);
    return;
  }
  Ref weak = Ref::Steal(PyWeakref_NewRef(callable, nullptr));
  bridge::DropException();
  Row row{
      .callable = weak ? weak : Own(callable), .is_weak = static_cast<bool>(weak), .directive = std::move(directive)};
  std::swap(Table()[callable], row);
}

Directive FindDirective(PyObject* callable) {
  if (Mark(callable, CD_NAME("_dynamo_forbidden")) == Py_True) return {Kind::kForbid};
  if (const auto found = Table().find(callable); found != Table().end() && !found->second.IsDead()) {
    return found->second.directive;
  }
  if (Mark(callable, CD_NAME("_dynamo_marked_constant")) == Py_True) return {Kind::kConstant};
  if (Directive directive = FindTorchDirective(callable); directive.kind != Kind::kNone) return directive;
  if (Mark(callable, CD_NAME("_torchdynamo_disable")) != Py_True || HasCopiedMarks(callable)) return {};
  PyObject* reason = Mark(callable, CD_NAME("_torchdynamo_disable_msg"));
  return {.kind = Kind::kDisable, .reason = Ref::Borrow(reason != Py_None ? reason : nullptr)};
}

PyObject* TorchCompileOriginal(PyObject* function) {
  PyObject* original = Mark(function, CD_NAME("_torchdynamo_inline"));
  const bool is_wrapper = original != nullptr && Mark(function, CD_NAME("_torchdynamo_orig_callable")) != nullptr;
  return is_wrapper && !HasCopiedMarks(function) ? original : nullptr;
}

}  // namespace dynamo::tracer
