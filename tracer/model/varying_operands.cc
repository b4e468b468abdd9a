#include "tracer/model/varying_operands.h"

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "bridge/python/c_function.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/releases.h"
#include "tracer/model/measured.h"
#include "tracer/model/numbers.h"
#include "tracer/model/operators.h"
#include "tracer/model/sizes.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using graph::DType;

bool IsOneOf(std::string_view name, std::string_view names) {
  const std::vector<std::string_view> choices = absl::StrSplit(names, ' ');
  return std::ranges::count(choices, name) > 0;
}

// The argument at a position or with a keyword, or null.
Ref* Find(Args& args, size_t position, const char* keyword = "") {
  if (position < args.size()) return &args.positional[position];
  const auto found = std::ranges::find_if(args.keywords, [keyword](const auto& one) {
    return PyUnicode_CompareWithASCIIString(one.name.get(), keyword) == 0;
  });
  return found != args.keywords.end() ? &found->value : nullptr;
}

// The dtype of a 0-d tensor that gives the same result as a Python number of type `number` beside `tensor`, or null.
// Operations that do not promote their operands have one only if that is the tensor's own.
Ref EquivalentDtype(const graph::aten::Tensor& tensor, const PyTypeObject* number, bool promotes) {
  const DType dtype = tensor.dtype;
  if (dtype == DType::kF32 || dtype == DType::kF64 || (dtype == DType::kI64 && number == &PyLong_Type)) {
    return Own(bridge::DtypeOf(static_cast<int>(dtype)));
  }
  if (!promotes) return {};
  if ((dtype == DType::kI64 || dtype == DType::kI32 || dtype == DType::kBool) && number == &PyFloat_Type) {
    return bridge::Call(bridge::TorchAttr("get_default_dtype"));
  }
  // Low-precision kernels take a number and a 0-d tensor alike, at full precision.
  const bool low = dtype == DType::kF16 || dtype == DType::kBF16;
  return low && tensor.layout.rank() > 0 ? Own(bridge::TorchAttr("float64")) : Ref();
}

PyObject* NumberToTensor(PyObject* /*self*/, PyObject* number_and_dtype) {
  static PyObject* const full = bridge::TorchAttr("full");
  static PyObject* const names = bridge::KeywordNames({"dtype"});
  const std::span parts = ItemsOf(number_and_dtype);
  return bridge::CallWithKeywords(full, {bridge::NewTuple({}).get(), parts[0], parts[1]}, names).release();
}

// `number` as a tensor that goes with the tensor `beside`. Null if there is no such tensor.
Maybe<Ref> Lifted(Tracer& t, Value number, const Ref* beside, bool promotes = false) {
  const PyTypeObject* type = TypeOf(t, number);
  Object* tensor = beside != nullptr ? CD_TRY(AsTensor(t, *beside)) : nullptr;
  if (tensor == nullptr || (type != &PyLong_Type && type != &PyFloat_Type)) return Ref();
  if (AsObject(number, Object::Kind::kAddress) != nullptr) return Ref();
  const Ref dtype = EquivalentDtype(t.recorder.TensorOf(CD_TRY(StandIn(t, *tensor))), type, promotes);
  Ref lifted = dtype ? NumberAsTensor(t, number, dtype.get()) : Ref();
  if (t.stopped()) return Tracer::Unwind();
  return lifted;
}

Done Lift(Tracer& t, Ref* operand, const Ref* beside, bool promotes = false) {
  if (operand == nullptr || !IsVarying(t, *operand)) return kDone;
  if (Ref lifted = CD_TRY(Lifted(t, *operand, beside, promotes))) *operand = std::move(lifted);
  return kDone;
}

// No overload takes one bound as a number and the other as a tensor.
Done LiftBounds(Tracer& t, Args& args) {
  std::vector<std::pair<Ref*, Ref>> bounds;
  for (Ref* bound : {Find(args, 1, "min"), Find(args, 2, "max")}) {
    if (bound == nullptr || IsNone(t, *bound)) continue;
    bounds.emplace_back(bound, CD_TRY(Lifted(t, *bound, Find(args, 0))));
    if (!bounds.back().second) return kDone;
  }
  for (auto& [bound, lifted] : bounds) *bound = std::move(lifted);
  return kDone;
}

// A number as the exponent makes plus or minus one half a square root, which treats -0 and -inf in its own way.
Done LiftExponent(Tracer& t, Args& args) {
  Ref* exponent = Find(args, 1, "exponent");
  if (exponent == nullptr || !IsVarying(t, *exponent) || !CD_TRY(Lifted(t, *exponent, Find(args, 0)))) return kDone;
  // An integer tensor refuses a negative number, but not a negative tensor.
  if (CD_TRY(CallTensorMethod(t, "is_floating_point", {args[0]})).get() != Py_True) return kDone;
  const Ref half = CD_TRY(Ref::Steal(PyFloat_FromDouble(0.5)));
  const Ref is_root = CD_TRY(Compare(t, Py_EQ, CD_TRY(Unary(t, UnaryOperator::kAbsolute, *exponent)), half));
  return CD_TRY(Truth(t, is_root)) ? Done(kDone) : Lift(t, exponent, Find(args, 0));
}

// Multiplies the second operand by a keyword such as `alpha`, which no overload takes as a tensor.
// An op `in_place` rounds its result once, as it does with a number, even if that operand is wider than the others.
Done FoldFactor(Tracer& t, Args& args, const char* keyword, bool in_place) {
  Ref* factor = Find(args, args.size(), keyword);
  if (factor == nullptr || args.size() < 2 || !IsVarying(t, *factor)) return kDone;
  std::vector<DType> dtypes;
  for (const Ref& operand : args.positional) {
    Object* tensor = CD_TRY(AsTensor(t, operand));
    if (tensor == nullptr) return kDone;
    dtypes.push_back(t.recorder.TensorOf(CD_TRY(StandIn(t, *tensor))).dtype);
  }
  if (std::ranges::count(dtypes, dtypes[0]) != std::ssize(dtypes)) return kDone;
  const bool widens = in_place && (dtypes[0] == DType::kF16 || dtypes[0] == DType::kBF16);
  const Ref operand = widens ? CD_TRY(CallTensorMethod(t, "float", {args[1]})) : args.positional[1];
  const Ref lifted = CD_TRY(Lifted(t, *factor, &operand));
  if (!lifted) return kDone;
  args.positional[1] = CD_TRY(CallTensorMethod(t, "mul", {operand, lifted}));
  std::erase_if(args.keywords, [factor](const Args::Keyword& one) { return &one.value == factor; });
  return kDone;
}

}  // namespace

Ref NumberAsTensor(Tracer& t, Value number, PyObject* dtype) {
  if (IsMeasured(number)) return CallTensorMethod(t, "to", {CD_TRY(TensorOfMeasured(t, number)), dtype});
  if (AsObject(number) != nullptr && (IsVarying(t, number) || IsSymbolic(number))) {
    return Computed(t, bridge::CFunction<"number_to_tensor", NumberToTensor>(), {number, dtype}, "torch.tensor({})");
  }
  Args args{number};
  args.keywords.push_back({Own(CD_NAME("dtype")), Own(dtype)});
  return CallTorch(t, bridge::TorchAttr("scalar_tensor"), std::move(args));
}

Done LiftVaryingOperands(Tracer& t, PyObject* function, std::string_view name, Args& args) {
  const auto is_varying = [&t](const Ref& value) { return IsVarying(t, value); };
  if (std::ranges::none_of(args.positional, is_varying) &&
      std::ranges::none_of(args.keywords, is_varying, &Args::Keyword::value)) {
    return kDone;
  }
  constexpr std::string_view kArithmetic =
      "add add_ __add__ __radd__ __iadd__ sub sub_ __sub__ __isub__ rsub mul mul_ __mul__ __rmul__ __imul__ div div_ "
      "true_divide __div__ __idiv__ __truediv__ __itruediv__ lt le gt ge eq ne __lt__ __le__ __gt__ __ge__ __eq__ "
      "__ne__";
  if (args.Are(2) && IsOneOf(name, kArithmetic)) return Lift(t, Find(args, 1), Find(args, 0), /*promotes=*/true);
  if (name.starts_with("__") || Find(args, args.size(), "out") != nullptr) return kDone;
  const bool in_place = absl::ConsumeSuffix(&name, "_");
  if (IsOneOf(name, "add sub")) return FoldFactor(t, args, "alpha", in_place);
  if (IsOneOf(name, "addcmul addcdiv")) return FoldFactor(t, args, "value", in_place);
  if (IsOneOf(name, "clamp clip clamp_min clamp_max") && bridge::ClampTellsBoundsApart() && args.size() > 0) {
    Object* tensor = CD_TRY(AsTensor(t, args[0]));
    if (tensor != nullptr && CD_TRY(RequiresGrad(t, *tensor)) &&
        bridge::Modes::Current().Get(bridge::Modes::kGrad) != 0)
      return kDone;
  }
  if (IsOneOf(name, "clamp clip")) return LiftBounds(t, args);
  if (IsOneOf(name, "clamp_min clamp_max fill")) return Lift(t, Find(args, 1), Find(args, 0));
  if (name == "masked_fill") return Lift(t, Find(args, 2, "value"), Find(args, 0));
  if (name == "lerp") return Lift(t, Find(args, 2, "weight"), Find(args, 0));
  if (name == "pow") {
    CD_TRY(LiftExponent(t, args));
    return args.Are(2) ? Lift(t, Find(args, 0), Find(args, 1)) : Done(kDone);
  }
  if (name == "where" && args.Are(3)) {
    Ref* chosen = Find(args, PyCFunction_Check(function) ? 1 : 0);
    CD_TRY(Lift(t, Find(args, 2), chosen));
    return Lift(t, chosen, Find(args, 2));
  }
  return kDone;
}

Maybe<Ref> RowAtVaryingIndex(Tracer& t, PyObject* get_item, const Args& args) {
  if (!args.Are(2) || !IsVarying(t, args[1]) || IsSymbolic(args[1]) || TypeOf(t, args[1]) != &PyLong_Type) return Ref();
  Object* tensor = CD_TRY(AsTensor(t, args[0]));
  // The guards run under the caller's grad mode, which may not be that of this line.
  if (tensor == nullptr || !tensor->existed() || CD_TRY(RequiresGrad(t, *tensor))) return Ref();
  const Ref row = Computed(t, get_item, {tensor->self(), args[1]}, "{}[{}]");
  if (!row) return Ref();
  // Equal expressions share one input, but each gives an object of its own.
  return CD_TRY(CallTorch(t, get_item, {row, Own(Py_Ellipsis)}));
}

Ref TakeVaryingFill(Tracer& t, std::string_view name, Args& args) {
  // With a dtype, `tensor` rejects some numbers that `fill_` wraps around.
  const bool is_scalar =
      (name == "tensor" || name == "as_tensor") && args.size() == 1 && Find(args, 1, "dtype") == nullptr;
  if (!is_scalar && name != "full" && name != "full_like" && name != "new_full") return {};
  Ref* fill = Find(args, is_scalar ? 0 : name == "new_full" ? 2 : 1, "fill_value");
  if (fill == nullptr || !IsVarying(t, *fill) || Find(args, args.size(), "out") != nullptr) return {};
  const bool is_float = TypeOf(t, *fill) == &PyFloat_Type;
  return std::exchange(*fill, Ref::Steal(is_float ? PyFloat_FromDouble(0) : PyLong_FromLong(0)));
}

}  // namespace dynamo::tracer
