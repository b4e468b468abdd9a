#include "runtime/storage/graph_data.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"
#include "graph/aten/op_table.h"
#include "graph/size_context.h"
#include "runtime/storage/graph_checks.h"
#include "runtime/storage/size_data.h"
#include "tracer/recording/arguments.h"
#include "tracer/recording/compound.h"

namespace dynamo::runtime::storage {
namespace {

using bridge::Ref;
using graph::aten::Call;
using graph::aten::Program;
using graph::aten::TensorId;
using tracer::Compound;
using tracer::Operator;
using tracer::PythonCall;
using tracer::Recording;
using tracer::Region;

template <typename Container, typename Item>
Container To(const std::vector<Item>& items) {
  return Container(items.begin(), items.end());
}

Datum WriteId(TensorId id) { return id.valid() ? id.index : Datum(); }

Datum WriteDtype(graph::DType dtype) { return Ref::Borrow(bridge::DtypeOf(static_cast<int>(dtype))); }

graph::DType ReadDtype(const Datum& data) {
  const std::optional<graph::DType> dtype = graph::DTypeFromNumber(bridge::ScalarTypeOf(data.object().get()));
  if (!dtype) Refuse(absl::StrCat("this release knows no dtype ", bridge::Repr(data.object().get())));
  return *dtype;
}

Datum WriteTensor(const Program& program, TensorId id) {
  const auto& [dtype, layout, storage, device] = program.tensor(id);
  if (device != graph::aten::kCpu) Refuse("code for CUDA tensors cannot be stored");
  const TensorId base = program.storage(storage).base;
  return Datum::Dict({{"dtype", WriteDtype(dtype)},
                      {"sizes", Datum::List(layout.sizes, WriteSize)},
                      {"strides", Datum::List(layout.strides, WriteSize)},
                      {"offset", WriteSize(layout.offset)},
                      {"base", base != id ? WriteId(base) : Datum()}});
}

Datum WriteRegion(const Region& region) {
  return Datum::Dict({{"graph", WriteGraph(region.recording)},
                      {"operands", Datum::List(region.operands)},
                      {"requires_grad", Datum::List(region.requires_grad, [](bool flag) { return Datum(flag); })}});
}

Datum WriteCompound(const Call& call, const Compound& compound) {
  return Datum::Dict({{"operands", Datum::List(tracer::Operands(call), WriteId)},
                      {"leading", compound.leading},
                      {"regions", Datum::List(compound.regions, WriteRegion)},
                      {"function", compound.op.function}});
}

// An int or a list of them that the call's Python side does not hold. Otherwise absent.
Datum WriteSymbolicArgument(const graph::aten::Argument& argument) {
  if (const auto* symbolic = std::get_if<graph::aten::SymbolicInt>(&argument)) return WriteSize(symbolic->value);
  if (const auto* number = std::get_if<graph::Scalar>(&argument)) return number->AsInt();
  const auto* sizes = std::get_if<graph::Sizes>(&argument);
  return sizes != nullptr ? Datum::List(*sizes, WriteSize) : Datum();
}

// Adds the arguments that were passed, by the names of their parameters.
void WriteArguments(const Call& call, const PythonCall& python, Datum& data) {
  Datum values = Datum::Dict({});
  Datum tensors = Datum::Dict({});
  Datum sizes = Datum::Dict({});
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    PyObject* name = python.op->parameters[i].name;
    if (const auto* id = std::get_if<TensorId>(&call.arguments[i])) {
      tensors.Set(name, WriteId(*id));
    } else if (const auto* ids = std::get_if<graph::aten::TensorList>(&call.arguments[i])) {
      if (python.arguments[i]) tensors.Set(name, Datum::List(*ids, WriteId));
    } else if (const Datum size =
                   python.arguments[i].get() == Py_None ? WriteSymbolicArgument(call.arguments[i]) : Datum()) {
      sizes.Set(name, size);
    } else {
      values.Set(name, python.arguments[i]);
    }
  }
  data.Set("values", values);
  data.Set("tensors", tensors);
  if (PyDict_Size(sizes.object().get()) > 0) data.Set("sizes", sizes);
}

Datum WriteMeasurement(const tracer::Measurement& measurement) {
  return Datum::Dict({{"size", WriteSize(measurement.size)},
                      {"binds", measurement.binds},
                      {"conditions", Datum::List(measurement.conditions, WriteSizeCondition)}});
}

Datum WriteCall(const Call& call, const PythonCall& python) {
  const auto write_path = [](const tracer::ResultPath& path) { return Datum::List(path); };
  Datum data = Datum::Dict({{"op", python.op->qualified_name},
                            {"compound", python.compound ? WriteCompound(call, *python.compound) : Datum()},
                            {"results", Datum::List(call.results, WriteId)},
                            {"result_paths", Datum::List(python.result_paths, write_path)},
                            {"written", call.effects.written.empty() ? Datum() : Datum::List(call.effects.written)},
                            {"keeps_versions", call.effects.bumps_versions ? Datum() : true},
                            {"random", call.effects.random ? true : Datum()},
                            {"external", call.effects.external ? true : Datum()},
                            {"grad_enabled", call.grad_enabled ? true : Datum()},
                            {"measurement", python.measurement ? WriteMeasurement(*python.measurement) : Datum()},
                            {"opaque", call.row == nullptr ? true : Datum()},
                            {"location", python.location >= 0 ? python.location : Datum()}});
  if (!python.compound) WriteArguments(call, python, data);
  return data;
}

const Operator& FindOperator(const std::string& qualified_name) {
  const std::pair<std::string, std::string> scoped = absl::StrSplit(qualified_name, "::");
  const std::pair<std::string, std::string> name = absl::StrSplit(scoped.second, '.');
  const std::string overload = name.second.empty() ? "default" : name.second;
  const Ref found = bridge::Import("torch", absl::StrCat("ops.", scoped.first, ".", name.first, ".", overload));
  const Operator* op = found ? Operator::Of(found.get()) : nullptr;
  if (op != nullptr) return *op;
  bridge::DropException();
  Refuse(absl::StrCat("the op ", qualified_name, " is not registered; import the library that defines it first"));
}

// Regions are read by recursion, and a graph may claim to be its own region.
constexpr int kDeepestRegion = 100;

class GraphReader {
 public:
  explicit GraphReader(int depth) : depth_(depth) {}

  Recording Read(const Datum& data) && {
    if (depth_ > kDeepestRegion) Refuse("malformed data: graphs are nested too deeply");
    recording_.symbols = ReadSymbols(data.Find("symbols"));
    recording_.hints = data.Find("hints").Map(&Datum::Int);
    const auto is_in_range = [](graph::Size symbol, int64_t hint) {
      return symbol.range().min <= hint && hint <= symbol.range().max;
    };
    if (!std::ranges::equal(recording_.symbols, recording_.hints, is_in_range))
      Refuse("malformed data: a symbol has no hint in its range");
    graph::SizeContext sizes(recording_.symbols, recording_.hints);
    const graph::SizeContext::Scope scope(&sizes);
    for (const Datum& tensor : data["tensors"].Items()) AddTensor(tensor);
    for (const Datum& input : data["inputs"].Items()) AddInput(input);
    recording_.locations = data["locations"].Map([](const Datum& location) {
      return tracer::SourceLocation{location["file"].Text(), static_cast<int>(location["line"].Int())};
    });
    recording_.default_dtype = ReadDtype(data["default_dtype"]);
    recording_.grad_enabled = data["grad_enabled"].Bool();
    recording_.needs_gradients = data["needs_gradients"].Bool();
    recording_.requires_grad = data.Find("requires_grad").Map(&Datum::Bool);
    if (recording_.requires_grad.size() != tensors_.size()) recording_.requires_grad.clear();
    recording_.program = Program(tensors_, storages_, inputs_, {});  // All that inference reads.
    MadeTensors made(recording_.program);
    for (const TensorId id : inputs_) made.AddInput(id);
    std::vector<Call> calls = data["calls"].Map([this](const Datum& call) { return ReadCall(call); });
    for (const Call& call : calls) made.AddCall(call);
    recording_.outputs = ReadIds(data["outputs"]);
    for (const TensorId id : recording_.outputs) made.Use(id);
    recording_.output_count = recording_.outputs.size();
    recording_.call_count = calls.size();
    recording_.program = Program(std::move(tensors_), std::move(storages_), std::move(inputs_), std::move(calls));
    return std::move(recording_);
  }

 private:
  TensorId ReadId(const Datum& data) const { return {data.Index(tensors_.size())}; }
  std::vector<TensorId> ReadIds(const Datum& data) const {
    return data.Map([this](const Datum& id) { return ReadId(id); });
  }

  void AddTensor(const Datum& data) {
    graph::aten::Tensor tensor{
        .dtype = ReadDtype(data["dtype"]),
        .layout = {ReadSizes(data["sizes"], recording_.symbols), ReadSizes(data["strides"], recording_.symbols),
                   ReadSize(data["offset"], recording_.symbols)}};
    CheckLayout(tracer::Constants(tensor.layout.sizes, recording_.hints),
                tracer::Constants(tensor.layout.strides, recording_.hints), HintOf(tensor.layout.offset));
    if (const Datum base = data.Find("base")) {
      tensor.storage = tensors_[ReadId(base).index].storage;
    } else {
      tensor.storage = {static_cast<int32_t>(storages_.size())};
      storages_.push_back({.base = {static_cast<int32_t>(tensors_.size())}});
    }
    tensors_.push_back(std::move(tensor));
  }

  void AddInput(const Datum& data) {
    const TensorId id = ReadId(data["tensor"]);
    storages_[tensors_[id.index].storage.index].input = static_cast<int>(inputs_.size());
    inputs_.push_back(id);
    const Ref constant = data.Find("constant").object();
    if (constant && !bridge::IsTensor(constant.get())) Refuse("a constant of a graph is not a tensor");
    recording_.inputs.push_back({constant, data["inference"].Bool()});
    if (!constant) recording_.used_inputs.push_back(static_cast<int>(recording_.used_inputs.size()));
  }

  Call ReadCall(const Datum& data) {
    Call call{.grad_enabled = data.Find("grad_enabled").Bool(),
              .results = To<decltype(Call::results)>(ReadIds(data["results"]))};
    PythonCall& python = recording_.calls.emplace_back();
    if (const Datum compound = data.Find("compound")) {
      ReadCompound(data["op"], compound, call, python);
    } else {
      python.op = &FindOperator(data["op"].Text());
      ReadArguments(data["values"], data["tensors"], data.Find("sizes"), call, python);
    }
    call.name = python.op->name;
    if (python.op->changes_metadata && tracer::Operands(call).empty()) Refuse("a call in place needs a tensor");
    for (const Datum& position : data.Find("written").Items()) {
      call.effects.written.push_back(position.Index(call.arguments.size()));
    }
    call.effects.bumps_versions = !data.Find("keeps_versions").Bool();
    call.effects.random = data.Find("random").Bool();
    call.effects.external = data.Find("external").Bool();
    for (const Datum& path : data["result_paths"].Items()) {
      python.result_paths.push_back(To<tracer::ResultPath>(
          path.Map([](const Datum& index) { return index.Index(std::numeric_limits<int>::max()); })));
    }
    if (python.result_paths.size() != call.results.size()) Refuse("a call needs one path for each result");
    if (const Datum location = data.Find("location")) python.location = location.Index(recording_.locations.size());
    if (const Datum measurement = data.Find("measurement")) python.measurement = ReadMeasurement(measurement);
    if (!data.Find("opaque").Bool() && RowAgrees(*python.op, call)) call.row = python.op->row;
    return call;
  }

  tracer::Measurement ReadMeasurement(const Datum& data) const {
    tracer::Measurement measurement = {
        ReadSize(data["size"], recording_.symbols), data["binds"].Bool(),
        data["conditions"].Map([this](const Datum& each) { return ReadSizeCondition(each, recording_.symbols); })};
    const auto is_it = [&](graph::Size symbol) { return SameForm(symbol, measurement.size); };
    if (depth_ > 0 || (measurement.binds && std::ranges::none_of(recording_.symbols, is_it))) {
      Refuse("malformed data: a measurement has no symbol of its own");
    }
    return measurement;
  }

  void ReadArguments(const Datum& values, const Datum& tensors, const Datum& sizes, Call& call,
                     PythonCall& python) const {
    const auto no_tensor = [](PyObject*) -> absl::StatusOr<TensorId> {
      return absl::InvalidArgumentError("a tensor is among the plain arguments of a call");
    };
    for (const Operator::Parameter& parameter : python.op->parameters) {
      if (const Datum ids = tensors.Find(parameter.name)) {
        call.arguments.push_back(ReadTensorArgument(ids));
        python.arguments.push_back(Ref::Borrow(Py_None));
        continue;
      }
      if (const Datum size = sizes ? sizes.Find(parameter.name) : Datum()) {
        call.arguments.push_back(ReadSymbolicArgument(size));
        python.arguments.push_back(Ref::Borrow(Py_None));
        continue;
      }
      const Ref& passed = python.arguments.emplace_back(values.Find(parameter.name).object());
      if (passed) CheckNesting(passed.get());
      PyObject* value = passed ? passed.get() : parameter.default_value.get();
      call.arguments.push_back(OrRefuse(tracer::ToArgument(parameter, value != nullptr ? value : Py_None, no_tensor)));
    }
    const auto given = std::ranges::count_if(python.arguments, [](const Ref& passed) { return passed.get(); });
    if (given != PyDict_Size(values.object().get()) + PyDict_Size(tensors.object().get()) +
                     (sizes ? PyDict_Size(sizes.object().get()) : 0)) {
      Refuse(absl::StrCat("the parameters of the op ", python.op->qualified_name, " have changed"));
    }
  }

  graph::aten::Argument ReadSymbolicArgument(const Datum& data) const {
    if (PyList_Check(data.object().get())) return ReadSizes(data, recording_.symbols);
    const graph::Size size = ReadSize(data, recording_.symbols);
    if (size.is_constant()) return graph::Scalar::FromInt(size.constant());
    return graph::aten::SymbolicInt{size};
  }

  graph::aten::Argument ReadTensorArgument(const Datum& data) const {
    if (!PyList_Check(data.object().get())) return ReadId(data);
    return data.Map([this](const Datum& id) { return id.object().get() == Py_None ? TensorId{} : ReadId(id); });
  }

  void ReadCompound(const Datum& name, const Datum& data, Call& call, PythonCall& python) const {
    const std::vector<TensorId> operands = ReadIds(data["operands"]);
    python.compound = std::make_shared<Compound>();
    Compound& compound = *python.compound;
    compound.kind = static_cast<Compound::Kind>(name.Among(Compound::kNames, "compound call"));
    compound.leading = data["leading"].Index(operands.size() + 1);
    compound.regions = data["regions"].Map([&](const Datum& region) { return ReadRegion(region, operands); });
    if (compound.kind == Compound::Kind::kAutograd) compound.op.overload = data["function"].object();
    compound.op.function = compound.op.overload;
    compound.op.name = compound.op.qualified_name = name.Text();
    compound.op.parameters.resize(operands.size());
    CheckCompound(compound);
    python.op = &compound.op;
    python.arguments.assign(operands.size(), Ref::Borrow(Py_None));
    call.arguments.assign(operands.begin(), operands.end());
    for (const Region& region : compound.regions) {
      if (!SameForms(region.recording.symbols, recording_.symbols))
        Refuse("malformed data: a region has other symbols");
    }
    tracer::PassSymbols(recording_.symbols, recording_.hints, call, python);
  }

  Region ReadRegion(const Datum& data, const std::vector<TensorId>& operands) const {
    Region region{.recording = GraphReader(depth_ + 1).Read(data["graph"]),
                  .requires_grad = data["requires_grad"].Map(&Datum::Bool)};
    for (const Datum& position : data["operands"].Items()) {
      region.operands.push_back(position.Index(operands.size()));
      region.sources.push_back(operands[region.operands.back()]);
    }
    return region;
  }

  bool RowAgrees(const Operator& op, const Call& call) const {
    if (op.row == nullptr) return false;
    const graph::aten::Inference inference =
        graph::aten::Infer(*op.row, recording_.program, call.arguments, recording_.default_dtype);
    const auto is_stored = [&](const graph::aten::Result& result, TensorId id) { return IsStored(call, result, id); };
    return inference.verdict == graph::aten::Inference::Verdict::kOk &&
           inference.effects.written == call.effects.written &&
           std::ranges::equal(inference.results, call.results, is_stored);
  }

  bool IsStored(const Call& call, const graph::aten::Result& result, TensorId id) const {
    using Kind = graph::aten::Result::Kind;
    const graph::aten::Tensor& stored = tensors_[id.index];
    const bool looks_alike = result.dtype == stored.dtype && result.layout == stored.layout;
    if (result.kind == Kind::kFresh) {
      return looks_alike && storages_[stored.storage.index].base == id &&
             std::ranges::count(tracer::Operands(call), id) == 0;
    }
    const auto* source = std::get_if<TensorId>(&call.arguments[result.argument]);
    if (source == nullptr) return false;
    return result.kind == Kind::kArgument ? id == *source
                                          : looks_alike && stored.storage == tensors_[source->index].storage;
  }

  const int depth_;
  Recording recording_;
  std::vector<graph::aten::Tensor> tensors_;
  std::vector<graph::aten::Storage> storages_;
  std::vector<TensorId> inputs_;
};

std::vector<int> Positions(size_t count) {
  std::vector<int> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

}  // namespace

Datum WriteGraph(const Recording& recording) {
  const Program& program = recording.program;
  const auto write_tensor = [&](int i) { return WriteTensor(program, {i}); };
  const auto write_input = [&](int i) {
    return Datum::Dict({{"tensor", WriteId(program.inputs()[i])},
                        {"constant", recording.inputs[i].constant},
                        {"inference", recording.inputs[i].is_inference}});
  };
  const auto write_call = [&](int i) { return WriteCall(program.calls()[i], recording.calls[i]); };
  const auto write_location = [](const tracer::SourceLocation& location) {
    return Datum::Dict({{"file", location.file}, {"line", location.line}});
  };
  return Datum::Dict(
      {{"tensors", Datum::List(Positions(program.num_tensors()), write_tensor)},
       {"inputs", Datum::List(Positions(program.inputs().size()), write_input)},
       {"calls", Datum::List(Positions(program.calls().size()), write_call)},
       {"outputs", Datum::List(recording.outputs, WriteId)},
       {"locations", Datum::List(recording.locations, write_location)},
       {"default_dtype", WriteDtype(recording.default_dtype)},
       {"grad_enabled", recording.grad_enabled},
       {"symbols", WriteSymbols(recording.symbols)},
       {"hints", recording.hints.empty() ? Datum() : Datum::List(recording.hints)},
       {"requires_grad", recording.requires_grad.empty()
                             ? Datum()
                             : Datum::List(recording.requires_grad, [](bool flag) { return Datum(flag); })},
       {"needs_gradients", recording.needs_gradients}});
}

Recording ReadGraph(const Datum& data) { return GraphReader(/*depth=*/0).Read(data); }

}  // namespace dynamo::runtime::storage
