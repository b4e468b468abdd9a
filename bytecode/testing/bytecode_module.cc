// Exposes the library to its Python tests. Code objects cross as the tuples of `code_objects.parts()`.

#include <Python.h>

#include <string>
#include <utility>
#include <vector>

#include "bytecode/assembler.h"
#include "bytecode/continuation.h"
#include "bytecode/decoder.h"
#include "bytecode/liveness.h"
#include "bytecode/stack_analysis.h"

namespace dynamo::bytecode {
namespace {

// The converters below are for the "O&" format. They trust the tests to pass lists and tuples of the right types.

int ToNames(PyObject* tuple, std::vector<std::string>* names) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i) names->emplace_back(PyUnicode_AsUTF8(PyTuple_GetItem(tuple, i)));
  return 1;
}

int ToFlags(PyObject* list, std::vector<bool>* flags) {
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) flags->push_back(PyList_GetItem(list, i) == Py_True);
  return 1;
}

int ToBytes(PyObject* bytes, std::string* text) {
  text->assign(PyBytes_AsString(bytes), PyBytes_Size(bytes));
  return 1;
}

PyObject* Raise(const absl::Status& status) {
  PyErr_SetString(absl::IsUnimplemented(status) ? PyExc_NotImplementedError : PyExc_ValueError,
                  std::string(status.message()).c_str());
  return nullptr;
}

int ToCode(PyObject* tuple, Code* code) {
  CodeParts parts;
  CodeInfo& info = parts.info;
  info.version = static_cast<Version>(PY_MINOR_VERSION - 11);
  if (!PyArg_ParseTuple(tuple, "O&O&O&iiiiiiO&O&O&O&", ToBytes, &parts.code, ToBytes, &parts.exception_table, ToBytes,
                        &parts.line_table, &info.flags, &info.first_line, &info.arg_count, &info.positional_only_count,
                        &info.keyword_only_count, &info.constant_count, ToNames, &info.names, ToNames,
                        &info.local_names, ToNames, &info.cell_names, ToNames, &info.free_names)) {
    return 0;
  }
  absl::StatusOr<Code> decoded = Decode(parts);
  if (!decoded.ok()) {
    Raise(decoded.status());
    return 0;
  }
  *code = *std::move(decoded);
  return 1;
}

template <typename Items, typename Convert>
PyObject* ListOf(const Items& items, Convert convert) {
  PyObject* list = PyList_New(std::ssize(items));
  Py_ssize_t index = 0;
  for (const auto& item : items) PyList_SET_ITEM(list, index++, convert(item));
  return list;
}

PyObject* FromBytes(const std::string& text) { return PyBytes_FromStringAndSize(text.data(), std::ssize(text)); }
PyObject* FromName(const std::string& text) { return PyUnicode_FromString(text.c_str()); }

// The keyword arguments for `code.replace()`, but for a list in place of co_varnames.
PyObject* FromParts(const CodeParts& parts) {
  const CodeInfo& info = parts.info;
  return Py_BuildValue("{sNsNsNsisisisisisN}", "co_code", FromBytes(parts.code), "co_exceptiontable",
                       FromBytes(parts.exception_table), "co_linetable", FromBytes(parts.line_table), "co_stacksize",
                       parts.stack_size, "co_flags", info.flags, "co_argcount", info.arg_count, "co_posonlyargcount",
                       info.positional_only_count, "co_kwonlyargcount", info.keyword_only_count, "co_varnames",
                       ListOf(info.local_names, FromName));
}

// The callables are left to the test, which gets their names.
PyObject* FromConstant(const AddedConstant& constant) {
  using Kind = AddedConstant::Kind;
  if (constant.kind == Kind::kInteger) return PyLong_FromLong(constant.value);
  if (constant.kind == Kind::kTable) return ListOf(constant.table, PyLong_FromLong);
  if (constant.kind == Kind::kException) return PyObject_CallNoArgs(PyExc_Exception);
  if (constant.kind == Kind::kNone) return Py_NewRef(Py_None);
  return FromName(constant.kind == Kind::kStateFactory ? "factory" : "binder");
}

PyObject* FromPoint(const ResumePoint& point) {
  return Py_BuildValue("(iNN)", point.index, ListOf(point.null_slots, PyBool_FromLong),
                       ListOf(point.null_stack, PyBool_FromLong));
}

PyObject* FromInstruction(const Instruction& in) {
  const auto net = [&](bool jumps) { return StackEffectOf(in, jumps).pushes - StackEffectOf(in, jumps).pops; };
  const Position& at = in.position;
  PyObject* handler = in.handler
                          ? Py_BuildValue("(iii)", in.handler->target, in.handler->depth, int{in.handler->push_lasti})
                          : Py_NewRef(Py_None);
  return Py_BuildValue("(Niiii(iiii)N(ii))", FromName(ToString(in)), in.arg, in.target, in.offset, in.start, at.line,
                       at.end_line, at.column, at.end_column, handler, net(false), net(true));
}

PyObject* DecodeMethod(PyObject* /*module*/, PyObject* parts) {
  Code code;
  return ToCode(parts, &code) ? ListOf(code.instructions, FromInstruction) : nullptr;
}

PyObject* ReassembleMethod(PyObject* /*module*/, PyObject* parts) {
  Code code;
  if (!ToCode(parts, &code)) return nullptr;
  const absl::StatusOr<CodeParts> assembled = Assemble(code);
  return assembled.ok() ? FromParts(*assembled) : Raise(assembled.status());
}

PyObject* LiveSlotsMethod(PyObject* /*module*/, PyObject* args) {
  Code code;
  int index = 0;
  if (!PyArg_ParseTuple(args, "O&i", ToCode, &code, &index)) return nullptr;
  const Liveness liveness(code);
  std::vector<bool> live(SlotsOf(code.info).size());
  for (int slot = 0; slot < std::ssize(live); ++slot) live[slot] = liveness.IsLive(index, slot);
  return ListOf(live, PyBool_FromLong);
}

PyObject* ContinueMethod(PyObject* /*module*/, PyObject* args) {
  Code code;
  ResumePoint point;
  int single_step = 0;
  if (!PyArg_ParseTuple(args, "O&(iO&O&)p", ToCode, &code, &point.index, ToFlags, &point.null_slots, ToFlags,
                        &point.null_stack, &single_step)) {
    return nullptr;
  }
  const absl::StatusOr<Continuation> made = single_step ? MakeSingleStep(code, point) : MakeContinuation(code, point);
  if (!made.ok()) return Raise(made.status());
  return Py_BuildValue("(NNN)", FromParts(made->parts), ListOf(made->added_constants, FromConstant),
                       ListOf(made->successors, FromPoint));
}

PyMethodDef methods[] = {
    {"decode", DecodeMethod, METH_O, nullptr},
    {"reassemble", ReassembleMethod, METH_O, nullptr},
    {"live_slots", LiveSlotsMethod, METH_VARARGS, nullptr},
    {"make_continuation", ContinueMethod, METH_VARARGS, nullptr},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "bytecode_module", nullptr, -1, methods};

}  // namespace
}  // namespace dynamo::bytecode

PyMODINIT_FUNC PyInit_bytecode_module() { return PyModule_Create(&dynamo::bytecode::definition); }
