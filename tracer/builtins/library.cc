// The C parts of the standard library that model code uses.
#include "tracer/builtins/registry.h"
#include "tracer/code.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/modules.h"
#include "tracer/model/operators.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

using bytecode::BinaryOperator;

template <BinaryOperator kOperator, bool kInPlace>
Ref Arithmetic(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(2) ? Binary(t, kOperator, args[0], args[1], kInPlace) : BadCall(t);
}

template <BinaryOperator kOperator>
void AddArithmetic(Registry& registry, std::string_view name, std::string_view in_place_name) {
  registry.Add("operator", name, Arithmetic<kOperator, false>);
  registry.Add("operator", in_place_name, Arithmetic<kOperator, true>);
}

Ref Equal(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(2) ? Compare(t, Py_EQ, args[0], args[1]) : BadCall(t);
}

Ref FrameModuleName(Tracer& t, PyObject* callee, Args& args) {
  const size_t depth = args.Are(1) ? PyLong_AsSize_t(CD_TRY(Index(t, args[0])).get()) : 0;
  if (depth >= t.frames.size()) return Unmodelled(t, callee);
  return GetAttr(t, t.frames[t.frames.size() - 1 - depth]->function, CD_NAME("__module__"));
}

Ref ImportModule(Tracer& t, PyObject* callee, Args& args) {
  if (!args.Are(1, 2)) return Unmodelled(t, callee);
  CD_TRY(ConvertArguments(t, args, Concrete));
  return ImportWith(t, callee, {args[0], args.size() == 2 ? args[1] : Value(Py_None)});
}

Ref Identity(Tracer& t, PyObject* /*callee*/, Args& args) { return args.Are(1) ? Own(args[0]) : BadCall(t); }

// In CPython 3.11 this only keeps two threads from computing one value, which later versions allow.
Ref LockOfCachedProperty(Tracer& t, PyObject* callee, Args& /*args*/) {
  const DecodedCode& code = *t.frames.back()->code;
  const bool is_that =
      code.file.ends_with("/functools.py") && bridge::Str(code.object->co_qualname) == "cached_property.__get__";
  return is_that ? None() : Unmodelled(t, callee);
}

}  // namespace

void AddLibraryModels(Registry& registry) {
  AddArithmetic<BinaryOperator::kAdd>(registry, "add", "iadd");
  AddArithmetic<BinaryOperator::kAnd>(registry, "and_", "iand");
  AddArithmetic<BinaryOperator::kFloorDivide>(registry, "floordiv", "ifloordiv");
  AddArithmetic<BinaryOperator::kLeftShift>(registry, "lshift", "ilshift");
  AddArithmetic<BinaryOperator::kMatrixMultiply>(registry, "matmul", "imatmul");
  AddArithmetic<BinaryOperator::kMultiply>(registry, "mul", "imul");
  AddArithmetic<BinaryOperator::kRemainder>(registry, "mod", "imod");
  AddArithmetic<BinaryOperator::kOr>(registry, "or_", "ior");
  AddArithmetic<BinaryOperator::kPower>(registry, "pow", "ipow");
  AddArithmetic<BinaryOperator::kRightShift>(registry, "rshift", "irshift");
  AddArithmetic<BinaryOperator::kSubtract>(registry, "sub", "isub");
  AddArithmetic<BinaryOperator::kTrueDivide>(registry, "truediv", "itruediv");
  AddArithmetic<BinaryOperator::kXor>(registry, "xor", "ixor");
  registry.Add("operator", "lt le ne gt ge neg pos abs invert inv index not_ truth", Numerically);
  registry.Add("operator", "getitem setitem delitem contains concat countOf indexOf call", Inspecting);

  registry.Add("math",
               "acos acosh asin asinh atan atan2 atanh cbrt comb copysign cos cosh degrees erf erfc exp exp2 expm1 "
               "fabs factorial fmod frexp gamma gcd hypot isclose isfinite isinf isnan isqrt lcm ldexp lgamma log "
               "log10 log1p log2 modf nextafter perm pow radians remainder sin sinh sqrt tan tanh ulp",
               Numerically);
  registry.Add("math", "prod fsum dist sumprod", Inspecting);
  registry.Add("itertools",
               "accumulate batched chain combinations combinations_with_replacement compress count cycle dropwhile "
               "filterfalse groupby islice pairwise permutations product repeat starmap takewhile tee zip_longest",
               Inspecting);
  registry.Add("functools", "reduce cmp_to_key", Inspecting);
  registry.Add("heapq", "heapify heappop heappush heappushpop heapreplace _heapify_max _heappop_max _heapreplace_max",
               Inspecting);
  registry.Add("bisect", "bisect_left bisect_right insort_left insort_right", Inspecting);
  registry.Add("re", "_compile", Concretely);
  registry.Add("sys", "intern", Concretely);
  registry.Add("os", "fspath", Concretely);
  registry.Add("sys", "_getframemodulename", FrameModuleName);
  registry.Add("operator", "eq", Equal);
  registry.Add("sys", "getrecursionlimit", Polled);
  registry.Add("_thread", "get_ident", Polled);
  registry.Add("_thread", "RLock.__enter__ RLock.__exit__", LockOfCachedProperty);
  registry.Add("abc", "get_cache_token", Polled);
  registry.Add("typing", "TypeVar", Concretely);
  registry.Add("_collections_abc", "_CallableGenericAlias", Concretely);
  registry.Add("_typing", "_idfunc", Identity);
  registry.Add("importlib", "import_module", ImportModule);
}

}  // namespace dynamo::tracer
