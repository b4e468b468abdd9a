#include "runtime/backends/journal.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"

namespace dynamo::runtime {
namespace {

using bridge::GetAttr;
using bridge::Ref;

thread_local Journal* open_journal = nullptr;
thread_local std::deque<Journal::Entry>* handed_over = nullptr;  // Owned.
thread_local EagerRerun* current_rerun = nullptr;
thread_local PyObject* current_tap = nullptr;

// Every call of an overload or a packet from Python goes through its attribute `_op`.
struct Diverted {
  Ref original;
  int users = 0;
};

absl::flat_hash_map<PyObject*, Diverted>& AllDiverted() {
  static auto& diverted = *new absl::flat_hash_map<PyObject*, Diverted>();
  return diverted;
}

// `self` holds the overload or packet, and its original function.
PyObject* Answer(PyObject* self, PyObject* args, PyObject* kwargs) {
  PyObject* called = PyTuple_GET_ITEM(self, 0);
  if (std::optional<Journal::Entry> entry = current_rerun != nullptr ? current_rerun->Take(called) : std::nullopt) {
    entry->random_state.Restore();
    if (!entry->raised) return entry->outcome.release();
    PyErr_SetObject(PyExceptionInstance_Class(entry->outcome.get()), entry->outcome.get());
    return nullptr;
  }
  if ((open_journal != nullptr || current_tap != nullptr) &&
      PyObject_TypeCheck(called, bridge::AsType(bridge::TorchAttr("_ops.OpOverload"))) != 0) {
    return Journal::Call(*tracer::Operator::Of(called), args, kwargs).release();
  }
  return PyObject_Call(PyTuple_GET_ITEM(self, 1), args, kwargs);
}

Ref CopyOf(PyObject* result) {
  if (bridge::IsTensor(result)) return bridge::CallMethod(result, "clone");
  if (!PyTuple_Check(result) && !PyList_Check(result)) return Ref::Borrow(result);
  std::vector<Ref> items;
  items.reserve(Py_SIZE(result));
  for (Py_ssize_t i = 0; i < Py_SIZE(result); ++i) items.push_back(CopyOf(PySequence_Fast_GET_ITEM(result, i)));
  return bridge::Call(bridge::AsObject(Py_TYPE(result)), {bridge::NewTuple(std::span<const Ref>(items)).get()});
}

}  // namespace

void Diversion::Add(const tracer::Operator& op) {
  // NOLINTNEXTLINE(bugprone-casting-through-void): CPython calls it by the signature that the flags give.
  static PyMethodDef answer = {"answer", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(Answer)),
                               METH_VARARGS | METH_KEYWORDS, nullptr};
  const bridge::ExceptionStash stash;
  for (const Ref& owner : {op.overload, GetAttr(op.overload.get(), "overloadpacket")}) {
    owners_.push_back(owner);
    if (AllDiverted()[owner.get()].users++ > 0) continue;
    Ref original = GetAttr(owner.get(), "_op");
    const Ref self = bridge::NewTuple({owner.get(), original.get()});
    AllDiverted()[owner.get()].original = std::move(original);
    PyObject_SetAttrString(owner.get(), "_op", Ref::Steal(PyCFunction_New(&answer, self.get())).get());
  }
}

Diversion::~Diversion() {
  if (owners_.empty()) return;
  const bridge::ExceptionStash stash;
  for (const Ref& owner : owners_) {
    if (--AllDiverted()[owner.get()].users > 0) continue;
    PyObject_SetAttrString(owner.get(), "_op", AllDiverted().extract(owner.get()).mapped().original.get());
  }
}

Journal::Journal(bool copies) : copies_(copies), outer_(std::exchange(open_journal, this)) {}

Journal::~Journal() { open_journal = outer_; }

Ref Journal::Call(const tracer::Operator& op, PyObject* args, PyObject* kwargs) {
  // The op's own calls are part of its outcome.
  Journal* journal = std::exchange(open_journal, nullptr);
  PyObject* tap = std::exchange(current_tap, nullptr);
  Ref result =
      tap == nullptr
          ? Ref::Steal(PyObject_Call(op.function.get(), args, kwargs))
          : bridge::Call(tap, {op.overload.get(), op.function.get(), args, kwargs != nullptr ? kwargs : Py_None});
  current_tap = tap;
  open_journal = journal;
  if (journal == nullptr) return result;
  Ref outcome = !result ? bridge::TakeException() : journal->copies_ ? CopyOf(result.get()) : result;
  if (!outcome) return {};
  const Entry& entry =
      journal->entries_.emplace_back(Entry{&op, std::move(outcome), !result, bridge::RandomState::Capture()});
  if (entry.raised) PyErr_SetRaisedException(Py_NewRef(entry.outcome.get()));
  return result;
}

void Journal::Watch(const tracer::Operator& op) {
  copies_ = true;
  diversion_.Add(op);
}

void Journal::HandOver() { delete std::exchange(handed_over, new std::deque<Entry>(std::move(entries_))); }

CustomCallTap::CustomCallTap(PyObject* tap, const tracer::Recording& recording)
    : outer_(std::exchange(current_tap, tap)) {
  for (const tracer::PythonCall& call : recording.calls) {
    if (call.op->is_custom) diversion_.Add(*call.op);
  }
}

CustomCallTap::~CustomCallTap() { current_tap = outer_; }

EagerRerun::EagerRerun() : outer_(std::exchange(current_rerun, this)) {
  if (handed_over == nullptr) return;
  entries_ = std::move(*handed_over);
  delete std::exchange(handed_over, nullptr);
  for (const Journal::Entry& entry : entries_) diversion_.Add(*entry.op);
}

EagerRerun::~EagerRerun() { current_rerun = outer_; }

std::optional<Journal::Entry> EagerRerun::Take(PyObject* called) {
  if (entries_.empty()) return std::nullopt;
  PyObject* overload = entries_.front().op->overload.get();
  if (called != overload && called != GetAttr(overload, "overloadpacket").get()) return std::nullopt;
  Journal::Entry entry = std::move(entries_.front());
  entries_.pop_front();
  return entry;
}

}  // namespace dynamo::runtime
