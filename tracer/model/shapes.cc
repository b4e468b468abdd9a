#include "tracer/model/shapes.h"

#include <algorithm>
#include <vector>

#include "tracer/builtins/registry.h"
#include "tracer/model/calls.h"
#include "tracer/model/containers.h"
#include "tracer/model/iteration.h"
#include "tracer/model/library_types.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using bytecode::BinaryOperator;

// A plain tuple of the items of a tuple, a list or a shape, if they are all ints. Otherwise null.
Maybe<Ref> IntsOf(Tracer& t, Value sequence) {
  const PyTypeObject* type = TypeOf(t, sequence);
  if (type != &PyTuple_Type && type != &PyList_Type && type != Types().size) return Ref();
  Ref items = CD_TRY(bridge::NewTuple(ItemsOf(CD_TRY(Unwrap(t, sequence)))));
  const auto is_int = [&t](PyObject* item) {
    return TypeOf(t, item) == &PyLong_Type && AsObject(item, Object::Kind::kAddress) == nullptr;
  };
  return std::ranges::all_of(ItemsOf(items), is_int) ? items : Ref();
}

Maybe<bool> AreEqual(Tracer& t, Value a, Value b) { return Truth(t, CD_TRY(Compare(t, Py_EQ, a, b))); }

}  // namespace

Ref NewShape(Tracer& t, std::span<PyObject* const> items) {
  const Ref tuple = CD_TRY(bridge::NewTuple(items));
  if (std::ranges::none_of(items, [&t](PyObject* item) { return IsVarying(t, item); })) {
    return bridge::Call(bridge::AsObject(Types().size), {CD_TRY(ForceDeep(t, tuple)).get()});
  }
  Ref shape = t.heap.New(Object::Kind::kInstance, Types().size);
  Object& object = *AsObject(shape);
  object.payload = tuple;
  object.maker = object.class_object;
  object.parts = {tuple};
  return shape;
}

Ref ResolveShape(Tracer& t, Object& lazy) {
  t.guards.ExpectType(lazy.source, Types().size);
  const Ref items = CD_TRY(LazyElements(t, lazy.real.get(), lazy.source));
  Ref shape = CD_TRY(NewShape(t, ItemsOf(items)));
  Object* object = AsObject(shape);
  if (object == nullptr) return lazy.real;
  object->source = lazy.source;
  object->real = lazy.real;
  return shape;
}

Ref ShapeModel(Tracer& t, PyObject* callee, Args& args) {
  const bool is_stream = args.Are(1) && (TypeOf(t, args[0]) == &PyGen_Type || TypeOf(t, args[0]) == &PyMap_Type);
  if (is_stream) args.positional[0] = CD_TRY(bridge::NewTuple(CD_TRY(Collect(t, args[0]))));
  const Ref items = args.Are(1) ? CD_TRY(IntsOf(t, args[0])) : Ref();
  return items ? NewShape(t, ItemsOf(items)) : Concretely(t, callee, args);
}

Maybe<Ref> CallShapeMethod(Tracer& t, std::string_view name, const Args& args) {
  const Ref items = args.keywords.empty() ? CD_TRY(IntsOf(t, args[0])) : Ref();
  if (!items) return items;
  if (name == "numel" && args.Are(1)) {
    Ref product = CD_TRY(bridge::NewInt(1));
    for (PyObject* item : ItemsOf(items)) product = CD_TRY(Binary(t, BinaryOperator::kMultiply, product, item));
    return product;
  }
  if (!args.Are(2)) return Ref();
  if (name == "__getitem__" && (TypeOf(t, args[1]) == &PyLong_Type || TypeOf(t, args[1]) == &PySlice_Type)) {
    Ref part = CD_TRY(GetItem(t, items, args[1]));
    return TypeOf(t, args[1]) == &PySlice_Type ? CD_TRY(NewShape(t, ItemsOf(part))) : part;
  }
  Ref joined;
  if ((name == "__mul__" || name == "__rmul__") && TypeOf(t, args[1]) == &PyLong_Type) {
    joined = CD_TRY(Binary(t, BinaryOperator::kMultiply, items, args[1]));
  } else if ((name == "__add__" || name == "__radd__") && TypeOf(t, args[1]) != &PyList_Type) {
    const Ref others = CD_TRY(IntsOf(t, args[1]));
    if (others)
      joined = CD_TRY(Ref::Steal(name == "__add__" ? PySequence_Concat(items.get(), others.get())
                                                   : PySequence_Concat(others.get(), items.get())));
  }
  return joined ? CD_TRY(NewShape(t, ItemsOf(joined))) : joined;
}

Ref ExtremeModel(Tracer& t, PyObject* callee, Args& args) {
  if (!args.keywords.empty() || args.size() == 0 || args.size() == 2) return Numerically(t, callee, args);
  const Ref ints =
      CD_TRY(IntsOf(t, args.size() == 1 ? Own(args[0]) : bridge::NewTuple(std::span<const Ref>(args.positional))));
  if (!ints || std::ranges::none_of(ItemsOf(ints), [&t](PyObject* item) { return IsVarying(t, item); })) {
    return Numerically(t, callee, args);
  }
  Ref extreme = Own(ItemsOf(ints).front());
  for (PyObject* item : ItemsOf(ints).subspan(1)) {
    Args pair = {extreme, item};
    extreme = CD_TRY(Numerically(t, callee, pair));
  }
  return extreme;
}

Ref BroadcastShapesModel(Tracer& t, PyObject* callee, Args& args) {
  const Ref one = CD_TRY(bridge::NewInt(1));
  std::vector<Ref> shapes;
  std::vector<PyObject*> common;
  for (const Ref& argument : args.positional) {
    const Ref& shape = shapes.emplace_back(CD_TRY(IntsOf(t, argument)));
    if (!shape || !args.keywords.empty()) return Concretely(t, callee, args);
    const std::span sizes = ItemsOf(shape);
    if (sizes.size() > common.size()) common.insert(common.begin(), sizes.size() - common.size(), one.get());
    for (auto known = common.end() - std::ssize(sizes); PyObject* size : sizes) {
      const bool is_valid = CD_TRY(Truth(t, CD_TRY(Compare(t, Py_GE, size, CD_TRY(bridge::NewInt(0))))));
      if (is_valid && CD_TRY(AreEqual(t, *known, one))) *known = size;
      if (!is_valid || !(CD_TRY(AreEqual(t, size, one)) || CD_TRY(AreEqual(t, size, *known))))
        return Concretely(t, callee, args);
      ++known;
    }
  }
  return NewShape(t, common);
}

}  // namespace dynamo::tracer
