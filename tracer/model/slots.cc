#include "tracer/model/slots.h"

#include <array>

#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/iteration.h"
#include "tracer/model/operators.h"
#include "tracer/model/sizes.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using bytecode::BinaryOperator;

// The tracer to call back into, or null with an exception set.
Tracer* TracerOf(PyObject* self) {
  Tracer* tracer = AsObject(self)->tracer;
  if (tracer == nullptr) return Raise(PyExc_RuntimeError, "this stand-in has outlived its trace");
  if (tracer->stopped()) return Tracer::Unwind();
  return tracer;
}

template <typename Body>
PyObject* Returning(PyObject* self, Body body) {
  Tracer* tracer = TracerOf(self);
  return tracer == nullptr ? nullptr : Ref(body(*tracer)).release();
}

// For slots that return a number, or -1.
template <typename Body>
Py_ssize_t Counting(PyObject* self, Body body) {
  Tracer* tracer = TracerOf(self);
  if (tracer == nullptr) return -1;
  auto result = body(*tracer);
  if (!result.ok()) return -1;
  if constexpr (std::is_same_v<decltype(result), Done>) {
    return 0;
  } else {
    return result.take();
  }
}

template <Ref (*kModel)(Tracer&, Value)>
PyObject* UnarySlot(PyObject* self) {
  return Returning(self, [&](Tracer& t) { return kModel(t, self); });
}

template <UnaryOperator kOperator>
PyObject* OperatorSlot(PyObject* self) {
  return Returning(self, [&](Tracer& t) { return Unary(t, kOperator, self); });
}

template <BinaryOperator kOperator>
PyObject* BinarySlot(PyObject* a, PyObject* b) {
  return Returning(AsObject(a) != nullptr ? a : b, [&](Tracer& t) { return Binary(t, kOperator, a, b); });
}

PyObject* PowerSlot(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? BinarySlot<BinaryOperator::kPower>(a, b) : Py_NewRef(Py_NotImplemented);
}

Py_ssize_t LengthSlot(PyObject* self) {
  return Counting(self, [&](Tracer& t) -> Maybe<Py_ssize_t> {
    return PyLong_AsSsize_t(CD_TRY(Force(t, CD_TRY(Length(t, self)))).get());
  });
}

PyObject* ItemSlot(PyObject* self, PyObject* key) {
  return Returning(self, [&](Tracer& t) { return GetItem(t, self, key); });
}

PyObject* CallSlot(PyObject* self, PyObject* positional, PyObject* keywords) {
  return Returning(self, [&](Tracer& t) -> Ref {
    Args args;
    for (PyObject* item : ItemsOf(positional)) args.positional.push_back(Own(item));
    if (keywords != nullptr) CD_TRY(AddKeywords(t, keywords, args));
    return Call(t, self, std::move(args));
  });
}

PyObject* CompareSlot(PyObject* self, PyObject* other, int op) {
  return Returning(self, [&](Tracer& t) -> Ref {
    // Containers take identical items for equal without asking, but C cannot see that two traced values are one.
    const bool is_size = IsSymbolic(self) || IsSymbolic(other);  // Asking which object it is would pin it.
    return op == Py_EQ && !is_size && CD_TRY(Is(t, self, other)) ? Bool(true) : Compare(t, op, self, other);
  });
}

PyObject* FormatMethod(PyObject* self, PyObject* specification) {
  return Returning(self, [&](Tracer& t) { return Format(t, self, specification); });
}

Ref NextItem(Tracer& t, Value iterator) { return CD_TRY(Next(t, iterator)); }

PyNumberMethods* NumberSlots() {
  static PyNumberMethods slots = {
      .nb_add = BinarySlot<BinaryOperator::kAdd>,
      .nb_subtract = BinarySlot<BinaryOperator::kSubtract>,
      .nb_multiply = BinarySlot<BinaryOperator::kMultiply>,
      .nb_remainder = BinarySlot<BinaryOperator::kRemainder>,
      .nb_power = PowerSlot,
      .nb_negative = OperatorSlot<UnaryOperator::kNegative>,
      .nb_positive = OperatorSlot<UnaryOperator::kPositive>,
      .nb_absolute = OperatorSlot<UnaryOperator::kAbsolute>,
      .nb_bool =
          [](PyObject* self) { return static_cast<int>(Counting(self, [&](Tracer& t) { return Truth(t, self); })); },
      .nb_invert = OperatorSlot<UnaryOperator::kInvert>,
      .nb_lshift = BinarySlot<BinaryOperator::kLeftShift>,
      .nb_rshift = BinarySlot<BinaryOperator::kRightShift>,
      .nb_and = BinarySlot<BinaryOperator::kAnd>,
      .nb_xor = BinarySlot<BinaryOperator::kXor>,
      .nb_or = BinarySlot<BinaryOperator::kOr>,
      .nb_int = UnarySlot<ToInt>,
      .nb_float = UnarySlot<ToFloat>,
      .nb_floor_divide = BinarySlot<BinaryOperator::kFloorDivide>,
      .nb_true_divide = BinarySlot<BinaryOperator::kTrueDivide>,
      .nb_index = UnarySlot<Index>,
      .nb_matrix_multiply = BinarySlot<BinaryOperator::kMatrixMultiply>,
  };
  return &slots;
}

PySequenceMethods* SequenceSlots() {
  static PySequenceMethods slots = {
      .sq_length = LengthSlot,
      .sq_item = [](PyObject* self, Py_ssize_t index) -> PyObject* {
        const Ref key = bridge::NewInt(index);
        return key ? ItemSlot(self, key.get()) : nullptr;
      },
      .sq_contains =
          [](PyObject* self, PyObject* item) {
            return static_cast<int>(Counting(self, [&](Tracer& t) { return Contains(t, self, item); }));
          },
  };
  return &slots;
}

PyMappingMethods* MappingSlots() {
  static PyMappingMethods slots = {
      .mp_length = LengthSlot,
      .mp_subscript = ItemSlot,
      .mp_ass_subscript =
          [](PyObject* self, PyObject* key, PyObject* value) {
            return static_cast<int>(Counting(self, [&](Tracer& t) { return SetItem(t, self, key, value); }));
          },
  };
  return &slots;
}

}  // namespace

bool InitializeObjectType() {
  static std::array<PyMethodDef, 2> methods = {{{"__format__", FormatMethod, METH_O, nullptr}, {}}};
  PyTypeObject& type = ObjectType();
  Py_SET_REFCNT(&type, 1);
  type.tp_name = "cdynamo.TracedObject";
  type.tp_basicsize = sizeof(Object);
  type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION;
  type.tp_dealloc = DestroyObject;
  type.tp_as_number = NumberSlots();
  type.tp_as_sequence = SequenceSlots();
  type.tp_as_mapping = MappingSlots();
  type.tp_methods = methods.data();
  type.tp_repr = UnarySlot<ToRepr>;
  type.tp_str = UnarySlot<ToStr>;
  type.tp_iter = UnarySlot<Iterate>;
  type.tp_iternext = UnarySlot<NextItem>;
  type.tp_call = CallSlot;
  type.tp_richcompare = CompareSlot;
  type.tp_hash = [](PyObject* self) { return Counting(self, [&](Tracer& t) { return Hash(t, self); }); };
  type.tp_getattro = [](PyObject* self, PyObject* name) {
    return Returning(self, [&](Tracer& t) { return GetAttr(t, self, name); });
  };
  type.tp_setattro = [](PyObject* self, PyObject* name, PyObject* value) {
    return static_cast<int>(Counting(self, [&](Tracer& t) { return SetAttr(t, self, name, value); }));
  };
  return PyType_Ready(&type) == 0;
}

}  // namespace dynamo::tracer
