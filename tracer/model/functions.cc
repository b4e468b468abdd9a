#include "tracer/model/functions.h"

#include <algorithm>

#include "tracer/builtins/registry.h"
#include "tracer/code.h"
#include "tracer/directives.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/iteration.h"
#include "tracer/model/values.h"
#include "tracer/opcodes/interpreter.h"

namespace dynamo::tracer {
namespace {

Ref ReadForced(Tracer& t, Object& function, PyObject* field) {
  return Force(t, CD_TRY(ReadField(t, function.self(), field)));
}

Ref CodeOf(Tracer& t, Object& function) { return ReadForced(t, function, CD_FIELD(&PyFunction_Type, "__code__")); }
Ref DefaultsOf(Tracer& t, Object& function) {
  return ReadForced(t, function, CD_FIELD(&PyFunction_Type, "__defaults__"));
}
Ref KeywordDefaultsOf(Tracer& t, Object& function) {
  return ReadForced(t, function, CD_FIELD(&PyFunction_Type, "__kwdefaults__"));
}

PyObject* ParameterName(const PyCodeObject& code, int index) {
  return PyTuple_GET_ITEM(code.co_localsplusnames, index);
}

// The slot of the parameter that can be passed as `name`, or -1.
int FindParameter(const PyCodeObject& code, PyObject* name) {
  for (int i = code.co_posonlyargcount; i < code.co_argcount + code.co_kwonlyargcount; ++i) {
    if (ParameterName(code, i) == name || PyUnicode_Compare(ParameterName(code, i), name) == 0) return i;
  }
  return -1;
}

// Returns false if a parameter has neither an argument nor a default.
Maybe<bool> FillDefaults(Tracer& t, Object& function, const PyCodeObject& code, std::vector<Ref>& slots) {
  for (int i = 0; i < code.co_argcount + code.co_kwonlyargcount; ++i) {
    if (slots[i]) continue;
    const bool positional = i < code.co_argcount;
    const Ref defaults =
        positional ? CD_TRY(Unwrap(t, CD_TRY(DefaultsOf(t, function)))) : CD_TRY(KeywordDefaultsOf(t, function));
    if (defaults.get() == Py_None) return false;
    if (!positional) {
      slots[i] = CD_TRY(DictFind(t, defaults, ParameterName(code, i)));
    } else if (const Py_ssize_t index = Py_SIZE(defaults.get()) - (code.co_argcount - i); index >= 0) {
      slots[i] = Own(ItemsOf(defaults)[index]);
    }
    if (!slots[i]) return false;
  }
  return true;
}

// Returns false if the arguments do not fit.
Maybe<bool> BindArguments(Tracer& t, Object& function, const PyCodeObject& code, const Args& args,
                          std::vector<Ref>& slots) {
  const size_t direct = std::min<size_t>(args.size(), code.co_argcount);
  std::copy_n(args.positional.begin(), direct, slots.begin());
  int next = code.co_argcount + code.co_kwonlyargcount;
  if ((code.co_flags & CO_VARARGS) != 0) {
    slots[next++] = CD_TRY(bridge::NewTuple(std::span(args.positional).subspan(direct)));
  } else if (args.size() > direct) {
    return false;
  }
  PyObject* extra =
      (code.co_flags & CO_VARKEYWORDS) != 0 ? (slots[next] = CD_TRY(Ref::Steal(PyDict_New()))).get() : nullptr;
  for (const auto& [name, value] : args.keywords) {
    const int slot = FindParameter(code, name.get());
    if (slot >= 0 ? static_cast<bool>(slots[slot]) : extra == nullptr) return false;
    if (slot >= 0) {
      slots[slot] = value;
    } else {
      CD_TRY(Check(PyDict_SetItem(extra, name.get(), value.get())));
    }
  }
  return FillDefaults(t, function, code, slots);
}

// Raises CPython's own TypeError, by making the call on a function with the same signature and an empty body.
Failure RaiseMismatch(Tracer& t, Object& function, PyObject* code, const Args& args) {
  static PyObject* const make_stub = [] {
    const Ref globals = Ref::Steal(PyDict_New());
    return PyRun_String(
        "lambda code, name, defaults, keywords: (stub := type(lambda: 0)(code.replace(co_code=(lambda: None).__code__"
        ".co_code, co_consts=(None,), co_exceptiontable=b'', co_freevars=(), co_cellvars=(), co_qualname=name), {}, "
        "None, defaults), setattr(stub, '__kwdefaults__', keywords))[0]",
        Py_eval_input, globals.get(), globals.get());
  }();
  const Ref name = CD_TRY(ReadForced(t, function, CD_FIELD(&PyFunction_Type, "__qualname__")));
  const Ref defaults = CD_TRY(Unwrap(t, CD_TRY(DefaultsOf(t, function))));
  const Ref keywords = CD_TRY(Unwrap(t, CD_TRY(KeywordDefaultsOf(t, function))));
  const Ref stub = bridge::Call(make_stub, {code, name.get(), defaults.get(), keywords.get()});
  return !stub || CallNatively(t, stub.get(), args) ? BadCall(t) : Failure{};
}

Ref NamespaceOf(Tracer& t, Frame& frame, PyObject* field) {
  Ref dict = CD_TRY(ReadField(t, frame.function, field));
  const Object* lazy = AsObject(dict, Object::Kind::kLazy);
  if (lazy == nullptr) return dict;
  if (!PyDict_CheckExact(lazy->real.get()))
    return t.Break(Reason::kUnsupportedConstruct, "globals that are not a dict");
  return Force(t, dict);
}

}  // namespace

Maybe<std::unique_ptr<Frame>> NewFrame(Tracer& t, Object& function, Args args) {
  const Args given = std::move(args);  // The frame holds the only references, as a real one would.
  PyObject* real_code = RealConstant(CD_TRY(CodeOf(t, function)));
  auto* code = reinterpret_cast<PyCodeObject*>(real_code);
  auto frame = std::make_unique<Frame>(Frame{.code = Decoded(code), .function = Own(function.self())});
  if (frame->code == nullptr) return t.Break(Reason::kUnsupportedConstruct, "malformed bytecode");
  if ((code->co_flags & CO_ASYNC_GENERATOR) != 0)
    return t.Break(Reason::kUnsupportedConstruct, "asynchronous generators");
  frame->slots.resize(frame->code->slots.size());
  frame->stack.reserve(code->co_stacksize);
  if (!CD_TRY(BindArguments(t, function, *code, given, frame->slots)))
    return RaiseMismatch(t, function, real_code, given);
  return frame;
}

Ref CallFunction(Tracer& t, Object& function, Args args) {
  PyObject* code = RealConstant(CD_TRY(CodeOf(t, function)));
  if (const Model model = FindModel(code)) return model(t, function.real.get(), args);
  if (function.real && TorchCompileOriginal(function.real.get()) != nullptr) {
    return Call(t, CD_TRY(GetAttr(t, function.self(), CD_NAME("_torchdynamo_inline"))), std::move(args));
  }
  std::unique_ptr<Frame> frame = CD_TRY(NewFrame(t, function, std::move(args)));

  Ref result = CD_TRY(Run(t, *frame));
  if (frame->state == Frame::State::kFinished) return result;

  const bool is_coroutine = (frame->code->object->co_flags & CO_COROUTINE) != 0;
  Ref generator = t.heap.New(Object::Kind::kGenerator, is_coroutine ? &PyCoro_Type : &PyGen_Type);

  frame->state = Frame::State::kFresh;
  AsObject(generator)->frame = std::move(frame);
  NoteSuspension(t, *AsObject(generator));
  return generator;
}

Ref NewFunction(Tracer& t, Frame& frame, Value code) {
  const Ref constant = CD_TRY(Force(t, code));
  const Ref globals = CD_TRY(Globals(t, frame));
  Ref function = t.heap.New(Object::Kind::kInstance, &PyFunction_Type);
  Object& object = *AsObject(function);
  object.payload = CD_TRY(Ref::Steal(PyFunction_New(RealConstant(constant), AsObject(globals)->real.get())));
  InitField(object, CD_FIELD(&PyFunction_Type, "__code__"), constant);
  InitField(object, CD_FIELD(&PyFunction_Type, "__globals__"), globals);
  InitField(object, CD_FIELD(&PyFunction_Type, "__builtins__"), CD_TRY(Builtins(t, frame)));
  return function;
}

Ref Globals(Tracer& t, Frame& frame) {
  if (!frame.globals) frame.globals = NamespaceOf(t, frame, CD_FIELD(&PyFunction_Type, "__globals__"));
  return frame.globals;
}

Ref Builtins(Tracer& t, Frame& frame) {
  if (!frame.builtins) frame.builtins = NamespaceOf(t, frame, CD_FIELD(&PyFunction_Type, "__builtins__"));
  return frame.builtins;
}

Done CopyClosure(Tracer& t, Frame& frame) {
  const auto count = std::ssize(frame.code->code.info.free_names);
  if (count == 0) return kDone;
  const Ref closure = CD_TRY(ReadForced(t, *AsObject(frame.function), CD_FIELD(&PyFunction_Type, "__closure__")));
  std::ranges::transform(ItemsOf(closure), frame.slots.end() - count, Own);
  return kDone;
}

}  // namespace dynamo::tracer
