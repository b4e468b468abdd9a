// `random.Random`. One that the trace makes from a seed just runs. For an existing one, the guards make the draws on a
// copy, each is a varying number, and replay gives the original the copy's state.
#include "tracer/builtins/registry.h"
#include "tracer/model/break_flag.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/fields.h"
#include "tracer/model/numbers.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

PyObject* RandomType() {
  static PyObject* const type = bridge::Import("_random", "Random").release();
  return type;
}

// Gives the first generator the state of the second, and returns it.
PyObject* AssignState(PyObject* /*self*/, PyObject* pair) {
  const Ref state = bridge::CallMethod(RandomType(), "getstate", {ItemsOf(pair)[1]});
  return bridge::CallMethod(RandomType(), "setstate", {ItemsOf(pair)[0], state.get()}) ? Py_NewRef(ItemsOf(pair)[0])
                                                                                       : nullptr;
}

PyObject* CopyGenerator(PyObject* /*self*/, PyObject* original) {
  const Ref copy = bridge::Call(RandomType(), {Py_False});
  const Ref pair = bridge::NewTuple({copy.get(), original});
  return pair ? AssignState(nullptr, pair.get()) : nullptr;
}

// Takes a number that tells this draw from the others, a function, a generator, and the function's arguments.
PyObject* DrawFrom(PyObject* /*self*/, PyObject* arguments) {
  const std::span rest = ItemsOf(arguments).subspan(2);
  return PyObject_Vectorcall(ItemsOf(arguments)[1], rest.data(), rest.size(), nullptr);
}

// An int from 0 to below a limit, by the rejection sampling that `random` uses.
PyObject* DrawBelow(PyObject* /*self*/, PyObject* pair) {
  const Ref bits = bridge::CallMethod(ItemsOf(pair)[1], "bit_length");
  if (PyObject_RichCompareBool(ItemsOf(pair)[1], Py_False, Py_GT) == 0) return Raise(PyExc_ValueError, "empty range");
  while (Ref drawn = bridge::CallMethod(RandomType(), "getrandbits", {ItemsOf(pair)[0], bits.get()})) {
    if (PyObject_RichCompareBool(drawn.get(), ItemsOf(pair)[1], Py_LT) > 0) return drawn.release();
  }
  return nullptr;
}

Ref Draw(Tracer& t, PyObject* function, Args& args) {
  const Ref self = args.Are(1, 2) ? CD_TRY(Force(t, args.PopFront())) : None();
  Object* generator = AsObject(self, Object::Kind::kInstance);
  if (generator == nullptr || !IsA(t, self, bridge::AsType(RandomType()))) return BadCall(t);
  // A state from outside goes to the guards as it is, or each of its numbers would be guarded.
  const bool is_state =
      args.Are(1) && AsObject(args[0], Object::Kind::kLazy) != nullptr && TypeOf(t, args[0]) == &PyTuple_Type;
  if (!is_state || !generator->existed()) CD_TRY(ConvertArguments(t, args, Concrete));
  if (!generator->existed()) {
    args.Prepend(AsObject(generator->parts[0])->real);
    return CallNatively(t, function, args);
  }
  // A branch on a draw needs a graph for each outcome, so CPython draws unless that is forbidden.
  if (!AvoidsBreaks(t)) return t.Break(Reason::kUnknownFunction, "random.Random");
  if (generator->parts.empty()) {
    generator->parts = {CD_TRY(Computed(t, CFunction<"copy_random", CopyGenerator, METH_O>(), {self}, "copy({})"))};
    generator->compared = true;
    t.mutated.push_back(t.guards.NameOf(generator->source));
    t.deferred_calls.push_back({Own(CFunction<"assign_random_state", AssignState>()), {self, generator->parts[0]}});
  }
  args.positional.insert(args.positional.begin(),
                         {CD_TRY(bridge::NewInt(t.instructions)), Own(function), generator->parts[0]});
  Ref drawn = Computed(t, CFunction<"draw_from_random", DrawFrom>(), args, "<random draw>");
  return drawn ? drawn : t.Break(Reason::kRaises, "ValueError");
}

Ref Below(Tracer& t, PyObject* /*callee*/, Args& args) { return Draw(t, CFunction<"draw_below", DrawBelow>(), args); }

Ref Seed(Tracer& t, PyObject* callee, Args& args) {
  const bool reproducible = args.Are(2) && TypeOf(t, args[1]) == &PyLong_Type;
  return reproducible ? Draw(t, callee, args) : Unmodelled(t, callee);
}

// Takes a generator and a class, and makes an instance with that state.
PyObject* MakeGenerator(PyObject* /*self*/, PyObject* pair) {
  const Ref made = bridge::CallMethod(RandomType(), "__new__", {ItemsOf(pair)[1]});
  const Ref arguments = bridge::NewTuple({made.get(), ItemsOf(pair)[0]});
  return arguments ? AssignState(nullptr, arguments.get()) : nullptr;
}

Ref NewGenerator(Tracer& t, PyObject* callee, Args& args) {
  PyTypeObject* type = args.size() > 0 ? CD_TRY(AsClass(t, args[0])) : nullptr;
  if (type == nullptr || bridge::AsObject(type) == RandomType()) return Unmodelled(t, callee);
  Ref generator = t.heap.New(Object::Kind::kInstance, type);
  const Ref state = CD_TRY(bridge::Call(RandomType(), {Py_False}));
  AsObject(generator)->maker = Own(CFunction<"make_random", MakeGenerator>());
  AsObject(generator)->parts = {Known(t, state.get()), Own(args[0])};
  return generator;
}

}  // namespace

void AddRandomModels(Registry& registry) {
  registry.Add("_random", "Random.__new__", NewGenerator);
  registry.Add("_random", "Random.random Random.getrandbits Random.getstate Random.setstate", Draw);
  registry.Add("_random", "Random.seed", Seed);
  registry.Add("random", "Random._randbelow_with_getrandbits", Below);
}

}  // namespace dynamo::tracer
