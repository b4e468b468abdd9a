#include "tracer/code.h"

#include <algorithm>
#include <memory>

#include "bridge/python/c_function.h"
#include "bridge/python/frame_hook.h"
#include "bytecode/decoder.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;

std::vector<std::string> Strings(const Ref& tuple) {
  std::vector<std::string> strings;
  for (Py_ssize_t i = 0; tuple && i < PyTuple_GET_SIZE(tuple.get()); ++i) {
    strings.push_back(bridge::Str(PyTuple_GET_ITEM(tuple.get(), i)));
  }
  return strings;
}

std::string Bytes(PyObject* bytes) {
  return bytes == nullptr ? std::string() : std::string(PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
}

bytecode::CodeParts PartsOf(PyCodeObject* code) {
  return {.info = {.flags = code->co_flags,
                   .first_line = code->co_firstlineno,
                   .arg_count = code->co_argcount,
                   .positional_only_count = code->co_posonlyargcount,
                   .keyword_only_count = code->co_kwonlyargcount,
                   .constant_count = static_cast<int>(PyTuple_GET_SIZE(code->co_consts)),
                   .names = Strings(Ref::Borrow(code->co_names)),
                   .local_names = Strings(Ref::Steal(PyCode_GetVarnames(code))),
                   .cell_names = Strings(Ref::Steal(PyCode_GetCellvars(code))),
                   .free_names = Strings(Ref::Steal(PyCode_GetFreevars(code))),
                   .version = kBytecodeVersion},
          .code = Bytes(Ref::Steal(PyCode_GetCode(code)).get()),
          .exception_table = Bytes(code->co_exceptiontable),
          .line_table = Bytes(code->co_linetable),
          .stack_size = code->co_stacksize};
}

Ref NewBytes(const std::string& bytes) {
  return Ref::Steal(PyBytes_FromStringAndSize(bytes.data(), std::ssize(bytes)));
}

Ref NewNames(const std::vector<std::string>& names) {
  std::vector<Ref> items;
  items.reserve(names.size());
  for (const std::string& name : names) items.push_back(bridge::NewString(name));
  return bridge::NewTuple(items);
}

PyObject* BindMethod(PyObject* /*self*/, PyObject* operands) {
  PyObject* first = PyTuple_GET_ITEM(operands, 0);
  return Py_SIZE(operands) == 1 ? Py_NewRef(first) : PyMethod_New(PyTuple_GET_ITEM(operands, 1), first);
}

Ref NewConstant(const bytecode::AddedConstant& added, PyObject* state_factory) {
  using Kind = bytecode::AddedConstant::Kind;
  switch (added.kind) {
    case Kind::kNone:
      return Ref::Borrow(Py_None);
    case Kind::kInteger:
      return bridge::NewInt(added.value);
    case Kind::kStateFactory:
      return Ref::Borrow(state_factory);
    case Kind::kTable: {
      std::vector<Ref> items;
      std::ranges::transform(added.table, std::back_inserter(items), bridge::NewInt);
      return bridge::NewTuple(items);
    }
    case Kind::kException:
      return bridge::Call(PyExc_Exception);
    case Kind::kMethodBinder:
      return Ref::Borrow(bridge::CFunction<BindMethod>());
  }
  return {};
}

Ref NewConstants(const DecodedCode& original, const bytecode::Continuation& continuation, PyObject* state_factory) {
  std::vector<Ref> items;
  items.reserve(continuation.parts.info.constant_count);
  for (int i = 0; i < original.code.info.constant_count; ++i) items.push_back(Ref::Borrow(original.Constant(i)));
  for (const bytecode::AddedConstant& added : continuation.added_constants) {
    items.push_back(NewConstant(added, state_factory));
  }
  return bridge::NewTuple(items);
}

}  // namespace

const bytecode::Stack& DecodedCode::StackAt(int index) const {
  static const auto* const unknown = new bytecode::Stack;
  if (!stacks) stacks = bytecode::AnalyzeStack(code).value_or(bytecode::StackAnalysis{});
  if (index >= std::ssize(stacks->before)) return *unknown;
  const std::optional<bytecode::Stack>& stack = stacks->before[index];
  return stack ? *stack : *unknown;
}

const DecodedCode* Decoded(PyCodeObject* code) {
  static const bridge::CodeSlot slot([](void* decoded) { delete static_cast<DecodedCode*>(decoded); });
  if (void* known = slot.Get(code)) return static_cast<DecodedCode*>(known);

  absl::StatusOr<bytecode::Code> instructions = bytecode::Decode(PartsOf(code));
  if (instructions.ok()) {
    auto decoded = std::make_unique<DecodedCode>(DecodedCode{.object = code,
                                                             .code = *std::move(instructions),
                                                             .file = bridge::Str(code->co_filename),
                                                             .name = bridge::Str(code->co_name)});
    decoded->slots = bytecode::SlotsOf(decoded->code.info);
    if (slot.Set(code, decoded.get())) return decoded.release();
  }
  bridge::DropException();
  return nullptr;
}

Ref MakeCodeObject(const DecodedCode& original, const bytecode::Continuation& continuation, PyObject* state_factory) {
  const bytecode::CodeParts& parts = continuation.parts;
  const bytecode::CodeInfo& info = parts.info;
  const Ref code = NewBytes(parts.code);
  const Ref constants = NewConstants(original, continuation, state_factory);
  const Ref names = NewNames(info.names);
  const Ref locals = NewNames(info.local_names);
  const Ref frees = NewNames(info.free_names);
  const Ref cells = NewNames(info.cell_names);
  const Ref lines = NewBytes(parts.line_table);
  const Ref handlers = NewBytes(parts.exception_table);
  if (!code || !constants || !names || !locals || !frees || !cells || !lines || !handlers) return {};
  const PyCodeObject& from = *original.object;
  return Ref::Steal(reinterpret_cast<PyObject*>(PyUnstable_Code_NewWithPosOnlyArgs(
      info.arg_count, info.positional_only_count, info.keyword_only_count, static_cast<int>(info.local_names.size()),
      parts.stack_size, info.flags, code.get(), constants.get(), names.get(), locals.get(), frees.get(), cells.get(),
      from.co_filename, from.co_name, from.co_qualname, info.first_line, lines.get(), handlers.get())));
}

}  // namespace dynamo::tracer
