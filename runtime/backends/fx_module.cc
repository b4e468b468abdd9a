#include "runtime/backends/fx_module.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "bridge/torch/cuda.h"
#include "bridge/torch/python_api.h"
#include "graph/size_context.h"
#include "runtime/backends/interpreter.h"

namespace dynamo::runtime {
namespace {

using bridge::CallMethod;
using bridge::NewString;
using bridge::NewTuple;
using bridge::Ref;
using graph::aten::TensorId;

// Where the value of a symbol can be read.
struct SymbolPlace {
  TensorId input;
  const char* method = nullptr;
  int64_t dim = 0;
};

std::optional<SymbolPlace> FindSymbol(const graph::aten::Program& program, graph::Size symbol) {
  for (const TensorId id : program.inputs()) {
    const graph::aten::Layout& layout = program.tensor(id).layout;
    for (int dim = 0; dim < layout.rank(); ++dim) {
      if (SameForm(layout.sizes[dim], symbol)) return SymbolPlace{id, "size", dim};
      if (SameForm(layout.strides[dim], symbol)) return SymbolPlace{id, "stride", dim};
    }
  }
  return std::nullopt;
}

bool NeedsPlaceholder(const tracer::Recording& recording, graph::Size symbol) {
  return !FindSymbol(recording.program, symbol) && !recording.IsMeasured(symbol);
}

bool SetExample(const Ref& node, const Ref& example) {
  const Ref meta = example ? bridge::GetAttr(node.get(), "meta") : Ref();
  return meta && PyMapping_SetItemString(meta.get(), "example_value", example.get()) == 0;
}

// FX keeps the source of every module in two tables for ever. This has both forget it when its code dies, if it can.
void FreeSourceWithCode(PyObject* module) {
  const Ref forward = bridge::GetAttr(bridge::AsObject(Py_TYPE(module)), "forward");
  const Ref code = forward ? bridge::GetAttr(forward.get(), "__code__") : Ref();
  const Ref key = code ? bridge::GetAttr(code.get(), "co_filename") : Ref();
  const Ref finalize = key ? bridge::Import("weakref", "finalize") : Ref();
  const Ref lines = finalize ? bridge::Import("linecache", "cache") : Ref();
  PyObject* sources = lines ? bridge::TorchAttr("fx.graph_module._loader.eval_cache") : nullptr;
  for (PyObject* table : {lines.get(), sources}) {
    const Ref pop = sources != nullptr ? bridge::GetAttr(table, "pop") : Ref();
    if (!pop || !bridge::Call(finalize.get(), {code.get(), pop.get(), key.get(), Py_None})) break;
  }
  bridge::DropException();
}

// Methods return false or null with the Python error set.
class FxBuilder {
 public:
  FxBuilder(const tracer::Recording& recording, PyObject* fake_mode)
      : recording_(recording),
        fake_mode_(fake_mode),
        nodes_(recording.program.num_tensors()),
        grad_enabled_(recording.grad_enabled) {}

  Ref Build(absl::Span<const TensorId> outputs) {
    if (!graph_ || !constants_ || !AddInputs()) return {};
    for (const int position : NeededCalls(recording_)) {
      if (!SetGradMode(recording_.program.calls()[position].grad_enabled) || !AddCall(position)) return {};
    }
    std::vector<Ref> results;
    for (const TensorId id : outputs) results.push_back(nodes_[id.index]);
    if (!SetGradMode(recording_.grad_enabled) ||
        !CallMethod(graph_.get(), "output", {NewTuple(std::span<const Ref>(results)).get()})) {
      return {};
    }
    Ref module = bridge::Call(bridge::Import("torch.fx", "GraphModule").get(), {constants_.get(), graph_.get()});
    if (module) FreeSourceWithCode(module.get());
    return module;
  }

 private:
  // FX wants all placeholders first.
  bool AddInputs() {
    for (const bool constants : {false, true}) {
      if (constants && !AddSymbolInputs()) return false;
      for (int count = 0, i = 0; i < std::ssize(recording_.inputs); ++i) {
        const Ref& constant = recording_.inputs[i].constant;
        if (static_cast<bool>(constant) != constants) continue;
        const Ref name = NewString(absl::StrCat(constants ? "constant" : "arg", count++));
        Ref& node = nodes_[recording_.program.inputs()[i].index];
        node = CallMethod(graph_.get(), constants ? "get_attr" : "placeholder", {name.get()});
        if (!node || !Annotate(node, recording_.program.inputs()[i])) return false;
        if (constants && PyDict_SetItem(constants_.get(), name.get(), constant.get()) < 0) return false;
      }
    }
    return true;
  }

  bool AddSymbolInputs() {
    return std::ranges::all_of(recording_.symbols, [&](graph::Size symbol) {
      return !NeedsPlaceholder(recording_, symbol) ||
             NoteSize(symbol, CallMethod(graph_.get(), "placeholder", {NewString(symbol.ToString()).get()}));
    });
  }

  Ref NoteSize(graph::Size size, const Ref& node) {
    const bool noted =
        node && (fake_mode_ == nullptr || SetExample(node, bridge::NewInt(Evaluate(size, recording_.hints))));
    return noted ? sizes_[size] = node : Ref();
  }

  // An int, or the node that computes it.
  Ref SizeNode(graph::Size size) {
    if (size.is_constant()) return bridge::NewInt(size.constant());
    if (const auto known = sizes_.find(size); known != sizes_.end()) return known->second;
    const auto apply = [&](const char* module, const char* name, graph::Size a, graph::Size b) {
      const Ref first = SizeNode(a);
      return NoteSize(size, AddNode(bridge::Import(module, name).get(), NewTuple({first.get(), SizeNode(b).get()})));
    };
    const auto& [coefficient, atom] = size.terms().back();
    const graph::Size last = size.offset() != 0 ? size.offset() : atom->self * coefficient;
    if (!SameForm(last, size)) return apply("operator", "add", size - last, last);
    if (coefficient != 1) return apply("operator", "mul", atom->self, coefficient);
    if (const std::optional<SymbolPlace> place = FindSymbol(recording_.program, size)) {
      const Ref args = NewTuple({nodes_[place->input.index].get(), bridge::NewInt(place->dim).get()});
      return NoteSize(size, CallMethod(graph_.get(), "call_method", {NewString(place->method).get(), args.get()}));
    }
    constexpr const char* kFunctions[] = {"", "mul", "floordiv", "mod", "sym_min", "sym_max"};  // By graph::Atom::Kind.
    return apply(atom->kind < graph::Atom::Kind::kMin ? "operator" : "torch",
                 kFunctions[static_cast<size_t>(atom->kind)], atom->lhs, atom->rhs);
  }

  Ref AddNode(PyObject* function, const Ref& args, PyObject* kwargs = Py_None) {
    return CallMethod(graph_.get(), "call_function", {function, args.get(), kwargs});
  }

  bool SetGradMode(bool enabled) {
    if (enabled == grad_enabled_) return true;
    grad_enabled_ = enabled;
    return static_cast<bool>(
        AddNode(bridge::TorchAttr("_C._set_grad_enabled"), NewTuple({bridge::PyBoolean(enabled)})));
  }

  bool AddCall(int position) {
    const graph::aten::Call& call = recording_.program.calls()[position];
    const tracer::PythonCall& python = recording_.calls[position];
    const auto [args, kwargs] = tracer::BuildArguments(
        call, python, [&](TensorId id) { return nodes_[id.index].get(); },
        [&](graph::Size size) { return SizeNode(size); });
    const Ref node = AddNode(python.op->overload.get(), args, kwargs ? kwargs.get() : Py_None);
    if (!node || !SetStackTrace(node, python.location)) return false;
    for (size_t k = 0; k < call.results.size(); ++k) {
      Ref result = node;
      for (const int index : python.result_paths[k]) {
        result = AddNode(getitem_.get(), NewTuple({result.get(), bridge::NewInt(index).get()}));
      }
      if (!result || !Annotate(result, call.results[k])) return false;
      nodes_[call.results[k].index] = result;
    }
    if (python.measurement && !AddMeasurement(call, *python.measurement, node)) return false;
    const bool returns_sequence = !call.results.empty() && python.result_paths[0].size() == 1;
    return !returns_sequence || AnnotateSequence(node, call, python);
  }

  bool AddMeasurement(const graph::aten::Call& call, const tracer::Measurement& measurement, const Ref& node) {
    const Ref zero = bridge::NewInt(0);
    const Ref value =
        call.results.empty()
            ? AddNode(bridge::TorchAttr("sym_int"), NewTuple({node.get()}))
            : CallMethod(graph_.get(), "call_method",
                         {NewString("size").get(), NewTuple({nodes_[call.results[0].index].get(), zero.get()}).get()});
    const auto check = [&](const char* comparison, const Ref& a, const Ref& b) {
      const Ref holds = AddNode(bridge::Import("operator", comparison).get(), NewTuple({a.get(), b.get()}));
      return static_cast<bool>(AddNode(bridge::TorchAttr("_check"), NewTuple({holds.get()})));
    };
    if (!(measurement.binds ? static_cast<bool>(NoteSize(measurement.size, value))
                            : check("eq", value, SizeNode(measurement.size)))) {
      return false;
    }
    constexpr const char* kComparisons[] = {"eq", "ne", "ge"};  // By graph::Condition::Relation.
    return std::ranges::all_of(measurement.conditions, [&](const graph::Condition& condition) {
      return condition.size.is_constant() ||
             check(kComparisons[static_cast<size_t>(condition.relation)], SizeNode(condition.size), zero);
    });
  }

  Ref Hints(graph::SizeSpan sizes) const { return bridge::NewIntegerTuple(tracer::Constants(sizes, recording_.hints)); }

  Ref ExampleOf(TensorId id) const {
    const graph::aten::Tensor& tensor = recording_.program.tensor(id);
    const Ref args = NewTuple({Hints(tensor.layout.sizes).get(), Hints(tensor.layout.strides).get()});
    const Ref kwargs = args ? Ref::Steal(Py_BuildValue(
                                  "{sOss}", "dtype", bridge::DtypeOf(static_cast<int>(tensor.dtype)), "device", "meta"))
                            : Ref();
    Ref meta = kwargs ? Ref::Steal(PyObject_Call(bridge::TorchAttr("empty_strided"), args.get(), kwargs.get())) : Ref();
    if (!meta || fake_mode_ == Py_None) return meta;
    return bridge::Call(bridge::TorchAttr("_subclasses.FakeTensor"),
                        {fake_mode_, meta.get(), bridge::DeviceObject(tensor.device)});
  }

  bool Annotate(const Ref& node, TensorId id) const { return fake_mode_ == nullptr || SetExample(node, ExampleOf(id)); }

  bool AnnotateSequence(const Ref& node, const graph::aten::Call& call, const tracer::PythonCall& python) const {
    if (fake_mode_ == nullptr) return true;
    std::vector<Ref> examples;
    for (size_t k = 0; k < call.results.size(); ++k) {
      if (python.result_paths[k].size() != 1) return true;
      examples.resize(python.result_paths[k][0], Ref::Borrow(Py_None));
      if (!examples.emplace_back(ExampleOf(call.results[k]))) return false;
    }
    return SetExample(node, NewTuple(std::span<const Ref>(examples)));
  }

  bool SetStackTrace(const Ref& node, int location) {
    if (location < 0) return true;
    const auto& [file, line] = recording_.locations[location];
    const Ref source = bridge::Call(getline_.get(), {NewString(file).get(), bridge::NewInt(line).get()});
    if (!source) return false;
    // FX reads only what has the form of a traceback.
    const Ref text = NewString(absl::StrCat("  File \"", file, "\", line ", line, ", in <traced>\n    ",
                                            absl::StripAsciiWhitespace(bridge::Str(source.get())), "\n"));
    return text && PyObject_SetAttrString(node.get(), "stack_trace", text.get()) == 0;
  }

  const tracer::Recording& recording_;
  PyObject* fake_mode_;
  const Ref getitem_ = bridge::Import("operator", "getitem");
  const Ref getline_ = bridge::Import("linecache", "getline");
  const Ref constants_ = Ref::Steal(PyDict_New());
  const Ref graph_ = bridge::Call(bridge::Import("torch.fx", "Graph").get());
  std::vector<Ref> nodes_;  // By TensorId.
  absl::flat_hash_map<graph::Size, Ref> sizes_;
  bool grad_enabled_;
};

}  // namespace

std::vector<PyObject*> FxArguments(const tracer::Recording& recording, PyObject* const* passed) {
  std::vector<PyObject*> arguments(passed, passed + recording.used_inputs.size());
  for (size_t i = 0; i < recording.symbols.size(); ++i) {
    if (NeedsPlaceholder(recording, recording.symbols[i]))
      arguments.push_back(passed[recording.used_inputs.size() + i]);
  }
  return arguments;
}

Ref BuildFxModule(const tracer::Recording& recording, absl::Span<const TensorId> outputs, PyObject* fake_mode) {
  return FxBuilder(recording, fake_mode).Build(outputs);
}

}  // namespace dynamo::runtime
