#include "runtime/generated_code.h"

#include <algorithm>

#include "bridge/python/frame_hook.h"
#include "bytecode/assembler.h"
#include "runtime/cached_call.h"
#include "runtime/continuations.h"
#include "runtime/errors.h"
#include "runtime/evaluator.h"
#include "runtime/hooks.h"
#include "tracer/code.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using bytecode::Op;

PyCodeObject* AsCode(PyObject* code) { return reinterpret_cast<PyCodeObject*>(code); }

// The attribute of a stand-in that holds the function whose frame it replaces.
PyObject* ReplacedKey() {
  static PyObject* const key = bridge::Intern("_cdynamo_replaced");
  return key;
}

PyObject* ReplacedFunction(PyObject* function) {
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  return attributes != nullptr ? PyDict_GetItem(attributes, ReplacedKey()) : nullptr;
}

// A function with `code`, and with the globals and the closure of `like`.
Ref FunctionLike(PyObject* like, PyObject* code) {
  PyObject* closure = PyFunction_GET_CLOSURE(like);
  const int wanted = AsCode(code)->co_nfreevars;
  if (wanted > 0 && (closure == nullptr || Py_SIZE(closure) != wanted)) {
    PyErr_Format(PyExc_TypeError, "%R needs a closure of %d variables", code, wanted);
    return {};
  }
  Ref function = Ref::Steal(PyFunction_New(code, PyFunction_GET_GLOBALS(like)));
  return function && (wanted == 0 || PyFunction_SetClosure(function.get(), closure) == 0) ? function : Ref();
}

// What generated code calls. It holds nothing strongly: the entry holds that code, and the original holds the entry.
struct Target {
  Ref weak_code;
  Site* site;  // Lives as long as the original code.
  std::weak_ptr<CacheEntry> entry;
};

PyObject* RunTarget(PyObject* capsule, PyObject* arguments) {
  const auto& target = *static_cast<Target*>(PyCapsule_GetPointer(capsule, nullptr));
  const Ref original = Ref::Borrow(bridge::Referent(target.weak_code.get()));
  PyObject* running = bridge::RunningFunction();
  if (original.get() == Py_None || running == nullptr) {
    PyErr_SetString(PyExc_RuntimeError, "This code was generated for a function that no longer exists.");
    return nullptr;
  }
  CodeState& code = *CodeState::Of(AsCode(original.get()));
  PyObject* replaced = ReplacedFunction(running);
  const bool known =
      replaced != nullptr && PyFunction_Check(replaced) && PyFunction_GET_CODE(replaced) == original.get();
  const Ref function = known ? Ref::Borrow(replaced) : FunctionLike(running, original.get());
  if (!function) return nullptr;

  PyObject* values = target.site->point && Py_SIZE(arguments) == 1 ? PyTuple_GET_ITEM(arguments, 0) : arguments;
  const bool is_state = values != arguments && PyList_CheckExact(values);
  if (is_state != target.site->point.has_value() || Py_SIZE(values) != std::ssize(ValueNames(code, *target.site))) {
    PyErr_Format(PyExc_TypeError, "The code generated for %R was given other values than its frame has.",
                 original.get());
    return nullptr;
  }
  const FrameAtSite frame{code, *target.site, function.get(), {PySequence_Fast_ITEMS(values), size_t(Py_SIZE(values))}};
  return FinishFrame(frame, target.entry.lock(), is_state ? values : nullptr).release();
}

Ref NewRunner(CodeState& code, Site& site, const std::shared_ptr<CacheEntry>& entry) {
  static PyMethodDef definition = {"run_compiled_frame", RunTarget, METH_VARARGS, nullptr};
  Ref weak_code = Ref::Steal(PyWeakref_NewRef(reinterpret_cast<PyObject*>(code.code()), nullptr));
  if (!weak_code) return {};
  auto target = std::make_unique<Target>(Target{std::move(weak_code), &site, entry});
  const Ref capsule = Ref::Steal(PyCapsule_New(
      target.get(), nullptr, [](PyObject* self) { delete static_cast<Target*>(PyCapsule_GetPointer(self, nullptr)); }));
  if (!capsule) return {};
  target.release();  // NOLINT(bugprone-unused-return-value): the capsule owns it.
  return Ref::Steal(PyCFunction_New(&definition, capsule.get()));
}

// Code with the variables of `original`, whose body is `return runner(*parameters)`.
Ref NewForwardingCode(const tracer::DecodedCode& original, PyObject* runner) {
  bytecode::Code body{.info = original.code.info};
  const int line = body.info.first_line;
  const auto emit = [&](Op op, int arg = 0) {
    body.instructions.push_back({.op = op, .arg = arg, .position = {.line = line, .end_line = line}});
  };
  if (!body.info.free_names.empty()) emit(Op::kCopyFreeVars, static_cast<int>(body.info.free_names.size()));
  emit(Op::kResume);
  if (!bytecode::NullLiesAbove(body.info.version)) emit(Op::kPushNull);
  emit(Op::kLoadConst, body.info.constant_count++);
  if (bytecode::NullLiesAbove(body.info.version)) emit(Op::kPushNull);
  const int parameters = bridge::ParameterCount(*original.object);
  for (int slot = 0; slot < parameters; ++slot) emit(Op::kLoadFast, slot);
  emit(Op::kCall, parameters);
  emit(Op::kReturnValue);
  absl::StatusOr<bytecode::CodeParts> parts = bytecode::Assemble(body);
  if (!parts.ok()) {
    PyErr_SetString(Errors().internal, parts.status().ToString().c_str());
    return {};
  }
  return tracer::MakeCodeObject(
      original, {.parts = *std::move(parts), .added_constants = {{bytecode::AddedConstant::Kind::kStateFactory}}},
      runner);
}

bool HaveEqualNames(Ref a, Ref b, Py_ssize_t count = PY_SSIZE_T_MAX) {
  if (a && b) {
    a = Ref::Steal(PyTuple_GetSlice(a.get(), 0, count));
    b = Ref::Steal(PyTuple_GetSlice(b.get(), 0, count));
  }
  return a && b && PyObject_RichCompareBool(a.get(), b.get(), Py_EQ) > 0;
}

bool CanReplace(PyCodeObject* original, PyObject* returned) {
  if (!PyCode_Check(returned)) {
    PyErr_Format(Errors().user_error, "A bytecode hook must return a code object or None, not %R.", returned);
    return false;
  }
  PyCodeObject* code = AsCode(returned);
  const int count = bridge::ParameterCount(*original);
  const auto same = [&](PyObject* (*names)(PyCodeObject*), Py_ssize_t first) {
    return HaveEqualNames(Ref::Steal(names(original)), Ref::Steal(names(code)), first);
  };
  if (bridge::ParameterCount(*code) == count && same(PyCode_GetVarnames, count) &&
      same(PyCode_GetFreevars, PY_SSIZE_T_MAX) && same(PyCode_GetCellvars, PY_SSIZE_T_MAX)) {
    return true;
  }
  bridge::DropException();
  PyErr_Format(Errors().user_error, "A bytecode hook's code must keep the argument, free and cell variables of %s.",
               DescribeCode(*original).c_str());
  return false;
}

void NoteMutations(PyObject* code, const CacheEntry& entry) {
  if (CodeState* state = CodeState::Of(AsCode(code))) state->mutated = entry.mutated;
}

}  // namespace

Ref OriginalCodeAt(CodeState& code, Site& site) {
  return site.point ? RestOfCode(code, site) : Ref::Borrow(reinterpret_cast<PyObject*>(code.code()));
}

Ref CodeOfEntry(CodeState& code, Site& site, const std::shared_ptr<CacheEntry>& entry) {
  if (entry->code) return entry->code;
  Ref original = OriginalCodeAt(code, site);
  const tracer::DecodedCode* decoded = original ? tracer::Decoded(AsCode(original.get())) : nullptr;
  if (decoded == nullptr || entry->eager) return original;
  const Ref runner = NewRunner(code, site, entry);
  Ref generated = runner ? NewForwardingCode(*decoded, runner.get()) : Ref();
  if (!generated) return {};
  if (CodeState* state = CodeState::Of(AsCode(generated.get()))) state->MarkGenerated();
  NoteMutations(generated.get(), *entry);
  return entry->code = generated;
}

bool RunBytecodeHooks(CodeState& code, Site& site, const std::shared_ptr<CacheEntry>& entry) {
  PyObject* registered = TheHooks().bytecode.get();
  const bool in_generator = (code.code()->co_flags & CO_GENERATOR) != 0;
  if (registered == nullptr || PyDict_GET_SIZE(registered) == 0 || entry->eager || in_generator) return true;
  const Ref hooks = Ref::Steal(PyDict_Values(registered));
  const Ref original = hooks ? OriginalCodeAt(code, site) : Ref();
  if (!original || !CodeOfEntry(code, site, entry)) return false;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(hooks.get()); ++i) {
    const Ref returned = bridge::Call(PyList_GET_ITEM(hooks.get(), i), {original.get(), entry->code.get()});
    if (!returned) return false;
    if (returned.get() == Py_None || returned.get() == entry->code.get()) continue;
    if (!CanReplace(AsCode(original.get()), returned.get())) return false;
    if (returned.get() != original.get()) NoteMutations(returned.get(), *entry);
    entry->code = returned;
    entry->runs_code = true;
  }
  return true;
}

bool IsStandIn(PyObject* function) { return ReplacedFunction(function) != nullptr; }

Ref RunReplacement(const FrameAtSite& frame, PyObject* replacement, PyObject* state) {
  const Ref stand_in = FunctionLike(frame.function, replacement);
  if (!stand_in || PyObject_SetAttr(stand_in.get(), ReplacedKey(), frame.function) < 0) return {};
  if (state != nullptr) return bridge::Call(stand_in.get(), {state});
  return CallWithValues(stand_in.get(), *frame.code.code(), frame.values);
}

}  // namespace dynamo::runtime
