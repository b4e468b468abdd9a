#include "tracer/model/sizes.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "tracer/model/measured.h"
#include "tracer/model/numbers.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using graph::Condition;
using graph::Size;
using guards::SourceId;

// Ints beyond this are no sizes, and arithmetic on them could overflow.
constexpr int64_t kLargest = int64_t{1} << 48;
constexpr int64_t kMaxComplexity = 48;
constexpr int64_t kHighestPower = 4;

enum class Operation : uint8_t {
  kAdd,
  kSub,
  kMul,
  kFloorDiv,
  kMod,
  kMin,
  kMax,
  kPow,
  kNeg,
  kAbs,
  kSame,
  kLt,
  kLe,
  kEq,
  kNe,
  kGt,
  kGe
};

struct Spelling {
  const char* module;
  const char* name;
  const char* pattern;
};

// In the order of Operation.
constexpr Spelling kSpellings[] = {
    {"operator", "add", "({} + {})"},       {"operator", "sub", "({} - {})"},  {"operator", "mul", "({} * {})"},
    {"operator", "floordiv", "({} // {})"}, {"operator", "mod", "({} % {})"},  {"builtins", "min", "min({}, {})"},
    {"builtins", "max", "max({}, {})"},     {"operator", "pow", "({} ** {})"}, {"operator", "neg", "-{}"},
    {"builtins", "abs", "abs({})"},         {"builtins", "int", "int({})"},    {"operator", "lt", "({} < {})"},
    {"operator", "le", "({} <= {})"},       {"operator", "eq", "({} == {})"},  {"operator", "ne", "({} != {})"},
    {"operator", "gt", "({} > {})"},        {"operator", "ge", "({} >= {})"}};

PyObject* FunctionOf(Operation operation) {
  static const std::vector<PyObject*>& functions = *new std::vector<PyObject*>([] {
    std::vector<PyObject*> found;
    for (const Spelling& spelling : kSpellings)
      found.push_back(bridge::Import(spelling.module, spelling.name).release());
    return found;
  }());
  return functions[static_cast<size_t>(operation)];
}

std::optional<Operation> OperationOf(PyObject* function) {
  static const auto& operations = *new absl::flat_hash_map<PyObject*, Operation>([] {
    absl::flat_hash_map<PyObject*, Operation> table;
    for (size_t i = 0; i < std::size(kSpellings); ++i)
      table[FunctionOf(static_cast<Operation>(i))] = static_cast<Operation>(i);
    table[bridge::Import("operator", "index").release()] = Operation::kSame;
    table[bridge::LookupInType(&PyLong_Type, CD_NAME("__pos__"))] = Operation::kSame;
    table[bridge::LookupInType(&PyLong_Type, CD_NAME("__neg__"))] = Operation::kNeg;
    table[bridge::LookupInType(&PyLong_Type, CD_NAME("__abs__"))] = Operation::kAbs;
    return table;
  }());
  const auto found = operations.find(function);
  return found != operations.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<int64_t> ModestInt(PyObject* real) {
  int overflow = PyLong_CheckExact(real) ? 0 : 1;
  const int64_t number = overflow == 0 ? PyLong_AsLongLongAndOverflow(real, &overflow) : 0;
  return overflow == 0 && number >= -kLargest && number <= kLargest ? std::optional(number) : std::nullopt;
}

bool DependsOnData(Tracer& t, Size size) { return t.recorder.sizes().LastMeasured(size) >= 0; }

SourceId Apply(Tracer& t, Operation operation, SourceId a, SourceId b) {
  return t.guards.Call(FunctionOf(operation), {a, b}, kSpellings[static_cast<size_t>(operation)].pattern);
}

// The guards compute it only if a replay or a check needs it.
SourceId SourceOf(Tracer& t, Size size) {
  if (size.is_constant()) return t.guards.Constant(bridge::NewInt(size.constant()).get());
  SourceId sum = SourceId::kNone;
  for (const auto& [coefficient, atom] : size.terms()) {
    // In the order of graph::Atom::Kind.
    constexpr Operation kOperations[] = {Operation::kSame, Operation::kMul, Operation::kFloorDiv,
                                         Operation::kMod,  Operation::kMin, Operation::kMax};
    SourceId term = atom->kind == graph::Atom::Kind::kSymbol ? AsObject(t.symbols[atom->index].value)->source
                                                             : Apply(t, kOperations[static_cast<size_t>(atom->kind)],
                                                                     SourceOf(t, atom->lhs), SourceOf(t, atom->rhs));
    if (coefficient != 1) term = Apply(t, Operation::kMul, SourceOf(t, coefficient), term);
    sum = sum == SourceId::kNone ? term : Apply(t, Operation::kAdd, sum, term);
  }
  return size.offset() == 0 ? sum : Apply(t, Operation::kAdd, sum, SourceOf(t, size.offset()));
}

std::optional<Size> Calculate(Operation operation, graph::SizeSpan operands) {
  const bool is_unary = operation == Operation::kNeg || operation == Operation::kAbs || operation == Operation::kSame;
  if (operands.size() != (is_unary ? 1 : 2)) return std::nullopt;
  const Size a = operands.front();
  const Size b = operands.back();
  switch (operation) {
    case Operation::kAdd:
      return a + b;
    case Operation::kSub:
      return a - b;
    case Operation::kMul:
      return a * b;
    case Operation::kFloorDiv:
      return b != 0 ? std::optional(FloorDiv(a, b)) : std::nullopt;
    case Operation::kMod:
      return b != 0 ? std::optional(Mod(a, b)) : std::nullopt;
    case Operation::kMin:
      return Min(a, b);
    case Operation::kMax:
      return Max(a, b);
    case Operation::kPow:
      if (!b.is_constant() || b.constant() < 0 || b.constant() > kHighestPower) return std::nullopt;
      return Product(graph::Sizes(b.constant(), a));
    case Operation::kNeg:
      return -a;
    case Operation::kAbs:
      return Max(a, -a);
    case Operation::kSame:
      return a;
    default:
      return std::nullopt;
  }
}

// Coefficients saturate, so an expression with a large one may already be wrong.
bool IsModest(Size size) {
  const auto is_modest = [](int64_t number) { return number >= -kLargest && number <= kLargest; };
  return size.complexity() <= kMaxComplexity && is_modest(size.offset()) && is_modest(HintOf(size)) &&
         std::ranges::all_of(size.terms(), is_modest, &graph::Term::coefficient);
}

Ref ConditionValue(Tracer& t, Operation operation, Size a, Size b) {
  const Condition conditions[] = {Less(a, b),     LessEqual(a, b), Equal(a, b),
                                  NotEqual(a, b), Less(b, a),      LessEqual(b, a)};
  const Condition condition = conditions[static_cast<size_t>(operation) - static_cast<size_t>(Operation::kLt)];
  const graph::SizeContext& context = t.recorder.sizes();
  const bool holds = condition.HoldsFor(context.hints());
  if (context.Prove(holds ? condition : !condition)) return Bool(holds);
  Ref value = DependsOnData(t, a) || DependsOnData(t, b)
                  ? NewMeasured(t, Bool(holds))
                  : Lazy(t, Bool(holds).get(), Apply(t, operation, SourceOf(t, a), SourceOf(t, b)));
  AsObject(value)->condition = condition;
  return value;
}

// The expression for a number that the guards compute from other ints, if its operation has one.
Maybe<std::optional<Size>> FromOperands(Tracer& t, const Object& number) {
  const guards::Source source = t.guards.source(number.source);  // Looking at the operands adds sources.
  const std::optional<Operation> operation =
      source.kind == guards::Source::Kind::kCall ? OperationOf(source.object.get()) : std::nullopt;
  if (!operation) return std::optional<Size>();
  const Nesting nesting = CD_TRY(Nesting::Enter(t));
  graph::Sizes operands;
  for (const SourceId argument : source.arguments) {
    const guards::Source& from = t.guards.source(argument);
    const Ref value = from.kind == guards::Source::Kind::kConstant ? from.object : t.heap.LazyOf(argument);
    const std::optional<Size> operand = value ? CD_TRY(AsSize(t, value)) : std::nullopt;
    if (!operand) return operand;
    operands.push_back(*operand);
  }
  const std::optional<Size> result = Calculate(*operation, operands);
  return result && IsModest(*result) ? result : std::nullopt;
}

}  // namespace

Size AddSymbol(Tracer& t, Object& number, graph::Range range) {
  const Size symbol = t.recorder.sizes().AddSymbol(PyLong_AsLongLong(number.real.get()), range);
  number.size = symbol;
  number.varying = true;
  t.symbols.push_back({.value = Own(number.self())});
  return symbol;
}

Ref SizeValue(Tracer& t, Size size) {
  size = t.recorder.sizes().Simplify(size);
  if (size.is_constant()) return bridge::NewInt(size.constant());
  if (const auto known = t.size_values.find(size); known != t.size_values.end()) return known->second;
  const Ref hint = CD_TRY(bridge::NewInt(HintOf(size)));
  Ref value = DependsOnData(t, size) ? NewMeasured(t, hint) : Lazy(t, hint.get(), SourceOf(t, size));
  AsObject(value)->size = size;
  AsObject(value)->varying = true;
  return t.size_values[size] = value;
}

Maybe<std::optional<Size>> AsSize(Tracer& t, Value value) {
  Object* lazy = AsObject(value, Object::Kind::kLazy);
  if (lazy != nullptr && lazy->size) return std::optional(t.recorder.sizes().Simplify(*lazy->size));
  const std::optional<Size> number = ModestInt(lazy != nullptr ? Value(lazy->real) : value);
  if (lazy == nullptr || !number) return number;
  TypeOf(t, value);
  // A symbol that keeps being compiled anew is being pinned, and forcing the number breaks there instead.
  if (!IsVarying(t, value) || t.settings.never_symbolic() || t.last_chance ||
      t.lessons.constant_sizes.contains(t.guards.NameOf(lazy->source))) {
    CD_TRY(Force(t, value));
    return number;
  }
  lazy->size = CD_TRY(FromOperands(t, *lazy));
  return lazy->size ? lazy->size : AddSymbol(t, *lazy, {-kLargest, kLargest});
}

Ref OnSizes(Tracer& t, PyObject* function, const Args& args) {
  const auto is_size = [](const Ref& value) { return IsSymbolic(value) && AsObject(value)->size; };
  const auto is_constant = [&t](const Ref& value) {
    const Object* lazy = AsObject(value, Object::Kind::kLazy);
    return ModestInt((lazy != nullptr ? lazy->real : value).get()) && !IsVarying(t, value);
  };
  const std::optional<Operation> operation =
      std::ranges::any_of(args.positional, is_size) ? OperationOf(function) : std::nullopt;
  if (!operation) return {};
  graph::Sizes operands;
  for (const Ref& value : args.positional) {
    const std::optional<Size> operand = is_size(value) || is_constant(value) ? CD_TRY(AsSize(t, value)) : std::nullopt;
    if (!operand) return {};
    operands.push_back(*operand);
  }
  if (*operation >= Operation::kLt && operands.size() == 2)
    return ConditionValue(t, *operation, operands[0], operands[1]);
  const std::optional<Size> result = Calculate(*operation, operands);
  return result && IsModest(*result) ? SizeValue(t, *result) : Ref();
}

Ref DecideSymbolic(Tracer& t, const Object& lazy) {
  const graph::SizeContext& context = t.recorder.sizes();
  const Condition fact = lazy.condition.value_or(Equal(lazy.size.value_or(0), HintOf(lazy.size.value_or(0))));
  if (DependsOnData(t, context.Simplify(fact.size)) && !context.Prove(fact) && !context.Prove(!fact)) {
    return BreakAtMeasured(t);
  }
  if (lazy.size) t.recorder.sizes().Specialize(*lazy.size);
  if (lazy.condition) t.recorder.sizes().Decide(*lazy.condition);
  return lazy.real;
}

bool LearnToAvoid(Tracer& t, Size size) {
  const graph::SizeContext& context = t.recorder.sizes();
  bool learned = false;
  // A stand-in keeps the symbols that it was made with, whatever has been decided about them since.
  for (const Size used : size.Symbols()) {
    for (size_t i = 0; i < t.symbols.size(); ++i) {
      if (DependsOnData(t, context.symbols()[i])) continue;
      if (!SameForm(context.symbols()[i], used) && !context.Simplify(context.symbols()[i]).DependsOn(used)) continue;
      learned |= t.lessons.constant_sizes.insert(t.guards.NameOf(AsObject(t.symbols[i].value)->source)).second;
    }
  }
  t.lessons.retry |= learned;
  return learned;
}

void ExpectSizes(Tracer& t) {
  const graph::SizeContext& context = t.recorder.sizes();
  std::vector<SourceId> sources;
  sources.reserve(t.symbols.size());
  for (const Tracer::Symbol& symbol : t.symbols) sources.push_back(AsObject(symbol.value)->source);
  guards::SizeFacts facts = {{context.symbols().begin(), context.symbols().begin() + std::ssize(sources)}};
  std::ranges::copy_if(context.conditions(), std::back_inserter(facts.conditions),
                       [&t](const Condition& condition) { return !DependsOnData(t, condition.size); });
  t.guards.ExpectSizes(std::move(sources), std::move(facts));
}

}  // namespace dynamo::tracer
