// Functions that take a function and decide how often it runs: `torch.cond`, `while_loop`, `map` and the like.
// Each body is traced once, and its operations are cut out into a region that a compound call runs.
#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "tracer/builtins/torch.h"
#include "tracer/model/calls.h"
#include "tracer/model/iteration.h"
#include "tracer/model/operators.h"
#include "tracer/model/outer_state.h"
#include "tracer/model/tensors.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using bridge::TorchAttr;
using Metadata = std::vector<graph::aten::Tensor>;

// A pytree.
struct Tree {
  static Maybe<Tree> Of(Tracer& t, Value value) {
    const Ref flatten = Known(t, TorchAttr("utils._pytree.tree_flatten"));
    const std::vector<Ref> pair = CD_TRY(Collect(t, CD_TRY(Call(t, flatten, {value}))));
    Tree tree{.leaves = CD_TRY(Collect(t, pair[0])), .structure = pair[1]};
    for (Ref& leaf : tree.leaves) leaf = CD_TRY(Force(t, leaf));
    return tree;
  }

  Ref Build(Tracer& t) const {
    return Call(t, Known(t, TorchAttr("utils._pytree.tree_unflatten")), {CD_TRY(bridge::NewTuple(leaves)), structure});
  }

  std::vector<Ref*> Tensors() {
    std::vector<Ref*> tensors;
    for (Ref& leaf : leaves) {
      if (AsObject(leaf, Object::Kind::kTensor) != nullptr) tensors.push_back(&leaf);
    }
    return tensors;
  }

  Maybe<std::vector<PyObject*>> StandIns(Tracer& t) {
    std::vector<PyObject*> stand_ins;
    for (const Ref* tensor : Tensors()) stand_ins.push_back(CD_TRY(StandIn(t, *AsObject(*tensor))));
    return stand_ins;
  }

  Maybe<Metadata> Describe(Tracer& t) {
    Metadata metadata;
    for (PyObject* stand_in : CD_TRY(StandIns(t))) metadata.push_back(t.recorder.TensorOf(stand_in));
    return metadata;
  }

  std::vector<Ref> leaves;
  Ref structure;
};

// Whether no compiler could capture past this. Eager, which hands the body to PyTorch's, would only raise as well.
bool StopsAnyCompiler(const BreakReport& report) {
  return report.reason == Reason::kRequested || report.reason == Reason::kSkipFrame ||
         report.reason == Reason::kDisabled || report.reason == Reason::kDisallowed ||
         report.reason == Reason::kBranchOnTensor ||
         (report.reason == Reason::kUnknownFunction && report.detail == "print");
}

// A traced call of a body, whose operations are the recorder's last.
class Body {
 public:
  // `on_change` is the reason to give if the body changes what it did not create.
  static Maybe<Body> Trace(Tracer& t, Value function, std::vector<Ref> arguments, Reason on_change) {
    Body body(t, on_change);
    Args args;
    args.positional = arguments;
    arguments.push_back(Own(function));
    const OuterState before = CD_TRY(OuterState::Take(t, arguments));
    const bridge::Modes modes = bridge::Modes::Current();
    const Ref result = Call(t, function, std::move(args));
    if (t.report && on_change == Reason::kMutatingBody && StopsAnyCompiler(*t.report)) {
      t.report->detail = absl::StrCat("it has a graph break. ", absl::StripSuffix(t.report->Cause(), "."));
      t.report->reason = on_change;
    }
    // The body may never run, so no handler may see its exception.
    if (!result) return t.Break(Reason::kRaises, "an exception in a nested graph");
    std::string change = CD_TRY(before.FindChange(t));
    if (change.empty() && bridge::Modes::Current() != modes) change = "one of PyTorch's modes";
    if (!change.empty()) return body.Changes(absl::StrCat("it changes ", change));
    body.result = CD_TRY(Tree::Of(t, result));
    return body;
  }

  // Cuts its operations out. Its tensors must have the dtypes and sizes of `like`, unless that is null.
  Maybe<Region> Outline(const Metadata* like = nullptr) {
    for (const Ref& leaf : result.leaves) {
      if (AsObject(leaf, Object::Kind::kTensor) == nullptr && !IsPlainValue(leaf.get())) {
        return t_.Break(Reason::kUnsupportedConstruct, "a nested graph that returns " + Describe(t_, leaf));
      }
    }
    const auto agree = [](const auto& a, const auto& b) {
      return a.dtype == b.dtype && a.layout.sizes == b.layout.sizes;
    };
    if (like != nullptr && !std::ranges::equal(CD_TRY(result.Describe(t_)), *like, agree)) return Disagrees(t_);
    absl::StatusOr<Region> region =
        t_.recorder.Outline(first_call_, CD_TRY(result.StandIns(t_)), like != nullptr ? *like : Metadata());
    if (absl::IsFailedPrecondition(region.status())) return Changes(std::string(region.status().message()));
    if (!region.ok()) return Refuse(t_, region.status());
    return *std::move(region);
  }

  // Whether each tensor that it returns has memory of its own, so that a region's outputs are no different.
  Maybe<bool> ReturnsOwnTensors() {
    std::vector<graph::aten::StorageId> storages;
    for (PyObject* stand_in : CD_TRY(result.StandIns(t_))) {
      const graph::aten::StorageId storage = t_.recorder.TensorOf(stand_in).storage;
      if (!t_.recorder.MadeSince(first_call_, stand_in) || std::ranges::count(storages, storage) > 0) return false;
      storages.push_back(storage);
    }
    return true;
  }

  static Failure Disagrees(Tracer& t) {
    return t.Break(Reason::kTensorOperation, "the structure, the sizes or a number in its result depend on the data");
  }

  Tree result;

 private:
  Body(Tracer& t, Reason on_change) : t_(t), on_change_(on_change), first_call_(t.recorder.call_count()) {}

  Failure Changes(std::string how) { return t_.Break(on_change_, std::move(how)); }

  Tracer& t_;
  Reason on_change_;
  size_t first_call_;
};

// Whether two trees have tensors in the same places, and equal values in the others.
Maybe<bool> HaveSameConstants(Tracer& t, const Tree& a, const Tree& b) {
  if (a.leaves.size() != b.leaves.size()) return false;
  for (size_t i = 0; i < a.leaves.size(); ++i) {
    const bool is_tensor = AsObject(a.leaves[i], Object::Kind::kTensor) != nullptr;
    if (is_tensor != (AsObject(b.leaves[i], Object::Kind::kTensor) != nullptr)) return false;
    if (is_tensor) continue;
    if (TypeOf(t, a.leaves[i]) != TypeOf(t, b.leaves[i])) return false;
    if (!CD_TRY(Truth(t, CD_TRY(Compare(t, Py_EQ, a.leaves[i], b.leaves[i]))))) return false;
  }
  return true;
}

// Records the compound call, and returns its results in the shape of `result`.
Ref Record(Tracer& t, Compound::Kind kind, std::vector<Region> regions, absl::Span<PyObject* const> leading,
           Tree result) {
  const auto outputs = t.recorder.RecordControlFlow(kind, std::move(regions), leading);
  if (!outputs.ok()) return Refuse(t, outputs.status());
  for (size_t k = 0; Ref* tensor : result.Tensors()) *tensor = CD_TRY(TensorFor(t, (*outputs)[k++]));
  return result.Build(t);
}

Ref Cond(Tracer& t, PyObject* callee, Args& args) {
  const std::vector<Ref> given = CD_TRY(BindParameters(t, Known(t, callee), std::move(args)));
  Args operands;
  operands.positional = CD_TRY(Collect(t, given[3]));
  if (IsA(t, given[0], &PyLong_Type) || IsA(t, given[0], &PyFloat_Type)) {
    return Call(t, given[CD_TRY(Truth(t, given[0])) ? 1 : 2], std::move(operands));
  }
  Object* predicate = CD_TRY(AsTensor(t, given[0]));
  if (predicate == nullptr || t.recorder.TensorOf(CD_TRY(StandIn(t, *predicate))).layout.elements() != 1) {
    return t.Break(Reason::kRaises, "RuntimeError");
  }
  std::vector<Region> regions;
  Body first = CD_TRY(Body::Trace(t, given[1], operands.positional, Reason::kMutatingBody));
  regions.push_back(CD_TRY(first.Outline()));
  Metadata like;
  for (size_t k = 0; k < regions[0].requires_grad.size(); ++k) like.push_back(regions[0].output(k));
  Body second = CD_TRY(Body::Trace(t, given[2], operands.positional, Reason::kMutatingBody));
  regions.push_back(CD_TRY(second.Outline(&like)));
  if (!CD_TRY(Truth(t, CD_TRY(Compare(t, Py_EQ, first.result.structure, second.result.structure)))) ||
      !CD_TRY(HaveSameConstants(t, first.result, second.result))) {
    return Body::Disagrees(t);
  }
  return Record(t, Compound::Kind::kCond, std::move(regions), {predicate->payload.get()}, first.result);
}

// Rounds whose condition is a Python bool are unrolled. The first that gives a tensor becomes the loop of the graph.
Ref WhileLoop(Tracer& t, PyObject* callee, Args& args) {
  const std::vector<Ref> given = CD_TRY(BindParameters(t, Known(t, callee), std::move(args)));
  Tree carried = CD_TRY(Tree::Of(t, given[2]));
  const Ref structure = carried.structure;
  const auto trace = [&](Value function) -> Maybe<Body> {
    const Ref arguments = CD_TRY(Tree{carried.leaves, structure}.Build(t));
    return Body::Trace(t, function, CD_TRY(Collect(t, arguments)), Reason::kMutatingBody);
  };
  while (true) {
    // Copies are dense and distinct, as the values of later rounds are.
    for (Ref* tensor : carried.Tensors()) *tensor = CD_TRY(CallTensorMethod(t, "clone", {*tensor}));
    Body condition = CD_TRY(trace(given[0]));
    if (condition.result.leaves.size() != 1) return t.Break(Reason::kRaises, "RuntimeError");
    const Ref truth = condition.result.leaves[0];
    if (truth.get() == Py_False) return carried.Build(t);
    if (truth.get() == Py_True) {
      const size_t count = carried.leaves.size();
      carried = CD_TRY(trace(given[1])).result;
      if (carried.leaves.size() != count) return t.Break(Reason::kRaises, "RuntimeError");
      continue;
    }
    const Metadata one_bool = {{.dtype = graph::DType::kBool}};
    const Metadata like = CD_TRY(carried.Describe(t));
    std::vector<Region> regions;
    regions.push_back(CD_TRY(condition.Outline(&one_bool)));
    Body body = CD_TRY(trace(given[1]));
    regions.push_back(CD_TRY(body.Outline(&like)));
    if (!CD_TRY(HaveSameConstants(t, carried, body.result))) return Body::Disagrees(t);
    return Record(t, Compound::Kind::kWhile, std::move(regions), CD_TRY(carried.StandIns(t)), body.result);
  }
}

// All the leaves must be tensors with the same number of rows, and at least one.
Maybe<Tree> FirstRows(Tracer& t, Tree& whole) {
  const Metadata metadata = CD_TRY(whole.Describe(t));
  const auto fits = [&](const graph::aten::Tensor& tensor) {
    return tensor.layout.rank() > 0 && tensor.layout.sizes[0] != 0 &&
           tensor.layout.sizes[0] == metadata[0].layout.sizes[0];
  };
  if (metadata.empty() || metadata.size() != whole.leaves.size() || !std::ranges::all_of(metadata, fits)) {
    return t.Break(Reason::kRaises, "an exception");
  }
  Tree rows = whole;
  const Ref zero = CD_TRY(bridge::NewInt(0));
  for (Ref& leaf : rows.leaves) leaf = CD_TRY(CallTensorMethod(t, "select", {leaf, zero, zero}));
  return rows;
}

Ref Map(Tracer& t, PyObject* callee, Args& args) {
  const std::vector<Ref> given = CD_TRY(BindParameters(t, Known(t, callee), std::move(args)));
  Tree whole = CD_TRY(Tree::Of(t, given[1]));
  Tree rows = CD_TRY(FirstRows(t, whole));
  std::vector<Ref> arguments = CD_TRY(Collect(t, given[2]));
  arguments.insert(arguments.begin(), CD_TRY(rows.Build(t)));
  Body body = CD_TRY(Body::Trace(t, given[0], std::move(arguments), Reason::kMutatingBody));
  std::vector<Region> regions;
  regions.push_back(CD_TRY(body.Outline()));
  std::vector<PyObject*> leading = CD_TRY(rows.StandIns(t));
  std::ranges::copy(CD_TRY(whole.StandIns(t)), std::back_inserter(leading));
  return Record(t, Compound::Kind::kMap, std::move(regions), leading, body.result);
}

// The function is associative, so one pass from the left gives what PyTorch's tree of calls does, but for rounding.
Ref AssociativeScan(Tracer& t, PyObject* callee, Args& args) {
  const std::vector<Ref> given = CD_TRY(BindParameters(t, Known(t, callee), std::move(args)));
  const Ref mode = CD_TRY(Force(t, given[4]));
  if (!PyUnicode_Check(mode.get()) || PyUnicode_CompareWithASCIIString(mode.get(), "generic") != 0 ||
      TypeOf(t, given[3]) != &PyBool_Type) {
    return t.Break(Reason::kRaises, "an exception");  // The other mode is not for the CPU.
  }
  const bool reverse = CD_TRY(Truth(t, given[3]));
  const Ref zero = CD_TRY(bridge::NewInt(0));
  Tree whole = CD_TRY(Tree::Of(t, given[1]));
  const Metadata metadata = CD_TRY(whole.Describe(t));
  const auto rank = [](const graph::aten::Tensor& tensor) { return tensor.layout.rank(); };
  if (std::ranges::adjacent_find(metadata, std::not_equal_to(), rank) != metadata.end()) {
    return t.Break(Reason::kUnsupportedConstruct, "a scan over tensors of different ranks");
  }
  for (Ref* tensor : whole.Tensors()) {
    *tensor = CD_TRY(CallTensorMethod(t, "movedim", {*tensor, given[2], zero}));
    if (reverse) *tensor = CD_TRY(CallTensorMethod(t, "flip", {*tensor, zero}));
  }
  Tree rows = CD_TRY(FirstRows(t, whole));
  Tree running = rows;
  for (Ref& leaf : running.leaves) leaf = CD_TRY(CallTensorMethod(t, "clone", {leaf}));
  const Metadata like = CD_TRY(running.Describe(t));
  Body body =
      CD_TRY(Body::Trace(t, given[0], {CD_TRY(running.Build(t)), CD_TRY(rows.Build(t))}, Reason::kMutatingBody));
  std::vector<Region> regions;
  regions.push_back(CD_TRY(body.Outline(&like)));
  std::vector<PyObject*> leading;
  for (Tree* part : {&running, &rows, &whole})
    std::ranges::copy(CD_TRY(part->StandIns(t)), std::back_inserter(leading));
  Tree result = CD_TRY(Tree::Of(t, CD_TRY(Record(t, Compound::Kind::kScan, std::move(regions), leading, running))));
  for (Ref& leaf : result.leaves) {
    if (reverse) leaf = CD_TRY(CallTensorMethod(t, "flip", {leaf, zero}));
    leaf = CD_TRY(CallTensorMethod(t, "movedim", {leaf, zero, given[2]}));
  }
  return result.Build(t);
}

// All the functions that PyTorch keeps from its own compiler share the code of one wrapper, and so this model.
Ref Checkpoint(Tracer& t, PyObject* callee, Args& args) {
  if (callee == nullptr) return t.Break(Reason::kDisabled, "one that the trace made");
  CD_TRY(Force(t, Known(t, callee)));
  if (callee != TorchAttr("utils.checkpoint.checkpoint")) {
    return t.Break(Reason::kDisabled,
                   absl::StrCat("`", bridge::Str(reinterpret_cast<PyFunctionObject*>(callee)->func_qualname), "`"));
  }
  if (args.size() == 0 || args.keywords.size() != 1 || args.keywords[0].name.get() != CD_NAME("use_reentrant") ||
      CD_TRY(Force(t, args.keywords[0].value)).get() != Py_False) {
    return t.Break(Reason::kUnsupportedConstruct, "`checkpoint` with other keywords than `use_reentrant=False`");
  }
  args.keywords.clear();
  const Ref function = args.PopFront();
  if (!IsRecordingGradients(t)) return Call(t, function, std::move(args));
  Body body = CD_TRY(Body::Trace(t, function, args.positional, Reason::kMutatingCheckpoint));
  if (!CD_TRY(body.ReturnsOwnTensors())) {
    return t.Break(Reason::kUnsupportedConstruct, "a checkpointed function whose results share memory");
  }
  std::vector<Region> regions;
  regions.push_back(CD_TRY(body.Outline()));
  CD_TRY(ConvertArguments(t, args, Force));
  Tree given{.leaves = args.positional};
  return Record(t, Compound::Kind::kCheckpoint, std::move(regions), CD_TRY(given.StandIns(t)), body.result);
}

}  // namespace

void AddHigherOrderModels(Registry& registry) {
  registry.Add("torch", "cond", Cond);
  registry.Add("torch", "while_loop", WhileLoop);
  registry.Add("torch._higher_order_ops.map", "map", Map);
  registry.Add("torch._higher_order_ops.associative_scan", "associative_scan", AssociativeScan);
  registry.Add("torch.utils.checkpoint", "checkpoint", Checkpoint);
}

}  // namespace dynamo::tracer
