#include "tracer/recording/op_log.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "bridge/torch/cuda.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/torch.h"
#include "graph/aten/op_table.h"
#include "tracer/recording/arguments.h"
#include "tracer/recording/call_checks.h"
#include "tracer/recording/probe.h"
#include "tracer/recording/stand_in.h"
#include "tracer/recording/sym_int.h"
#include "tracer/recording/symbols.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using graph::aten::Argument;
using graph::aten::Layout;
using graph::aten::Program;
using graph::aten::TensorId;
using graph::aten::TensorsIn;

absl::Status PythonFailure() { return absl::UnimplementedError(bridge::TakeExceptionText()); }

bool RequiresGrad(const Ref& tensor) { return bridge::IsTrue(bridge::GetAttr(tensor.get(), "requires_grad")); }

// The operator at a path under torch.ops.aten.
absl::StatusOr<const Operator*> AtenOperator(std::string_view path) {
  const Operator* op = Operator::Of(bridge::TorchAttr(absl::StrCat("ops.aten.", path)));
  if (op == nullptr) return PythonFailure();
  return op;
}

// The keywords of a factory.
PyObject* NewOptions(PyObject* dtype, int device) {
  return device == graph::aten::kCpu ? Py_BuildValue("{sO}", "dtype", dtype)
                                     : Py_BuildValue("{sOsO}", "dtype", dtype, "device", bridge::DeviceObject(device));
}

// What an op with a row returns, by its schema. A backward op returns None for the gradients that its rule leaves out,
// which are those that its `output_mask` does not ask for. Any other rule may leave out the last results, which then
// are None or 0.
Ref StructureOf(const Operator& op, const graph::aten::Call& call, size_t result_count) {
  if (!op.returns_list && op.return_count <= 1) return Ref::Borrow(op.return_count == 0 ? Py_None : Py_Ellipsis);
  std::vector<PyObject*> markers(result_count, Py_Ellipsis);
  if (op.output_mask >= 0 && std::cmp_less(result_count, op.return_count)) {
    markers.clear();
    for (const graph::Size wanted : std::get<graph::Sizes>(call.arguments[op.output_mask])) {
      markers.push_back(wanted != 0 ? Py_Ellipsis : Py_None);
    }
  }
  while (!op.returns_list && std::ssize(markers) < op.return_count)
    markers.push_back(op.returns_int[markers.size()] ? Py_False : Py_None);
  const Ref tuple = bridge::NewTuple(std::span<PyObject* const>(markers));
  return tuple && op.returns_list ? Ref::Steal(PySequence_List(tuple.get())) : tuple;
}

// Copies `structure` with `next(path)` in place of each tensor or Ellipsis. Gives null if it holds anything else.
Ref FillStructure(PyObject* structure, ResultPath& path, absl::FunctionRef<Ref(const ResultPath&)> next) {
  if (structure == Py_None) return Ref::Borrow(structure);
  if (structure == Py_False && !path.empty()) return bridge::NewInt(0);
  if (structure == Py_Ellipsis || bridge::IsTensor(structure)) return next(path);
  if (!PyTuple_Check(structure) && !PyList_Check(structure)) return {};
  std::vector<Ref> items;
  for (int i = 0; i < PySequence_Fast_GET_SIZE(structure); ++i) {
    path.push_back(i);
    items.push_back(FillStructure(PySequence_Fast_GET_ITEM(structure, i), path, next));
    path.pop_back();
  }
  const Ref tuple = bridge::NewTuple(std::span<const Ref>(items));
  return tuple && PyList_Check(structure) ? Ref::Steal(PySequence_List(tuple.get())) : tuple;
}

// Graphs run with autocast off. In eager, an op with no autocast rule leaves it on for the ops that it calls.
// Probes run on the CPU, whose autocast stands for a GPU's too.
bool AutocastReachesInside(const Program& program, const graph::aten::Call& call, const PythonCall& python,
                           const Probed& without_autocast, bool on_cuda) {
  if (python.op->HasKernelFor(on_cuda ? "AutocastCUDA" : "AutocastCPU")) return false;
  bridge::SetAutocastEnabled(true);
  const absl::StatusOr<Probed> probed = Probe(program, call, python);
  bridge::SetAutocastEnabled(false);
  const auto dtype = &graph::aten::Result::dtype;
  return !probed.ok() || !std::ranges::equal(probed->results, without_autocast.results, {}, dtype, dtype);
}

// Only the versions of inputs can be seen, and one flag speaks for all of a call's writes.
absl::Status NoteVersions(const Program& program, const Operator& op, absl::Span<const graph::aten::Result> results,
                          graph::aten::Call& call) {
  bool some_count = false;
  bool some_do_not = false;
  for (const int position : call.effects.written) {
    for (const TensorId id : TensorsIn(call.arguments[position])) {
      if (InputBehind(program, id) >= 0) (CountsAsNewVersion(op, position, results) ? some_count : some_do_not) = true;
    }
  }
  if (some_count && some_do_not) return absl::UnimplementedError("only some of its writes count as new versions");
  call.effects.bumps_versions &= !some_do_not;
  return absl::OkStatus();
}

}  // namespace

OpLog::OpLog(const bridge::Modes& modes) : inference_(modes.inference()) {
  recording_.default_dtype = static_cast<graph::DType>(modes.Get(bridge::Modes::kDefaultDtype));
  recording_.grad_enabled = modes.grad_enabled();
}

void OpLog::SetLocation(std::string_view file, int line) {
  std::vector<SourceLocation>& locations = recording_.locations;
  if (!locations.empty() && locations.back().line == line && locations.back().file == file) return;
  const bool last_is_used = !recording_.calls.empty() && recording_.calls.back().location + 1 == std::ssize(locations);
  if (locations.empty() || last_is_used) locations.emplace_back();
  locations.back().file = file;
  locations.back().line = line;
}

bool OpLog::WrittenSince(size_t first_call, PyObject* stand_in) const {
  const Program& program = recording_.program;
  const auto found = ids_.find(stand_in);
  if (found == ids_.end()) return false;
  for (const graph::aten::Call& call : program.calls().subspan(first_call)) {
    for (const TensorId id : WrittenTensors(call)) {
      if (program.tensor(id).storage == program.tensor(found->second).storage) return true;
    }
  }
  return false;
}

void OpLog::NoteIrreversible(const Pending& pending) {
  const Program& program = recording_.program;
  const graph::aten::Call& call = pending.call;
  if ((call.effects.external && !call.effects.written.empty()) ||
      (gave_input_history_ && MayFail(program, call, *pending.python.op))) {
    irreversible_end_ = call_count() + 1;
  }
  gave_input_history_ |=
      call.grad_enabled &&
      std::ranges::any_of(WrittenTensors(call), [&](TensorId id) { return InputBehind(program, id) >= 0; }) &&
      std::ranges::any_of(Operands(call), [&](TensorId id) { return RequiresGrad(entries_[id.index].stand_in); });
}

// The handler sees a `detach`, which is the same view but shares its version counter.
absl::Status OpLog::MarkUnversioned(PyObject* stand_in) {
  const absl::StatusOr<const Operator*> data = AtenOperator("data.default");
  if (!data.ok()) return data.status();
  if (recording_.calls.empty() || recording_.calls.back().op->name != "detach") {
    return absl::UnimplementedError("Tensor.data is not recorded as a view");
  }
  recording_.calls.back().op = *data;
  entries_[ids_.at(stand_in).index].unversioned = true;
  return absl::OkStatus();
}

absl::StatusOr<Ref> OpLog::AddInput(PyObject* tensor, const Layout* symbolic) {
  const absl::StatusOr<bridge::TensorFacts> facts = bridge::TensorFacts::Of(tensor);
  if (!facts.ok()) return facts.status();
  graph::aten::Tensor metadata{.dtype = static_cast<graph::DType>(bridge::ScalarTypeOf(facts->dtype())),
                               .layout = {.sizes = {facts->sizes().begin(), facts->sizes().end()},
                                          .strides = {facts->strides().begin(), facts->strides().end()}},
                               .device = facts->device()};
  if (symbolic != nullptr) metadata.layout = *symbolic;
  // Being a leaf is not guarded. It only decides whether a write is allowed, which autograd checks on each run.
  Gradient gradient = Gradient::kNone;
  if (facts->requires_grad()) {
    gradient = bridge::IsTrue(bridge::GetAttr(tensor, "is_leaf")) ? Gradient::kLeaf : Gradient::kWithHistory;
  }
  return AddInput(metadata, gradient, facts->is_inference());
}

absl::StatusOr<Ref> OpLog::AddInput(const graph::aten::Tensor& metadata, Gradient gradient, bool is_inference) {
  Ref stand_in = NewStandIn(metadata, gradient);
  if (!stand_in) return PythonFailure();
  const TensorId id =
      recording_.program.AddInput(metadata.dtype, metadata.layout.sizes, metadata.layout.strides, metadata.device);
  recording_.inputs.push_back({.is_inference = is_inference});
  const Entry traits = {.inference = is_inference, .began_with_gradient = gradient != Gradient::kNone};
  if (absl::Status status = Bind(id, stand_in, traits); !status.ok()) return status;
  return stand_in;
}

absl::StatusOr<Ref> OpLog::AddConstant(PyObject* tensor) {
  absl::StatusOr<Ref> stand_in = AddInput(tensor, nullptr);
  if (stand_in.ok()) recording_.inputs.back().constant = Ref::Borrow(tensor);
  return stand_in;
}

// A single number becomes a `full`, which kernels can hold in a register. Anything else is copied on each run.
absl::StatusOr<Ref> OpLog::LiftConstant(PyObject* tensor) {
  const absl::StatusOr<bridge::TensorFacts> facts = bridge::TensorFacts::Of(tensor);
  if (!facts.ok()) return facts.status();
  const bool is_number =
      facts->rank() == 0 && graph::IsComputable(static_cast<graph::DType>(bridge::ScalarTypeOf(facts->dtype())));
  const absl::StatusOr<const Operator*> op = AtenOperator(is_number ? "full.default" : "lift_fresh_copy.default");
  if (!op.ok()) return op.status();
  if (is_number) {
    const Ref args = bridge::NewTuple({bridge::NewIntegerTuple({}).get(), bridge::CallMethod(tensor, "item").get()});
    const Ref kwargs = args ? Ref::Steal(NewOptions(facts->dtype(), facts->device())) : Ref();
    return kwargs ? Record(**op, args.get(), kwargs.get()) : PythonFailure();
  }
  const absl::StatusOr<Ref> input = AddConstant(tensor);
  if (!input.ok()) return input.status();
  const Ref args = bridge::NewTuple({input->get()});
  return args ? Record(**op, args.get(), nullptr) : PythonFailure();
}

absl::StatusOr<TensorId> OpLog::IdOf(PyObject* tensor) {
  if (const auto found = ids_.find(tensor); found != ids_.end()) return found->second;
  if (IsStandIn(tensor)) return absl::UnimplementedError("a tensor belongs to another trace");
  const absl::StatusOr<Ref> lifted = LiftConstant(tensor);
  if (!lifted.ok()) return lifted.status();
  return ids_.at(lifted->get());
}

absl::Status OpLog::Bind(TensorId id, Ref stand_in, Entry traits) {
  if (!stand_in) return PythonFailure();
  ids_[stand_in.get()] = id;
  entries_.resize(recording_.program.num_tensors());
  traits.stand_in = std::move(stand_in);
  entries_[id.index] = std::move(traits);
  return absl::OkStatus();
}

absl::StatusOr<Ref> OpLog::Record(const Operator& op, PyObject* args, PyObject* kwargs) {
  // Composite ops ask this of their arguments, and only sizes decide it.
  if (op.name == "is_same_size" && Owns(PyTuple_GET_ITEM(args, 0)) && Owns(PyTuple_GET_ITEM(args, 1))) {
    const bool same =
        TensorOf(PyTuple_GET_ITEM(args, 0)).layout.sizes == TensorOf(PyTuple_GET_ITEM(args, 1)).layout.sizes;
    return Ref::Borrow(bridge::PyBoolean(same));
  }
  if (op.name == "lift_fresh") {
    PyObject* tensor = PyTuple_GET_ITEM(args, 0);
    return IsStandIn(tensor) ? Ref::Borrow(tensor) : LiftConstant(tensor);
  }
  const absl::StatusOr<Ref> unmasked = WithoutMasks(op, args);
  if (!unmasked.ok()) return unmasked.status();
  absl::StatusOr<Pending> pending = ReadCall(op, unmasked->get(), kwargs);
  if (!pending.ok()) return pending.status();
  absl::Status status = Infer(*pending);
  if (status.ok()) status = CheckWrites(pending->call);
  if (status.ok()) status = CheckNothingToSave(pending->call);
  if (status.ok()) status = CheckViews(recording_.program, pending->call, pending->results);
  if (!status.ok()) return status;
  PyObject* self = PyTuple_GET_SIZE(args) > 0 ? PyTuple_GET_ITEM(args, 0) : nullptr;
  const bool left_inference = !inference_ && Owns(self) && IsInference(self);
  if (op.changes_metadata && left_inference) {
    return absl::InvalidArgumentError("an inference tensor cannot be reshaped in place outside inference mode");
  }
  // Its result may be written, unlike any other view of an inference tensor.
  if (op.name == "detach" && left_inference) {
    return absl::UnimplementedError("it detaches an inference tensor outside inference mode");
  }
  if (op.name == "is_same_size") return pending->structure;
  NoteIrreversible(*pending);
  return Append(*std::move(pending));
}

absl::StatusOr<OpLog::Pending> OpLog::ReadCall(const Operator& op, PyObject* args, PyObject* kwargs) {
  Pending pending;
  pending.call.name = op.name;
  pending.call.grad_enabled = bridge::GradEnabled();
  pending.python.op = &op;
  pending.python.location = static_cast<int>(recording_.locations.size()) - 1;
  bool names_device = false;
  for (Py_ssize_t i = 0; i < std::ssize(op.parameters); ++i) {
    const Operator::Parameter& parameter = op.parameters[i];
    PyObject* passed = i < PyTuple_GET_SIZE(args) ? PyTuple_GET_ITEM(args, i) : nullptr;
    if (passed == nullptr && kwargs != nullptr) passed = PyDict_GetItem(kwargs, parameter.name);
    PyObject* value = passed != nullptr ? passed : parameter.default_value.get();
    if (value == nullptr) value = Py_None;
    const Ref decided = DecidedValue(value);
    if (decided) passed = value = decided.get();
    if ((parameter.written || op.is_view) && AnyTensor(value, [](PyObject* tensor) { return !IsStandIn(tensor); })) {
      return absl::UnimplementedError("it aliases a tensor that PyTorch made outside the dispatcher");
    }
    absl::StatusOr<Argument> argument = ToArgument(parameter, value, [&](PyObject* tensor) { return IdOf(tensor); });
    if (!argument.ok()) return argument.status();
    const bool is_symbolic = !sizes_.symbols().empty() && HasSymInt(value);
    if (is_symbolic && std::holds_alternative<graph::aten::HostConstant>(*argument)) {
      return absl::UnimplementedError("an argument mixes symbolic sizes with other values");
    }
    if (parameter.type == Operator::Parameter::Type::kDevice && value != Py_None) {
      // Another device may be current when the call is made again.
      pending.device = ToDevice(value).value_or(graph::aten::kCpu);
      if (pending.device != graph::aten::kCpu) passed = bridge::DeviceObject(pending.device);
      names_device = true;
    }
    for (const TensorId id : TensorsIn(*argument)) {
      if (!names_device && pending.device == graph::aten::kCpu) pending.device = recording_.program.tensor(id).device;
    }
    pending.python.arguments.push_back(Ref::Borrow(TensorsIn(*argument).empty() && !is_symbolic ? passed : Py_None));
    pending.call.arguments.push_back(*std::move(argument));
  }
  return pending;
}

absl::Status OpLog::Infer(Pending& pending) {
  using Verdict = graph::aten::Inference::Verdict;
  const Operator& op = *pending.python.op;
  graph::aten::Call& call = pending.call;
  if (DependsOnData(recording_.program, call, op)) {
    if (CanMeasure(op)) return InferByMeasuring(pending);
    return absl::UnimplementedError("its result depends on a tensor's data, which is unknown while tracing");
  }
  call.effects.written.clear();
  const graph::aten::OpRow* row = in_backward_ && op.row == nullptr ? op.gradient_row : op.row;
  if (row != nullptr && !HasEmptyOut(recording_.program, call, op)) {
    graph::aten::Inference inference =
        graph::aten::Infer(*row, recording_.program, call.arguments, recording_.default_dtype);
    if (inference.verdict == Verdict::kInvalid) return absl::InvalidArgumentError(inference.reason);
    if (inference.verdict == Verdict::kOk) {
      call.row = row;
      call.effects = std::move(inference.effects);
      pending.results = std::move(inference.results);
      pending.structure = StructureOf(op, call, pending.results.size());
      return pending.structure ? absl::OkStatus() : PythonFailure();
    }
    if (!inference.effects.bumps_versions) call.effects = std::move(inference.effects);
  }
  return InferByProbing(pending);
}

absl::Status OpLog::InferByProbing(Pending& pending) {
  const Operator& op = *pending.python.op;
  graph::aten::Effects& effects = pending.call.effects;
  if (op.name.starts_with("set_")) return absl::UnimplementedError("it replaces a tensor's storage");
  for (int i = 0; i < std::ssize(op.parameters) && effects.bumps_versions && !op.changes_metadata; ++i) {
    if (op.parameters[i].written && !TensorsIn(pending.call.arguments[i]).empty()) effects.written.push_back(i);
  }
  effects.random = op.is_random;
  effects.external = op.is_custom;
  // The probe gives each argument its own memory, so it misses eager's complaints about overlap.
  if (WritesAnAlias(recording_.program, pending.call)) {
    return absl::UnimplementedError("it writes memory that it reads");
  }

  if (!op.is_custom && !op.is_pointwise && HasGappyOut(recording_.program, pending.call, op)) {
    return absl::UnimplementedError("its `out` has gaps");
  }

  absl::StatusOr<Probed> probed = Probe(recording_.program, pending.call, pending.python);
  if (!probed.ok()) return probed.status();
  const bool on_cuda = pending.device != graph::aten::kCpu;
  if ((on_cuda ? cuda_autocast_ : cpu_autocast_) &&
      AutocastReachesInside(recording_.program, pending.call, pending.python, *probed, on_cuda)) {
    return absl::UnimplementedError("autocast changes what it does inside");
  }
  const bool only_restrides = op.changes_metadata && !op.name.starts_with("resize_");
  if (!probed->resized.empty() && !only_restrides) {
    // Nothing at run time would notice if the guess about the new strides were wrong.
    if (probed->is_guess) return absl::UnimplementedError("it resizes a tensor");
    for (const auto& [id, layout] : probed->resized) {
      if (absl::Status status = Reallocate(pending, id, layout); !status.ok()) return status;
    }
    return Infer(pending);
  }
  if (!IsRepeatableIfView(pending.call, probed->results)) return absl::UnimplementedError("it is more than a view");
  pending.results = std::move(probed->results);
  pending.structure = std::move(probed->returned);
  return NoteVersions(recording_.program, op, pending.results, pending.call);
}

// Follows an op that resizes an empty tensor, such as an `out=` one, by putting a new tensor behind its stand-in.
absl::Status OpLog::Reallocate(Pending& pending, TensorId id, const Layout& layout) {
  const Program& program = recording_.program;
  const graph::aten::Tensor old = program.tensor(id);
  // Factories return a `detach` of what they make, and nobody else holds the original.
  bool is_shared = false;
  for (int i = 0; i < program.num_tensors(); ++i) {
    PyObject* other = entries_[i].stand_in.get();
    is_shared |= program.tensor({i}).storage == old.storage && other != entries_[id.index].stand_in.get() &&
                 Py_REFCNT(other) > 1;
  }
  if (old.layout.elements() != 0 || InputBehind(program, id) >= 0 || is_shared || layout.offset != 0 ||
      (layout.elements() == 0 && layout.sizes == old.layout.sizes)) {
    return absl::UnimplementedError("it resizes a tensor");
  }
  const absl::StatusOr<const Operator*> empty = AtenOperator("empty_strided.default");
  if (!empty.ok()) return empty.status();
  const Ref args = bridge::NewTuple({bridge::NewIntegerTuple(Constants(layout.sizes)).get(),
                                     bridge::NewIntegerTuple(Constants(layout.strides)).get()});
  const Ref kwargs = args ? Ref::Steal(NewOptions(bridge::DtypeOf(static_cast<int>(old.dtype)), old.device)) : Ref();
  const absl::StatusOr<Ref> fresh = kwargs ? Record(**empty, args.get(), kwargs.get()) : PythonFailure();
  if (!fresh.ok()) return fresh.status();
  const TensorId new_id = ids_.extract(fresh->get()).mapped();
  for (Argument& argument : pending.call.arguments) {
    if (auto* one = std::get_if<TensorId>(&argument); one != nullptr && *one == id) *one = new_id;
    if (auto* list = std::get_if<graph::aten::TensorList>(&argument)) std::ranges::replace(*list, id, new_id);
  }
  Ref stand_in = entries_[id.index].stand_in;
  if (!Restride(stand_in.get(), layout)) return PythonFailure();
  return Bind(new_id, std::move(stand_in), FreshEntry());
}

absl::Status OpLog::CheckWrites(graph::aten::Call& call) const {
  const TensorIds written = WrittenTensors(call);
  const auto unversioned = std::ranges::count_if(written, [&](TensorId id) { return entries_[id.index].unversioned; });
  if (unversioned > 0) {
    if (unversioned < std::ssize(written)) return absl::UnimplementedError("only some writes go through Tensor.data");
    call.effects.bumps_versions = false;
  }
  for (const TensorId id : written) {
    if (std::ranges::count(frozen_, recording_.program.tensor(id).storage) > 0) {
      return absl::UnimplementedError("it writes to a tensor that has just been given a hook");
    }
    if (entries_[id.index].inference && !inference_) {
      return absl::InvalidArgumentError("an inference tensor cannot be written outside inference mode");
    }
  }
  return absl::OkStatus();
}

// Autograd refuses to save an inference tensor, but those that a graph makes become such only when they leave it.
absl::Status OpLog::CheckNothingToSave(const graph::aten::Call& call) const {
  const TensorIds operands = Operands(call);
  const auto made_in_inference = [&](TensorId id) {
    return entries_[id.index].inference && InputBehind(recording_.program, id) < 0;
  };
  const auto requires_grad = [&](TensorId id) { return RequiresGrad(entries_[id.index].stand_in); };
  if (call.grad_enabled && std::ranges::any_of(operands, made_in_inference) &&
      std::ranges::any_of(operands, requires_grad)) {
    return absl::UnimplementedError("it is differentiated, and takes a tensor made in inference mode");
  }
  return absl::OkStatus();
}

absl::StatusOr<Ref> OpLog::Append(Pending pending) {
  for (Result& result : pending.results) result.device = pending.device;
  const graph::aten::Call& call = recording_.program.AddCall(std::move(pending.call), pending.results);
  PythonCall& python = recording_.calls.emplace_back(std::move(pending.python));
  for (size_t i = 0; i < pending.results.size(); ++i) {
    const Result& result = pending.results[i];
    if (result.kind == Result::Kind::kArgument) continue;
    Entry source = result.kind == Result::Kind::kFresh
                       ? FreshEntry()
                       : entries_[std::get<TensorId>(call.arguments[result.argument]).index];
    source.unversioned |= ReturnsUnversionedViews(*python.op) && InputBehind(recording_.program, call.results[i]) >= 0;
    const bool restrided = result.kind == Result::Kind::kRestrided;
    if (restrided && !Restride(source.stand_in.get(), result.layout)) return PythonFailure();
    Ref stand_in = restrided ? source.stand_in : NewStandIn(recording_.program.tensor(call.results[i]));
    absl::Status status = Bind(call.results[i], std::move(stand_in), source);
    if (!status.ok()) return status;
  }
  ResultPath path;
  Ref returned = FillStructure(pending.structure.get(), path, [&](const ResultPath& at) {
    if (python.result_paths.size() == call.results.size()) return Ref();
    python.result_paths.push_back(at);
    return entries_[call.results[python.result_paths.size() - 1].index].stand_in;
  });
  bridge::DropException();
  if (!returned) return absl::UnimplementedError("it returns something other than tensors");
  return returned;
}

bool OpLog::NeedsGradients() const {
  const Program& program = recording_.program;
  const auto requires_grad = [&](TensorId id) { return RequiresGrad(entries_[id.index].stand_in); };
  const auto is_input = [&](TensorId id) { return std::ranges::find(program.inputs(), id) != program.inputs().end(); };
  bool differentiates = false;
  bool escapes =
      std::ranges::any_of(recording_.outputs, [&](TensorId id) { return requires_grad(id) && !is_input(id); });
  for (const graph::aten::Call& call : program.calls()) {
    if (!call.grad_enabled) continue;
    differentiates = differentiates || std::ranges::any_of(Operands(call), requires_grad);
    for (const TensorId id : WrittenTensors(call)) escapes |= InputBehind(program, id) >= 0 && requires_grad(id);
  }
  // Autograd also shows itself by refusing to save an inference tensor.
  return differentiates && (escapes || std::ranges::any_of(recording_.inputs, &ProgramInput::is_inference));
}

std::vector<bool> OpLog::RequiresGradByTensor() const {
  std::vector<bool> flags;
  flags.reserve(entries_.size());
  for (const Entry& entry : entries_) flags.push_back(RequiresGrad(entry.stand_in));
  for (const TensorId id : recording_.program.inputs()) flags[id.index] = entries_[id.index].began_with_gradient;
  return flags;
}

Recording OpLog::FinishAsItIs(absl::Span<const Ref> outputs) {
  for (const Ref& output : outputs) recording_.outputs.push_back(ids_.at(output.get()));
  return std::move(recording_);
}

absl::StatusOr<Recording> OpLog::Finish(absl::Span<PyObject* const> outputs) {
  for (PyObject* output : outputs) {
    const auto found = ids_.find(output);
    if (found == ids_.end()) return absl::InvalidArgumentError("an output is not a stand-in of this recording");
    recording_.outputs.push_back(found->second);
  }
  recording_.needs_gradients = recording_.needs_gradients || NeedsGradients();
  if (recording_.needs_gradients || recording_.HasMeasurements() || UsesCuda())
    recording_.requires_grad = RequiresGradByTensor();
  recording_.output_count = outputs.size();
  recording_.call_count = recording_.calls.size();

  std::vector<ProgramInput> all_inputs = std::exchange(recording_.inputs, {});
  std::vector<int> caller_numbers;  // Constants take no number.
  caller_numbers.reserve(all_inputs.size());
  for (int number = 0; const ProgramInput& input : all_inputs) caller_numbers.push_back(input.constant ? -1 : number++);
  for (const int kept : recording_.program.RemoveUnusedInputs(recording_.outputs)) {
    if (caller_numbers[kept] >= 0) recording_.used_inputs.push_back(caller_numbers[kept]);
    recording_.inputs.push_back(std::move(all_inputs[kept]));
  }
  SettleSymbols(recording_, sizes_);
  return std::move(recording_);
}

}  // namespace dynamo::tracer
