// C objects that wrap callables: methods, properties, partials, getters and caches.
#include <algorithm>

#include "absl/strings/match.h"
#include "bridge/python/frame_hook.h"
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/instances.h"
#include "tracer/model/iteration.h"
#include "tracer/model/library_types.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

// The forced self of a method, which is taken off the arguments.
Ref TakeSelf(Tracer& t, PyObject* callee, Args& args) {
  return args.size() > 0 && IsA(t, args[0], PyDescr_TYPE(callee)) ? Force(t, args.PopFront()) : BadCall(t);
}

Ref CallSelf(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = CD_TRY(TakeSelf(t, callee, args));
  return Call(t, self, std::move(args));
}

Ref NewMethodModel(Tracer& t, PyObject* /*callee*/, Args& args) {
  if (!args.Are(2) || IsNone(t, args[1])) return BadCall(t);
  Ref method = t.heap.New(Object::Kind::kBound, &PyMethod_Type);
  AsObject(method)->parts = args.positional;
  return method;
}

template <bool kEqual>
Ref CompareMethods(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = CD_TRY(TakeSelf(t, callee, args));
  if (!args.Are(1)) return BadCall(t);
  const Ref other = CD_TRY(Force(t, args[0]));
  const Object* left = AsObject(self, Object::Kind::kBound);
  const Object* right = AsObject(other, Object::Kind::kBound);
  if (left == nullptr || right == nullptr) return Bool((self.get() == other.get()) == kEqual);
  return Bool((CD_TRY(Is(t, left->parts[0], right->parts[0])) && CD_TRY(Is(t, left->parts[1], right->parts[1]))) ==
              kEqual);
}

Ref HashMethod(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = CD_TRY(TakeSelf(t, callee, args));
  const Object* method = AsObject(self, Object::Kind::kBound);
  const Ref identity = Constant(t, CD_FIELD(&PyBaseObject_Type, "__hash__"));
  if (method == nullptr) return Call(t, identity, {self});
  const Py_hash_t of_self = CD_TRY(Hash(t, CD_TRY(Call(t, identity, {method->parts[1]}))));
  return bridge::NewInt(of_self ^ CD_TRY(Hash(t, method->parts[0])));
}

Ref NewMethodWrapper(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1)) return BadCall(t);
  Ref wrapper = NewMade(t, bridge::AsType(callee), args.positional);
  for (PyObject* name : {CD_NAME("__func__"), CD_NAME("__wrapped__")}) {
    InitField(*AsObject(wrapper), bridge::LookupInType(bridge::AsType(callee), name), Own(args[0]));
  }
  const Ref dict = CD_TRY(InstanceDict(t, wrapper));
  for (PyObject* name : {CD_NAME("__module__"), CD_NAME("__name__"), CD_NAME("__qualname__"), CD_NAME("__doc__"),
                         CD_NAME("__annotations__")}) {
    const Ref value = TypeOf(t, args[0]) == &PyFunction_Type ? CD_TRY(GetAttr(t, args[0], name)) : Ref();
    if (value) CD_TRY(DictStore(t, dict, name, value));
  }
  return wrapper;
}

Ref CallStaticMethod(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = CD_TRY(TakeSelf(t, callee, args));
  return Call(t, CD_TRY(ReadField(t, self, CD_FIELD(&PyStaticMethod_Type, "__func__"))), std::move(args));
}

std::array<PyObject*, 3> PropertyFields() {
  return {CD_FIELD(&PyProperty_Type, "fget"), CD_FIELD(&PyProperty_Type, "fset"), CD_FIELD(&PyProperty_Type, "fdel")};
}

Ref NewProperty(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(0, 3)) return Unmodelled(t, callee);
  args.positional.resize(3, None());
  Ref property = NewMade(t, &PyProperty_Type, args.positional);
  for (size_t i = 0; i < 3; ++i) InitField(*AsObject(property), PropertyFields()[i], Own(args[i]));
  return property;
}

template <size_t kReplaced>
Ref CopyProperty(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = CD_TRY(TakeSelf(t, callee, args));
  if (!args.Are(1) || TypeOf(t, self) != &PyProperty_Type) return Unmodelled(t, callee);
  Args functions;
  for (PyObject* field : PropertyFields()) functions.positional.push_back(CD_TRY(ReadField(t, self, field)));
  functions.positional[kReplaced] = Own(args[0]);
  return NewProperty(t, callee, functions);
}

// The function, the arguments and the keywords of a partial.
std::array<PyObject*, 3> PartialFields() {
  return {CD_FIELD(Types().partial, "func"), CD_FIELD(Types().partial, "args"), CD_FIELD(Types().partial, "keywords")};
}

// Puts a partial's own arguments before `args`, and returns its function.
Ref ApplyPartial(Tracer& t, Value partial, Args& args) {
  Args merged;
  merged.positional = CD_TRY(Collect(t, CD_TRY(ReadField(t, partial, PartialFields()[1]))));
  merged.positional.insert(merged.positional.end(), args.positional.begin(), args.positional.end());
  CD_TRY(AddKeywords(t, CD_TRY(ReadField(t, partial, PartialFields()[2])), merged));
  CD_TRY(AddKeywords(t, CD_TRY(KeywordDict(args)), merged));
  args = std::move(merged);
  return CD_TRY(ReadField(t, partial, PartialFields()[0]));
}

// Takes the three fields, and keeps the very dict of keywords.
PyObject* MakePartial(PyObject* /*self*/, PyObject* parts) {
  Ref partial = bridge::Call(bridge::AsObject(Types().partial), {ItemsOf(parts)[0]});
  const Ref state = bridge::NewTuple({ItemsOf(parts)[0], ItemsOf(parts)[1], ItemsOf(parts)[2], Py_None});
  return bridge::CallMethod(partial.get(), "__setstate__", {state.get()}) ? partial.release() : nullptr;
}

Ref NewPartial(Tracer& t, PyObject* callee, Args& args) {
  if (args.size() == 0 || !CD_TRY(Lookup(t, TypeOf(t, args[0]), CD_NAME("__call__")))) return BadCall(t);
  Ref function = args.PopFront();
  if (TypeOf(t, function) == Types().partial) function = CD_TRY(ApplyPartial(t, CD_TRY(Force(t, function)), args));
  Ref partial = NewMade(t, bridge::AsType(callee),
                        {function, CD_TRY(bridge::NewTuple(args.positional)), CD_TRY(KeywordDict(args))});
  Object& object = *AsObject(partial);
  object.maker = Own(CFunction<"make_partial", MakePartial>());
  for (size_t i = 0; i < 3; ++i) InitField(object, PartialFields()[i], object.parts[i]);
  return partial;
}

Ref CallPartial(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = CD_TRY(TakeSelf(t, callee, args));
  const Ref function = CD_TRY(ApplyPartial(t, self, args));
  return Call(t, function, std::move(args));
}

// An existing `itemgetter` or the like is made again in the trace, from the arguments that it would be pickled with.
Ref CallGetter(Tracer& t, PyObject* callee, Args& args) {
  Ref self = CD_TRY(TakeSelf(t, callee, args));
  if (AsObject(self) != nullptr) {
    PyObject* reduce = bridge::LookupInType(PyDescr_TYPE(callee), CD_NAME("__reduce__"));
    const std::vector<Ref> recipe = CD_TRY(Collect(t, CD_TRY(Computed(t, reduce, {self}, "{}.__reduce__()"))));
    Args arguments;
    arguments.positional = CD_TRY(Collect(t, recipe[1]));
    self = CD_TRY(Call(t, recipe[0], std::move(arguments)));
  }
  return Call(t, self, std::move(args));
}

// On a miss the cached function really runs, against objects that do not show the trace's writes. If there are any,
// or if the result would evict another that the trace has used, CPython makes this one call instead, and the next trace
// finds the cache warm.
class MissHandler final : public bridge::FrameHandler {
 public:
  MissHandler(Tracer& t, bool evicts) : t_(t), evicts_(evicts) {}

  PyObject* Evaluate(bridge::PendingFrame frame) override {
    const bridge::FrameHookScope unhooked(nullptr);
    const std::string name = bridge::Str(frame.code()->co_name);
    const bool is_miss = name != "__hash__" && name != "__eq__";  // The cache calls those on its keys.
    if (!is_miss || IsSelfContained(frame) || !(evicts_ || HasWrites())) return frame.Run();
    frame.Discard();
    return t_.Break(Reason::kColdCache, name);
  }

 private:
  // Whether the function cannot reach the user's objects: it is part of `typing` or `inspect`, or it is an installed
  // library's and is given only plain values, as a test of what is installed is.
  static bool IsSelfContained(const bridge::PendingFrame& frame) {
    const std::string module = bridge::Str(PyFunction_GET_MODULE(frame.function()));
    if (module == "typing" || module == "inspect") return true;
    return absl::StrContains(bridge::Str(frame.code()->co_filename), "-packages/") &&
           PyFunction_GET_CLOSURE(frame.function()) == nullptr && std::ranges::all_of(frame.arguments(), IsPlainKey);
  }

  bool HasWrites() const {
    return !t_.deferred_calls.empty() || std::ranges::any_of(t_.heap.remembered(), [](const Ref& value) {
      Object& object = *AsObject(value);
      Maybe<bool> changed = IsChanged(object);
      return object.existed() && (!object.fields.empty() || !changed.ok() || changed.take());
    });
  }

  Tracer& t_;
  bool evicts_;
};

// A cache promises that its function's result depends only on the arguments. With plain ones the real cache is asked,
// now and in the guards, so the same object comes back as in eager.
Ref CallCached(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = CD_TRY(TakeSelf(t, callee, args));
  if (RealConstant(self) == nullptr) return Unmodelled(t, callee);
  const Ref info = CD_TRY(bridge::CallMethod(RealConstant(self), "cache_info"));
  const Ref capacity = CD_TRY(bridge::GetAttr(info.get(), "maxsize"));
  if (capacity.get() != Py_None && PyObject_IsTrue(capacity.get()) == 0) {
    return Call(t, CD_TRY(GetAttr(t, self, CD_NAME("__wrapped__"))), std::move(args));
  }
  MissHandler handler(t, guards::SameConstant(CD_TRY(bridge::GetAttr(info.get(), "currsize")).get(), capacity.get()));
  const bridge::FrameHookScope scope(&handler);
  return Polled(t, RealConstant(self), args);
}

}  // namespace

void AddCallableModels(Registry& registry) {
  registry.Add("types", "FunctionType.__call__ MethodType.__call__ BuiltinFunctionType.__call__", CallSelf);
  registry.Add("types", "MethodType", NewMethodModel);
  registry.Add("types", "MethodType.__eq__ BuiltinFunctionType.__eq__", CompareMethods<true>);
  registry.Add("types", "MethodType.__ne__ BuiltinFunctionType.__ne__", CompareMethods<false>);
  registry.Add("types", "MethodType.__hash__", HashMethod);
  registry.Add("builtins", "staticmethod classmethod", NewMethodWrapper);
  registry.Add("builtins", "staticmethod.__call__", CallStaticMethod);
  registry.Add("builtins", "property", NewProperty);
  registry.Add("builtins", "property.getter", CopyProperty<0>);
  registry.Add("builtins", "property.setter", CopyProperty<1>);
  registry.Add("builtins", "property.deleter", CopyProperty<2>);
  registry.Add("functools", "partial", NewPartial);
  registry.Add("functools", "partial.__call__", CallPartial);
  registry.Add("functools", "_lru_cache_wrapper.__call__", CallCached);
  registry.Add("operator", "itemgetter attrgetter methodcaller", Inspecting);
  registry.Add("operator", "itemgetter.__call__ attrgetter.__call__ methodcaller.__call__", CallGetter);
}

}  // namespace dynamo::tracer
