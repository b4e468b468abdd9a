#include "tracer/model/iteration.h"

#include <algorithm>

#include "tracer/code.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/exceptions.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/interpreter.h"

namespace dynamo::tracer {
namespace {

using bytecode::Op;
using Kind = Object::Kind;
using State = Frame::State;

bool IsDictIterator(const PyTypeObject* type) {
  return type == &PyDictIterKey_Type || type == &PyDictIterValue_Type || type == &PyDictIterItem_Type;
}

// Iterators whose `__reduce__` describes an independent one, and runs no Python code.
bool IsCopyable(const PyTypeObject* type) { return IsDictIterator(type) || type == &PyListRevIter_Type; }

Ref PeekAtCopy(PyObject* iterator, Py_ssize_t skip) {
  const Ref recipe = CD_TRY(bridge::CallMethod(iterator, "__reduce__"));
  const Ref copy = CD_TRY(Ref::Steal(PyObject_Call(ItemsOf(recipe)[0], ItemsOf(recipe)[1], nullptr)));
  if (ItemsOf(recipe).size() > 2) CD_TRY(bridge::CallMethod(copy.get(), "__setstate__", {ItemsOf(recipe)[2]}));
  for (; skip > 0; --skip) CD_TRY(Ref::Steal(PyIter_Next(copy.get())));
  return Ref::Steal(PyIter_Next(copy.get()));
}

// Null past the end. An iterator that would raise, as one of a resized dict does, gives NotImplemented, whose type
// fails the guard on any item.
Ref PeekAt(PyObject* iterator, Py_ssize_t skip) {
  Ref item = IsCopyable(Py_TYPE(iterator)) ? PeekAtCopy(iterator, skip) : bridge::PeekIterator(iterator, skip);
  if (PyErr_Occurred() == nullptr) return item;
  bridge::DropException();
  return Own(Py_NotImplemented);
}

// Takes an iterator and how many items to skip.
PyObject* Peek(PyObject* /*self*/, PyObject* pair) {
  Ref item = PeekAt(ItemsOf(pair)[0], PyLong_AsSsize_t(ItemsOf(pair)[1]));
  if (!item) PyErr_SetNone(PyExc_StopIteration);
  return item.release();
}

// The container under an existing iterator must not change in the trace, since items are read from the real one.
Done RequireUnchangedContainer(Tracer& t, Object& iterator) {
  if (iterator.type() != &PyListIter_Type && !IsCopyable(iterator.type())) return kDone;
  const Py_ssize_t offset =
      (IsDictIterator(iterator.type()) ? bridge::kViewedMapping : bridge::kIteratedSequence).offset;
  const guards::SourceId source = t.guards.Pointer(iterator.source, {.offset = offset}, ".container");
  PyObject* container = *bridge::PointerAddress(iterator.real.get(), offset);
  t.guards.ExpectPresent(source, container != nullptr);
  if (container == nullptr || !CD_TRY(IsChanged(*AsObject(Existing(t, container, source))))) return kDone;
  return t.Break(Reason::kOutsideIterator, Describe(t, iterator.self()));
}

// Whether a generator would run a `finally` block, or the like, if it died now.
bool CleansUpOnDeath(const Object& generator) {
  const Frame& frame = *generator.frame;
  // A coroutine that never ran warns when it dies.
  if (frame.state != State::kSuspended) return frame.state == State::kFresh && generator.type() == &PyCoro_Type;
  const std::vector<bytecode::Instruction>& code = frame.code->code.instructions;
  // The compiler gives every generator two handlers of its own, which run none of the user's code.
  std::optional<bytecode::Handler> handler = code[frame.index].handler;
  if (handler && code[handler->target].op == Op::kCleanupThrow) handler = code[handler->target].handler;
  return handler && code[handler->target].op != Op::kCallIntrinsic1;
}

// Runs a generator's frame. If `throwing`, the pending exception is raised where it is suspended.
Maybe<Resumption> Resume(Tracer& t, Object& generator, Value sent, bool throwing) {
  Frame& frame = *generator.frame;
  if (frame.state == State::kRunning) return Raise(PyExc_ValueError, "generator already executing");
  if (frame.state == State::kFinished && generator.type() == &PyCoro_Type && !throwing) {
    return Raise(PyExc_RuntimeError, "cannot reuse already awaited coroutine");
  }
  if (frame.state == State::kFinished) return throwing ? Maybe<Resumption>(Failure{}) : Resumption{None(), true};
  if (frame.state == State::kFresh && !IsNone(t, sent)) {
    return Raise(PyExc_TypeError, "can't send non-None value to a just-started %s", generator.type()->tp_name);
  }
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  const Ref outer = t.handled;
  if (frame.handled) {  // When it leaves its outermost handler, it sees the exception of this caller.
    const auto is_saved = [](const Ref& value) {
      return value && AsObject(value, Kind::kInternal) != nullptr && !AsObject(value)->parts.empty();
    };
    AsObject(*std::ranges::find_if(frame.stack, is_saved))->parts[0] = outer;
    SetHandled(t, frame.handled);
  }
  frame.Push(Own(sent));
  Ref value = Run(t, frame, throwing);
  frame.handled = frame.open_handlers > 0 ? t.handled : Ref();
  SetHandled(t, outer);
  if (frame.state == State::kFinished) {
    frame.slots.clear();
    frame.stack.clear();
  }
  NoteSuspension(t, generator);
  // Later versions compile a handler that does this.
  if (!value && kBytecodeVersion == bytecode::Version::k311 && IsPending(t, PyExc_StopIteration)) {
    return Reraise(t, CD_TRY(ReplaceStopIteration(t, CD_TRY(TakeRaised(t)))));
  }
  if (!value) return Failure{};
  return Resumption{std::move(value), frame.state == State::kFinished};
}

// The iterator that a generator is suspended in a `yield from` of, or null.
Ref DelegateOf(const Object& generator) {
  const Frame& frame = *generator.frame;
  if (frame.state != State::kSuspended) return {};
  const bool delegates = frame.code->code.instructions[frame.index - 1].op == Op::kSend;
  return delegates ? Own(frame.Top()) : Ref();
}

// Turns the outcome of a call of `send` or `throw` into a Resumption.
Maybe<Resumption> AfterMethod(Tracer& t, Ref yielded) {
  if (yielded) return Resumption{std::move(yielded)};
  if (!IsPending(t, PyExc_StopIteration)) return Failure{};
  return Resumption{CD_TRY(GetAttr(t, CD_TRY(TakeRaised(t)), CD_NAME("value"))), true};
}

}  // namespace

Maybe<bool> IsIterable(Tracer& t, Value value) {
  PyTypeObject* type = TypeOf(t, value);
  return CD_TRY(Lookup(t, type, CD_NAME("__iter__"))) || CD_TRY(Lookup(t, type, CD_NAME("__getitem__")));
}

Ref Iterate(Tracer& t, Value iterable) {
  const Ref forced = CD_TRY(Force(t, iterable));
  const Object* object = AsObject(forced);
  if (object == nullptr) return Native(t, PyObject_GetIter(forced.get()));
  if (!CD_TRY(IsIterable(t, forced)))
    return Raise(PyExc_TypeError, "'%s' object is not iterable", object->type()->tp_name);
  const Ref iterator = CD_TRY(CallSpecial(t, forced, CD_NAME("__iter__")));
  if (!iterator) return Native(t, PySeqIter_New(forced.get()));
  return CD_TRY(Lookup(t, TypeOf(t, iterator), CD_NAME("__next__"))) ? Force(t, iterator) : BadCall(t);
}

Maybe<Ref> Next(Tracer& t, Value iterator) {
  const Ref forced = CD_TRY(Force(t, iterator));
  Object* object = AsObject(forced);
  if (object != nullptr && object->kind == Kind::kGenerator && object->type() == &PyGen_Type) {
    Resumption next = CD_TRY(Resume(t, *object, Py_None, false));
    return next.finished ? Ref() : std::move(next.value);
  }
  if (object != nullptr && object->existed() && IsImmutable(object->type()) && object->type()->tp_iternext != nullptr) {
    return NextOfExisting(t, *object);
  }
  Ref item;
  if (object == nullptr && PyIter_Check(forced.get()) != 0) {
    PyObject* next = Py_TYPE(forced.get())->tp_iternext(forced.get());
    if (next == nullptr && PyErr_Occurred() == nullptr && !t.stopped()) return Ref();
    item = Native(t, next);
  } else {
    const Ref method = CD_TRY(Lookup(t, TypeOf(t, forced), CD_NAME("__next__")));
    if (!method) return Raise(PyExc_TypeError, "'%s' object is not an iterator", TypeOf(t, forced)->tp_name);
    item = CallMethod(t, method, forced, {});
  }
  if (!item && !Catch(t, PyExc_StopIteration)) return Failure{};
  return item;
}

Maybe<std::vector<Ref>> Collect(Tracer& t, Value iterable) {
  const Ref forced = CD_TRY(UnwrapExact(t, iterable));
  std::vector<Ref> items;
  if (PyTuple_Check(forced.get()) || PyList_Check(forced.get())) {
    items.reserve(ItemsOf(forced).size() + 1);
    std::ranges::transform(ItemsOf(forced), std::back_inserter(items), Own);
    return items;
  }
  const Ref iterator = CD_TRY(Iterate(t, forced));
  while (Ref item = CD_TRY(Next(t, iterator))) items.push_back(std::move(item));
  return items;
}

Maybe<Ref> NextOfExisting(Tracer& t, Object& iterator) {
  // CPython advances the iterator of a loop that has broken, so that one graph serves all its iterations.
  const auto is_iterator = [&](const Ref& value) {
    return value && AsObject(value)->resolved.get() == iterator.self();
  };
  if (std::ranges::any_of(t.resumed_stack, is_iterator)) return t.Break(Reason::kHandedBack, "the loop's iterator");
  const bool peekable = bridge::IsPeekable(iterator.real.get()) || IsCopyable(iterator.type());
  const Ref item = peekable ? PeekAt(iterator.real.get(), iterator.consumed) : Own(Py_NotImplemented);
  if (item.get() == Py_NotImplemented) return t.Break(Reason::kOutsideIterator, Describe(t, iterator.self()));
  CD_TRY(RequireUnchangedContainer(t, iterator));
  const guards::SourceId skip = t.guards.Constant(CD_TRY(bridge::NewInt(iterator.consumed)).get());
  const guards::SourceId source =
      t.guards.Call(CFunction<"peek_iterator", Peek>(), {iterator.source, skip}, "list({})[{}]");
  ++iterator.consumed;
  t.guards.ExpectPresent(source, static_cast<bool>(item));
  if (!item) return Ref();
  Ref lazy = Lazy(t, item.get(), source);
  if (IsCopyable(iterator.type())) TypeOf(t, lazy);
  return lazy;
}

Maybe<Resumption> Send(Tracer& t, Value iterator, Value value) {
  const Ref forced = CD_TRY(Force(t, iterator));
  if (Object* generator = AsObject(forced, Kind::kGenerator)) return Resume(t, *generator, value, false);
  if (!IsNone(t, value)) return AfterMethod(t, Call(t, CD_TRY(GetAttr(t, forced, CD_NAME("send"))), {value}));
  const Ref next = CD_TRY(Lookup(t, TypeOf(t, forced), CD_NAME("__next__")));
  return next ? AfterMethod(t, CallMethod(t, next, forced, {})) : BadCall(t);
}

Maybe<Resumption> Throw(Tracer& t, Value iterator, Value exception) {
  const Ref forced = CD_TRY(Force(t, iterator));
  Object* generator = AsObject(forced, Kind::kGenerator);
  if (generator == nullptr) {
    const Ref method = CD_TRY(FindAttr(t, forced, CD_NAME("throw")));
    return method ? AfterMethod(t, Call(t, method, {exception})) : Reraise(t, exception);
  }
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  const Ref delegate = DelegateOf(*generator);
  if (!delegate || IsA(t, exception, bridge::AsType(PyExc_GeneratorExit))) {
    if (!delegate || Close(t, delegate)) Reraise(t, exception);
  } else if (Maybe<Resumption> inner = Throw(t, delegate, exception); inner.ok()) {
    Resumption next = inner.take();
    if (!next.finished) return next;
    Frame& frame = *generator->frame;
    if (const bytecode::Instruction& send = frame.code->code.instructions[frame.index - 1]; send.has_no_end) {
      frame.Pop();
      frame.next = send.target;
      return Resume(t, *generator, next.value, false);
    }
    RaiseStop(t, next.value);
  }
  return Resume(t, *generator, Py_None, true);
}

Ref Close(Tracer& t, Value iterator) {
  const Ref forced = CD_TRY(Force(t, iterator));
  if (AsObject(forced, Kind::kGenerator) == nullptr) {
    if (const Ref method = CD_TRY(FindAttr(t, forced, CD_NAME("close")))) CD_TRY(Call(t, method, {}));
    return None();
  }
  Maybe<Resumption> outcome = Throw(t, forced, CD_TRY(Native(t, PyObject_CallNoArgs(PyExc_GeneratorExit))));
  if (!outcome.ok()) return Catch(t, PyExc_GeneratorExit) ? None() : Ref();
  Resumption last = outcome.take();
  if (!last.finished) return Raise(PyExc_RuntimeError, "generator ignored GeneratorExit");
  return bridge::kPythonMinor >= 13 ? std::move(last.value) : None();
}

Ref ReplaceStopIteration(Tracer& t, Ref exception) {
  if (!IsA(t, exception, bridge::AsType(PyExc_StopIteration))) return exception;
  Ref error = CD_TRY(Call(t, Constant(t, PyExc_RuntimeError), {CD_NAME("generator raised StopIteration")}));
  CD_TRY(SetAttr(t, error, CD_NAME("__cause__"), exception));
  CD_TRY(SetAttr(t, error, CD_NAME("__context__"), exception));
  return error;
}

void NoteSuspension(Tracer& t, Object& generator) {
  std::erase_if(t.unfinished, [&generator](const Ref& known) { return known.get() == generator.self(); });
  if (CleansUpOnDeath(generator)) t.unfinished.push_back(Own(generator.self()));
}

Done CloseAbandoned(Tracer& t) {
  const auto is_abandoned = [](const Ref& generator) { return Py_REFCNT(generator.get()) == 1; };
  for (auto found = t.unfinished.begin();
       (found = std::ranges::find_if(t.unfinished, is_abandoned)) != t.unfinished.end();) {
    const Ref generator = Own(*found);  // Closing takes it off the list.
    const Object& object = *AsObject(generator);
    // CPython prints what goes wrong in a finalizer.
    if (object.frame->state == State::kFresh || !Close(t, generator)) {
      return t.Break(Reason::kFinalizer, "An unfinished generator", object.birth);
    }
  }
  return kDone;
}

}  // namespace dynamo::tracer
