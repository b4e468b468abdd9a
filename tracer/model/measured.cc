#include "tracer/model/measured.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "tracer/model/break_flag.h"
#include "tracer/model/operators.h"
#include "tracer/model/sizes.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/model/varying_operands.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using bridge::TorchAttr;
using graph::DType;

// How a builtin function of floats is recorded.
struct FloatOperation {
  enum class Kind : uint8_t { kPlain, kDivides, kMayOverflow, kCompares, kSelects };

  const char* method;  // Of Tensor. For kSelects, the comparison by which the second operand wins.
  size_t arity;
  Kind kind = Kind::kPlain;
  bool converts_ints = false;  // It gives a float even if no operand is one.
};

const FloatOperation* FindOperation(PyObject* function) {
  using enum FloatOperation::Kind;
  static const auto& operations = *new auto([] {
    absl::flat_hash_map<PyObject*, FloatOperation> table;
    const auto add = [&](const char* module, const char* name, FloatOperation operation) {
      table.emplace(bridge::Import(module, name).release(), operation);
    };
    for (const char* name : {"add", "sub", "mul"}) add("operator", name, {name, 2});
    for (const char* name : {"lt", "le", "eq", "ne", "gt", "ge"}) add("operator", name, {name, 2, kCompares});
    for (const char* name : {"sqrt", "exp", "log"}) add("math", name, {name, 1, kMayOverflow, true});
    add("operator", "truediv", {"div", 2, kDivides, true});
    add("operator", "pow", {"pow", 2, kMayOverflow});
    add("builtins", "pow", {"pow", 2, kMayOverflow});
    add("builtins", "float", {"clone", 1, kPlain, true});
    add("builtins", "float.__neg__", {"neg", 1});
    add("builtins", "abs", {"abs", 1});
    add("builtins", "min", {"gt", 2, kSelects});
    add("builtins", "max", {"lt", 2, kSelects});
    return table;
  }());
  const auto found = operations.find(function);
  return found != operations.end() ? &found->second : nullptr;
}

PyObject* Unknowable(PyObject* /*self*/, PyObject* /*unused*/) {
  return Raise(PyExc_ValueError, "only the graph knows this number");
}

Ref MeasuredFloat(Tracer& t, const Ref& doubles) {
  Ref number = NewMeasured(t, CD_TRY(Ref::Steal(PyFloat_FromDouble(1))));
  AsObject(number)->parts = {doubles};
  return number;
}

Done Assert(Tracer& t, const Ref& condition) {
  CD_TRY(CallTorch(t, TorchAttr("_assert_async"), {condition}));
  return kDone;
}

Done AssertFinite(Tracer& t, const Ref& tensor) {
  const Ref zero = CD_TRY(CallTensorMethod(t, "sub", {tensor, tensor}));
  return Assert(t, CD_TRY(CallTensorMethod(t, "eq", {zero, CD_TRY(bridge::NewInt(0))})));
}

Ref ItemOf(Tracer& t, const Ref& tensor) { return CD_TRY(MeasuredItem(t, *AsObject(tensor))); }

Ref OnFloats(Tracer& t, const FloatOperation& operation, const Args& numbers) {
  using enum FloatOperation::Kind;
  Args operands;
  for (const Ref& number : numbers.positional)
    operands.positional.push_back(CD_TRY(NumberAsTensor(t, number, TorchAttr("float64"))));
  if (operation.kind == kDivides) CD_TRY(Assert(t, operands.positional[1]));
  const Ref result = CD_TRY(CallTensorMethod(t, operation.method, operands));
  if (operation.kind == kMayOverflow) CD_TRY(AssertFinite(t, result));
  if (operation.kind == kCompares) return ItemOf(t, result);
  if (operation.kind != kSelects) return MeasuredFloat(t, result);
  return MeasuredFloat(t, CD_TRY(CallTorch(t, TorchAttr("where"), {result, operands[1], operands[0]})));
}

}  // namespace

Ref NewMeasured(Tracer& t, const Ref& example) {
  Ref number = t.heap.New(Object::Kind::kLazy, Py_TYPE(example.get()));
  Object& lazy = *AsObject(number);
  // Should a guard ever rely on it, that guard fails.
  lazy.source = t.guards.Call(CFunction<"unknowable", Unknowable>(), {}, "<a number from a tensor>");
  lazy.real = example;
  lazy.varying = lazy.measured = true;
  return number;
}

Failure BreakAtMeasured(Tracer& t) { return t.Break(Reason::kBranchOnTensor); }

Maybe<Ref> MeasuredItem(Tracer& t, Object& tensor) {
  const graph::aten::Tensor metadata = t.recorder.TensorOf(CD_TRY(StandIn(t, tensor)));
  if (!graph::IsComputable(metadata.dtype) || metadata.layout.elements() != 1) return Ref();
  if (metadata.dtype != DType::kBool && !graph::IsInteger(metadata.dtype)) {
    Ref single = CD_TRY(CallTensorMethod(t, "detach", {tensor.self()}));
    if (metadata.layout.rank() > 0) single = CD_TRY(CallTensorMethod(t, "squeeze", {single}));
    return MeasuredFloat(t, CD_TRY(CallTensorMethod(t, metadata.dtype == DType::kF64 ? "clone" : "double", {single})));
  }
  if (t.settings.never_symbolic()) return Ref();
  const absl::StatusOr<graph::Size> symbol = t.recorder.MeasureItem(tensor.payload.get());
  if (!symbol.ok()) return Refuse(t, symbol.status());
  CD_TRY(AdoptMeasuredSymbols(t));
  const Ref number = CD_TRY(SizeValue(t, *symbol));
  return metadata.dtype == DType::kBool ? CD_TRY(Compare(t, Py_NE, number, CD_TRY(bridge::NewInt(0)))) : number;
}

Ref OnMeasured(Tracer& t, PyObject* function, const Args& args) {
  const auto count = [&](const PyTypeObject& type) {
    return static_cast<size_t>(
        std::ranges::count(args.positional, &type, [&](const Ref& value) { return TypeOf(t, value); }));
  };
  const size_t floats = count(PyFloat_Type);
  if (floats + count(PyLong_Type) < args.size()) return {};
  if (function == bridge::AsObject(&PyLong_Type) && floats == 1 && args.Are(1)) {
    const Ref doubles = CD_TRY(TensorOfMeasured(t, args[0]));
    CD_TRY(AssertFinite(t, doubles));
    return ItemOf(t, CD_TRY(CallTensorMethod(t, "long", {doubles})));
  }
  const FloatOperation* operation = FindOperation(function);
  if (operation != nullptr && (floats > 0 || operation->converts_ints)) {
    const bool keeps_type = operation->kind != FloatOperation::Kind::kSelects || floats == args.size();
    return args.Are(operation->arity) && keeps_type ? OnFloats(t, *operation, args) : Ref();
  }
  for (const Ref& number : args.positional) CD_TRY(AsSize(t, number));
  return OnSizes(t, function, args);
}

Ref TensorOfMeasured(Tracer& t, Value number) {
  Object& lazy = *AsObject(number);
  if (!lazy.parts.empty()) return lazy.parts[0];
  const graph::Size size = lazy.condition ? lazy.condition->size : lazy.size.value_or(0);
  Args args{CD_TRY(SizeValue(t, size))};
  args.keywords.push_back({Own(CD_NAME("dtype")), Own(TorchAttr("int64"))});
  Ref tensor = CD_TRY(CallTorch(t, TorchAttr("scalar_tensor"), std::move(args)));
  if (!lazy.condition) return tensor;
  constexpr const char* kComparisons[] = {"eq", "ne", "ge"};  // By graph::Condition::Relation.
  return CallTensorMethod(t, kComparisons[static_cast<size_t>(lazy.condition->relation)],
                          {tensor, CD_TRY(bridge::NewInt(0))});
}

Done AdoptMeasuredSymbols(Tracer& t) {
  const graph::SizeContext& context = t.recorder.sizes();
  while (t.symbols.size() < context.symbols().size()) {
    const Ref hint = CD_TRY(bridge::NewInt(context.hints()[t.symbols.size()]));
    t.measured_symbols.push_back(context.symbols()[t.symbols.size()]);
    t.symbols.push_back({.value = Lazy(t, hint.get(), t.guards.Constant(hint.get()))});
  }
  const auto is_pinned = [&](graph::Size symbol) { return context.IsPinned(symbol); };
  if (std::ranges::none_of(t.measured_symbols, is_pinned) || AvoidsBreaks(t)) return kDone;
  return t.Break(Reason::kTensorOperation, "it needs a constant where a size depends on data");
}

}  // namespace dynamo::tracer
