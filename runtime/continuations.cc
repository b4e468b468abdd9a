#include "runtime/continuations.h"

#include <algorithm>

#include "bridge/python/c_function.h"
#include "tracer/code.h"

namespace dynamo::runtime {
namespace {

using bridge::Ref;

// Makes `(factory, index, state)`. No frame of the user's can return that, since none can reach the factory.
PyObject* MakeState(PyObject* /*self*/, PyObject* pair) {
  return bridge::NewTuple({bridge::CFunction<MakeState>(), PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1)})
      .release();
}

PyObject* StateFactory() { return bridge::CFunction<MakeState>(); }

// Every site but the start has one.
const bytecode::ResumePoint& PointOf(const Site& site) {
  return *site.point;  // NOLINT(bugprone-unchecked-optional-access)
}

Ref Generate(CodeState& code, Site& site, bool single_step) {
  const tracer::DecodedCode& original = *tracer::Decoded(code.code());
  const bytecode::ResumePoint& point = PointOf(site);
  const absl::StatusOr<bytecode::Continuation> continuation =
      single_step ? bytecode::MakeSingleStep(original.code, point) : bytecode::MakeContinuation(original.code, point);
  if (!continuation.ok()) {
    PyErr_Format(PyExc_SystemError, "cdynamo cannot resume %s: %s", DescribeCode(*code.code()).c_str(),
                 std::string(continuation.status().message()).c_str());
    return {};
  }
  Ref generated = tracer::MakeCodeObject(original, *continuation, StateFactory());
  CodeState* state = generated ? CodeState::Of(reinterpret_cast<PyCodeObject*>(generated.get())) : nullptr;
  if (state != nullptr) state->MarkGenerated();
  for (const bytecode::ResumePoint& next : continuation->successors) site.successors.push_back(&code.SiteAt(next));
  return generated;
}

Ref CallInPlaceOf(PyObject* function, const Ref& code, PyObject* state) {
  const Ref stand_in = code ? Ref::Steal(PyFunction_New(code.get(), PyFunction_GET_GLOBALS(function))) : Ref();
  if (!stand_in) return {};
  PyObject* closure = PyFunction_GET_CLOSURE(function);
  if (closure != nullptr && PyFunction_SetClosure(stand_in.get(), closure) < 0) return {};
  return bridge::Call(stand_in.get(), {state});
}

}  // namespace

Ref RestOfCode(CodeState& code, Site& site) {
  if (!site.rest_code) site.rest_code = Generate(code, site, false);
  return site.rest_code;
}

Ref RunRest(CodeState& code, Site& site, PyObject* function, PyObject* state) {
  return CallInPlaceOf(function, RestOfCode(code, site), state);
}

StepResult RunStep(CodeState& code, Site& site, PyObject* function, PyObject* state) {
  if (!site.step_code) site.step_code = Generate(code, site, true);
  Ref result = CallInPlaceOf(function, site.step_code, state);
  PyObject* tuple = result.get();
  if (!result || !PyTuple_CheckExact(tuple) || Py_SIZE(tuple) != 3 || PyTuple_GET_ITEM(tuple, 0) != StateFactory()) {
    return {.value = std::move(result)};
  }
  const long index = PyLong_AsLong(PyTuple_GET_ITEM(tuple, 1));
  const auto is_next = [index](const Site* next) { return PointOf(*next).index == index; };
  return {*std::ranges::find_if(site.successors, is_next), Ref::Borrow(PyTuple_GET_ITEM(tuple, 2))};
}

StepResult ReadState(CodeState& code, const bridge::ResumingFrame& frame) {
  const tracer::DecodedCode& decoded = *tracer::Decoded(code.code());
  const std::vector<bytecode::Instruction>& instructions = decoded.code.instructions;
  const auto next = std::ranges::upper_bound(instructions, frame.offset(), {}, &bytecode::Instruction::offset);
  bytecode::ResumePoint point{.index = static_cast<int>(next - instructions.begin())};
  Ref state = Ref::Steal(PyList_New(0));
  const std::span<PyObject* const> values = frame.values();
  for (size_t i = 0; state && i < values.size(); ++i) {
    PyObject* value = values[i];
    const bool is_slot = i < decoded.slots.size();
    (is_slot ? point.null_slots : point.null_stack).push_back(value == nullptr);
    if (value == nullptr || (is_slot && decoded.slots[i].is_free)) continue;
    if (PyList_Append(state.get(), value) < 0) state = {};
  }
  return {state ? &code.SiteAt(point) : nullptr, state};
}

bool CanStepInGenerator(const CodeState& code, const Site& site) {
  using bytecode::Op;
  const bytecode::Instruction& in = tracer::Decoded(code.code())->code.instructions[PointOf(site).index];
  return in.handler && in.op != Op::kYieldValue && in.op != Op::kReturnValue && in.op != Op::kReturnConst;
}

bool CanResumeGeneratorAt(const CodeState& code, const Site& site) {
  return tracer::Decoded(code.code())->code.instructions[PointOf(site).index].start >= 0;
}

void WriteState(const CodeState& code, const Site& site, PyObject* state, bridge::ResumingFrame& frame) {
  const tracer::DecodedCode& decoded = *tracer::Decoded(code.code());
  const bytecode::ResumePoint& point = PointOf(site);
  PyObject* const* next = PySequence_Fast_ITEMS(state);
  const std::span<PyObject* const> old = frame.values();
  std::vector<PyObject*> values;
  values.reserve(decoded.slots.size() + point.null_stack.size());
  for (size_t i = 0; i < decoded.slots.size(); ++i) {
    values.push_back(decoded.slots[i].is_free ? old[i] : point.null_slots[i] ? nullptr : *next++);
  }
  for (const bool is_null : point.null_stack) values.push_back(is_null ? nullptr : *next++);
  std::vector<int> lastis;
  for (int position = static_cast<int>(decoded.slots.size());
       const bytecode::StackKind kind : decoded.StackAt(point.index)) {
    if (kind == bytecode::StackKind::kLasti) lastis.push_back(position);
    ++position;
  }
  frame.MoveTo(decoded.code.instructions[point.index].start, values, lastis);
  PyList_SetSlice(state, 0, PY_SSIZE_T_MAX, nullptr);
}

}  // namespace dynamo::runtime
