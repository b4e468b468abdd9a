#include "tracer/model/numbers.h"

#include <algorithm>

#include "bridge/torch/python_api.h"
#include "tracer/model/measured.h"
#include "tracer/model/sizes.h"
#include "tracer/model/values.h"
#include "tracer/number_history.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

// Whether the settings let this number become an input.
bool MayVary(Tracer& t, const Object& number) {
  if (number.type() == &PyFloat_Type) return !t.settings.specialize_float;
  return !t.settings.specialize_int &&
         (t.settings.allow_unspec_int_on_nn_module || !IsReachedThroughModule(t, number.source));
}

// Whether this is an int among the frame's values, or in a container there, under `dynamic=True`.
bool VariesAtOnce(Tracer& t, const Object& number) {
  if (!t.settings.symbolic_at_once() || number.type() != &PyLong_Type) return false;
  const guards::Source* source = &t.guards.source(number.source);
  while (source->kind == guards::Source::Kind::kElement || source->kind == guards::Source::Kind::kItem) {
    source = &t.guards.source(source->parent);
  }
  return source->kind == guards::Source::Kind::kLocal;
}

// An optimizer keeps its learning rate under this key, and a schedule may change it long after the first steps.
bool IsLearningRate(Tracer& t, const Object& number) {
  const guards::Source& source = t.guards.source(number.source);
  return number.type() == &PyFloat_Type && source.kind == guards::Source::Kind::kItem &&
         source.object.get() == CD_NAME("lr");
}

}  // namespace

bool IsReachedThroughModule(Tracer& t, guards::SourceId source) {
  PyTypeObject* module = bridge::AsType(bridge::TorchAttr("nn.Module"));
  while ((source = t.guards.source(source).parent) != guards::SourceId::kNone) {
    const Ref& owner = t.heap.LazyOf(source);
    if (owner && PyType_IsSubtype(AsObject(owner)->type(), module) != 0) return true;
  }
  return false;
}

bool IsVarying(Tracer& t, Value value) {
  Object* lazy = AsObject(value, Object::Kind::kLazy);
  if (lazy == nullptr || lazy->resolved || (lazy->type() != &PyLong_Type && lazy->type() != &PyFloat_Type))
    return false;
  if (lazy->size) return !t.recorder.sizes().Simplify(*lazy->size).is_constant();
  if (!lazy->varying && IsLearningRate(t, *lazy)) lazy->varying = MayVary(t, *lazy);
  if (!lazy->varying && (!t.history.empty() || t.settings.symbolic_at_once()) && MayVary(t, *lazy)) {
    lazy->varying = VariesAtOnce(t, *lazy) || t.history.IsVarying(t.guards.NameOf(lazy->source), lazy->real.get());
  }
  return lazy->varying;
}

bool AreVaryingNumbers(Tracer& t, const Args& args) {
  const auto is_varying = [&t](const Ref& value) { return IsVarying(t, value); };
  const auto is_number = [&t](const Ref& value) {
    const PyTypeObject* type = TypeOf(t, value);
    return (type == &PyLong_Type || type == &PyFloat_Type || type == &PyBool_Type) &&
           AsObject(value, Object::Kind::kAddress) == nullptr;
  };
  return args.keywords.empty() && std::ranges::any_of(args.positional, is_varying) &&
         std::ranges::all_of(args.positional, is_number);
}

Ref Computed(Tracer& t, PyObject* function, const Args& args, std::string_view pattern) {
  if (Ref symbolic = OnSizes(t, function, args)) return symbolic;
  if (std::ranges::any_of(args.positional, IsMeasured)) return OnMeasured(t, function, args);
  std::vector<PyObject*> reals;
  std::vector<guards::SourceId> sources;
  for (const Ref& value : args.positional) {
    const Object* object = AsObject(value);
    TypeOf(t, value);
    reals.push_back(object != nullptr ? object->real.get() : value.get());
    sources.push_back(object != nullptr ? object->source : t.guards.Constant(value.get()));
  }
  const Ref real = Ref::Steal(PyObject_Vectorcall(function, reals.data(), reals.size(), nullptr));
  if (!real) {
    bridge::DropException();
    return {};
  }
  Ref result = Lazy(t, real.get(), t.guards.Call(function, std::move(sources), pattern));
  AsObject(result)->varying = true;
  TypeOf(t, result);  // Even if the result is never used, a call on which it raises must not pass.
  return result;
}

Ref NumberOfAddress(Tracer& t, const Object& address) {
  const Object* target = AsObject(address.parts[0]);
  if (target == nullptr || !target->existed())
    return t.Break(Reason::kIdentity, "it computes with the `id()` of a new one");
  return Computed(t, address.maker.get(), {address.parts[0]}, "id({})");
}

Ref KeyFor(Tracer& t, Value container, Value key) {
  Ref forced = CD_TRY(ForceDeep(t, key));
  const Object* address = AsObject(forced, Object::Kind::kAddress);
  const bool meets_ints = address != nullptr && AsObject(container) != nullptr && AsObject(container)->existed();
  return meets_ints ? Force(t, CD_TRY(NumberOfAddress(t, *address))) : forced;
}

}  // namespace dynamo::tracer
