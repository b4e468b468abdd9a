#include "runtime/backends/control_flow.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "bridge/torch/python_api.h"
#include "runtime/backends/backends.h"
#include "runtime/backends/interpreter.h"
#include "runtime/backends/training/training_graph.h"
#include "tracer/recording/compound.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;
using tracer::Compound;
using Tensors = std::vector<Ref>;

Ref TupleOf(const Tensors& tensors) { return bridge::NewTuple(std::span<const Ref>(tensors)); }

Tensors ItemsOf(PyObject* tuple) {
  Tensors items;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); ++i) items.push_back(Ref::Borrow(PyTuple_GET_ITEM(tuple, i)));
  return items;
}

class RegionRunner {
 public:
  RegionRunner(tracer::Region region, RegionCode code)
      : operands_(std::move(region.operands)), recording_(std::move(region.recording)) {
    const bool external =
        std::ranges::any_of(recording_.program.calls(), [](const auto& call) { return call.effects.external; });
    // The interpreter lets every exception through, which custom ops and a checkpoint's early stop rely on.
    if (code == RegionCode::kNative && !recording_.needs_gradients && !external) {
      native_ = CompileNative(recording_);
    } else {
      LinkControlFlow(recording_, code);
      interpreter_ = code == RegionCode::kNative && recording_.needs_gradients
                         ? std::make_unique<Interpreter>(recording_, CompilePieces(recording_).stretches)
                         : std::make_unique<Interpreter>(recording_, NeededCalls(recording_));
    }
  }

  // The tuple of the region's outputs, or null with the Python error set.
  Ref Run(const Tensors& arguments) const { return native_ != nullptr ? RunNative(arguments) : Interpret(arguments); }

 private:
  std::span<const Ref> Symbols(const Tensors& arguments) const {
    return std::span(arguments).last(recording_.symbols.size());
  }

  Ref RunNative(const Tensors& arguments) const {
    std::vector<PyObject*> inputs;
    inputs.reserve(operands_.size());
    for (const int position : operands_) inputs.push_back(arguments[position].get());
    for (const Ref& symbol : Symbols(arguments)) inputs.push_back(symbol.get());
    Ref outputs = Ref::Steal(PyTuple_New(std::ssize(recording_.outputs)));
    if (!outputs) return {};
    const RunResult result = native_->Run(inputs.data(), PySequence_Fast_ITEMS(outputs.get()));
    if (result == RunResult::kRerunEagerly) PyErr_SetString(PyExc_RuntimeError, "an operation failed on its data");
    return result == RunResult::kOk ? outputs : Ref();
  }

  Ref Interpret(const Tensors& arguments) const {
    Tensors tensors(recording_.program.num_tensors());
    for (size_t i = 0; i < operands_.size(); ++i) {
      tensors[recording_.program.inputs()[i].index] = arguments[operands_[i]];
    }
    tracer::SymbolValues symbols;
    for (const Ref& symbol : Symbols(arguments)) symbols.push_back(bridge::ToInteger(symbol));
    if (interpreter_->Run(tensors, symbols, /*undo_limit=*/0)) return {};
    Tensors outputs;
    for (const graph::aten::TensorId id : recording_.outputs) outputs.push_back(tensors[id.index]);
    return TupleOf(outputs);
  }

  const std::vector<int> operands_;
  tracer::Recording recording_;
  std::unique_ptr<CompiledGraph> native_;
  std::unique_ptr<Interpreter> interpreter_;
};

// What a compound call's function does. A capsule owns it. Methods return null with the Python error set.
class ControlFlow {
 public:
  ControlFlow(Compound& compound, RegionCode code) : kind_(compound.kind), leading_(compound.leading) {
    for (tracer::Region& region : std::exchange(compound.regions, {})) {
      regions_.push_back(std::make_unique<RegionRunner>(std::move(region), code));
    }
  }

  static Ref NewFunction(std::unique_ptr<ControlFlow> flow) {
    static PyMethodDef definition = {"control_flow", Call, METH_VARARGS, nullptr};
    static PyObject* const module = bridge::Intern("cdynamo");
    const Ref capsule = Ref::Steal(PyCapsule_New(flow.release(), nullptr, [](PyObject* self) { delete Of(self); }));
    return capsule ? Ref::Steal(PyCFunction_NewEx(&definition, capsule.get(), module)) : Ref();
  }

 private:
  static const ControlFlow* Of(PyObject* capsule) {
    return static_cast<ControlFlow*>(PyCapsule_GetPointer(capsule, nullptr));
  }

  static PyObject* Call(PyObject* capsule, PyObject* args) {
    const ControlFlow& flow = *Of(capsule);
    switch (flow.kind_) {
      case Compound::Kind::kCond:
        return flow.Cond(ItemsOf(args)).release();
      case Compound::Kind::kWhile:
        return flow.While(ItemsOf(args)).release();
      case Compound::Kind::kMap:
      case Compound::Kind::kScan:
        return flow.Map(ItemsOf(args)).release();
      default:
        return flow.Checkpoint(capsule, ItemsOf(args)).release();
    }
  }

  Ref Cond(const Tensors& arguments) const {
    const int truth = PyObject_IsTrue(arguments[0].get());
    return truth < 0 ? Ref() : regions_[truth > 0 ? 0 : 1]->Run(arguments);
  }

  Ref While(Tensors arguments) const {
    while (true) {
      const Ref condition = PyErr_CheckSignals() == 0 ? regions_[0]->Run(arguments) : Ref();
      const int truth = condition ? PyObject_IsTrue(PyTuple_GET_ITEM(condition.get(), 0)) : -1;
      if (truth == 0) return bridge::NewTuple(std::span<const Ref>(arguments).first(leading_));
      const Ref next = truth > 0 ? regions_[1]->Run(arguments) : Ref();
      if (!next) return {};
      std::ranges::move(ItemsOf(next.get()), arguments.begin());
    }
  }

  Ref Map(Tensors arguments) const {
    static PyObject* const stack = bridge::TorchAttr("stack");
    const bool scans = kind_ == Compound::Kind::kScan;
    const int mapped = leading_ / (scans ? 3 : 2);
    const std::span rows = std::span(arguments).subspan(scans ? mapped : 0, mapped);
    const std::span whole = std::span(arguments).subspan(leading_ - mapped, mapped);
    const Py_ssize_t count = PyObject_Length(whole[0].get());
    std::vector<Tensors> columns;
    for (int i = 0; scans && i < mapped; ++i) columns.push_back({arguments[i]});
    for (Py_ssize_t row = scans ? 1 : 0; row < count; ++row) {
      for (int i = 0; i < mapped; ++i) {
        rows[i] = bridge::CallMethod(whole[i].get(), "__getitem__", {bridge::NewInt(row).get()});
        if (!rows[i]) return {};
      }
      const Ref outputs = PyErr_CheckSignals() == 0 ? regions_[0]->Run(arguments) : Ref();
      if (!outputs) return {};
      if (scans) std::ranges::move(ItemsOf(outputs.get()), arguments.begin());
      columns.resize(PyTuple_GET_SIZE(outputs.get()));
      for (size_t k = 0; Ref& output : ItemsOf(outputs.get())) columns[k++].push_back(std::move(output));
    }
    Tensors results;
    for (const Tensors& column : columns) {
      results.push_back(bridge::CallMethod(bridge::Call(stack, {TupleOf(column).get()}).get(), "contiguous"));
      if (!results.back()) return {};
    }
    return TupleOf(results);
  }

  // `self` holds the capsule and all the call's operands. The leading ones are given anew for each run.
  static PyObject* RunCheckpointed(PyObject* self, PyObject* leading) {
    Tensors arguments = ItemsOf(PyTuple_GET_ITEM(self, 1));
    std::ranges::move(ItemsOf(leading), arguments.begin());
    return Of(PyTuple_GET_ITEM(self, 0))->regions_[0]->Run(arguments).release();
  }

  Ref Checkpoint(PyObject* capsule, Tensors arguments) const {
    // The function under the wrapper that keeps PyTorch's compiler out, and that would import it.
    static PyObject* const checkpoint = bridge::TorchAttr("utils.checkpoint.checkpoint.__wrapped__");
    static PyMethodDef body = {"checkpointed", RunCheckpointed, METH_VARARGS, nullptr};
    // Only the checkpoint may hold the leading operands, so that hooks on saved tensors can move them elsewhere.
    Tensors leading(leading_, Ref::Borrow(Py_None));
    std::ranges::swap_ranges(leading, arguments);
    const Ref self = bridge::NewTuple({capsule, TupleOf(arguments).get()});
    if (!self) return {};
    leading.insert(leading.begin(), Ref::Steal(PyCFunction_New(&body, self.get())));
    const Ref args = TupleOf(leading);
    const Ref kwargs = args ? Ref::Steal(Py_BuildValue("{sO}", "use_reentrant", Py_False)) : Ref();
    return kwargs ? Ref::Steal(PyObject_Call(checkpoint, args.get(), kwargs.get())) : Ref();
  }

  const Compound::Kind kind_;
  const int leading_;
  std::vector<std::unique_ptr<RegionRunner>> regions_;
};

}  // namespace

void LinkControlFlow(tracer::Recording& recording, RegionCode code) {
  for (const tracer::PythonCall& call : recording.calls) {
    if (call.compound == nullptr || call.compound->op.function) continue;
    Compound& compound = *call.compound;
    compound.op.overload = compound.op.function =
        ControlFlow::NewFunction(std::make_unique<ControlFlow>(compound, code));
  }
}

}  // namespace dynamo::runtime
