#include "runtime/frame_callback.h"

#include "bridge/python/frame_hook.h"
#include "bridge/torch/python_api.h"
#include "runtime/compiled_function.h"
#include "runtime/entry_runner.h"
#include "runtime/evaluator.h"
#include "runtime/generated_code.h"
#include "runtime/hook_depth.h"
#include "runtime/hooks.h"
#include "runtime/wrappers.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// Its entries have the callback as their backend.
class CallbackHandler final : public bridge::FrameHandler {
 public:
  CallbackHandler(PyObject* callback, FrameAsker ask) : options_{.backend = Ref::Borrow(callback)}, ask_(ask) {}

  PyObject* Evaluate(bridge::PendingFrame pending) override {
    const HookDepth depth;
    if (depth.exceeded()) {
      const bridge::FrameHookScope unhooked(nullptr);
      return pending.Run();
    }
    CodeState* code = CodeState::Of(pending.code());
    if (TakeDisabledCall(pending.function()) || code == nullptr || IsStandIn(pending.function())) return pending.Run();
    if (code->is_ours || code->skipped_by_callback) return RunSkipped(pending);

    const FrameAtSite frame{*code, code->start(), pending.function(), pending.arguments()};
    const std::shared_ptr<CacheEntry> entry = Choose(frame);
    if (entry == nullptr && PyErr_Occurred() == nullptr) return RunSkipped(pending);
    Ref result;
    if (ProfiledRegion region; entry != nullptr && region.Begin(*entry)) {
      result = RunReplacement(frame, entry->code.get(), nullptr);
      if (!region.End()) result = {};
    }
    pending.Discard();
    return result.release();
  }

  PyObject* callback() const { return options_.backend.get(); }

 private:
  // Null if the frame runs as it is, or with an exception set.
  std::shared_ptr<CacheEntry> Choose(const FrameAtSite& frame) const {
    const bridge::FrameHookScope unhooked(nullptr);
    const std::vector<std::shared_ptr<CacheEntry>> entries = frame.site.entries;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (!entries[i]->guarded_code || !entries[i]->Serves(options_)) continue;
      const std::optional<bool> passes = PassesForeignGuard(frame, *entries[i], i);
      if (!passes || *passes) return passes ? entries[i] : nullptr;
    }
    const Ref answer = ask_(callback(), frame, entries.empty() ? nullptr : entries.front());
    if (answer.get() == Py_None) frame.code.skipped_by_callback = true;
    return answer && answer.get() != Py_None ? Adopt(frame, answer) : nullptr;
  }

  std::shared_ptr<CacheEntry> Adopt(const FrameAtSite& frame, const Ref& guarded_code) const {
    const Ref code = bridge::GetAttr(guarded_code.get(), "code");
    if (!code || !PyCode_Check(code.get()) || PyObject_HasAttrString(guarded_code.get(), "guard_manager") == 0) {
      bridge::DropException();
      PyErr_Format(PyExc_TypeError, "A frame callback must return a GuardedCode or None, not %R.", guarded_code.get());
      return nullptr;
    }
    const auto entry = std::make_shared<CacheEntry>(CacheEntry{.options = options_,
                                                               .id = IdOf(guarded_code.get()),
                                                               .guards = guards::GuardProgram({}, {}),
                                                               .code = code,
                                                               .runs_code = true,
                                                               .guarded_code = guarded_code});
    AddEntry(frame.site, entry);
    return entry;
  }

  static callbacks::CompileId IdOf(PyObject* guarded_code) {
    const Ref id = bridge::GetAttr(guarded_code, "compile_id");
    const auto part = [&id](const char* name) {
      return static_cast<int>(bridge::ToInteger(bridge::GetAttr(id.get(), name)));
    };
    return {part("frame_id"), part("frame_compile_id")};
  }

  CompileOptions options_;
  FrameAsker ask_;
};

// Gives `handler` to a new Python object, which is returned.
Ref Own(std::unique_ptr<bridge::FrameHandler> handler) {
  Ref owner = Ref::Steal(PyCapsule_New(handler.get(), nullptr, [](PyObject* self) {
    delete static_cast<bridge::FrameHandler*>(PyCapsule_GetPointer(self, nullptr));
  }));
  if (owner) handler.release()->owner = owner.get();
  return owner;
}

Ref CurrentCallback() {
  const bridge::FrameHandler* handler = bridge::CurrentFrameHandler();
  if (const auto* custom = dynamic_cast<const CallbackHandler*>(handler)) return Ref::Borrow(custom->callback());
  const auto* evaluator = dynamic_cast<const Evaluator*>(handler);
  return Ref::Borrow(evaluator == nullptr ? Py_None : evaluator->policy().run_only ? Py_False : evaluator->owner);
}

}  // namespace

Ref SetFrameCallback(PyObject* callback, FrameAsker ask) {
  Ref previous = CurrentCallback();
  if (callback == Py_None || Py_IS_TYPE(callback, CompiledFunctionType())) {
    bridge::SetFrameHandler(callback == Py_None ? nullptr : &EvaluatorOf(callback));
    return previous;
  }
  if (callback != Py_False && PyCallable_Check(callback) == 0) {
    PyErr_Format(PyExc_TypeError, "A frame callback is None, False or a callable, not %R.", callback);
    return {};
  }
  const Ref owner = callback == Py_False ? Own(std::make_unique<Evaluator>(Policy{.run_only = true}))
                                         : Own(std::make_unique<CallbackHandler>(callback, ask));
  if (!owner) return {};
  bridge::SetFrameHandler(static_cast<bridge::FrameHandler*>(PyCapsule_GetPointer(owner.get(), nullptr)));
  return previous;
}

std::optional<bool> PassesForeignGuard(const FrameAtSite& frame, const CacheEntry& entry, size_t index) {
  const bool last = index + 1 >= frame.site.entries.size();
  const Ref guard = bridge::GetAttr(entry.guarded_code.get(), "guard_manager");
  const Ref locals = guard ? LocalsOf(frame) : Ref();
  if (!locals) return std::nullopt;
  const Ref verdict = PyObject_HasAttrString(guard.get(), "check") != 0
                          ? bridge::CallMethod(guard.get(), "check", {locals.get()})
                          : bridge::Call(guard.get(), {locals.get()});
  const int truth = verdict ? PyObject_IsTrue(verdict.get()) : -1;
  if (truth >= 0) return truth != 0;
  if (const Ref hook = TheHooks().guard_error) {
    const bridge::ExceptionStash stash;
    const Ref position = bridge::NewInt(static_cast<long long>(index));
    if (!bridge::Call(hook.get(),
                      {guard.get(), entry.code.get(), locals.get(), position.get(), bridge::PyBoolean(last)}))
      PyErr_WriteUnraisable(hook.get());
  }
  return std::nullopt;
}

Ref LocalsOf(const FrameAtSite& frame) {
  const PyCodeObject& code = *frame.code.code();
  Ref locals = Ref::Steal(PyDict_New());
  const auto store = [&](Py_ssize_t slot, PyObject* value) {
    if (locals && value != nullptr &&
        PyDict_SetItem(locals.get(), PyTuple_GET_ITEM(code.co_localsplusnames, slot), value) < 0)
      locals = {};
  };
  for (Py_ssize_t i = 0; i < std::ssize(frame.values); ++i) store(i, frame.values[i]);
  for (int i = 0; i < code.co_nfreevars; ++i) {
    store(code.co_nlocalsplus - code.co_nfreevars + i,
          PyCell_GET(PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(frame.function), i)));
  }
  return locals;
}

}  // namespace dynamo::runtime
