// `contextvars.ContextVar`. Its `parts` are the tokens of the trace's own `set` calls, each of which holds its value.
#include <algorithm>

#include "tracer/builtins/registry.h"
#include "tracer/model/calls.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

Object* VariableOf(Tracer& t, PyObject* callee, const Args& args, size_t least) {
  if (!args.Are(least, 2) || TypeOf(t, args[0]) != PyDescr_TYPE(callee)) return BadCall(t);
  return AsObject(CD_TRY(Force(t, args[0])));  // The heap keeps constants alive.
}

Ref Get(Tracer& t, PyObject* callee, Args& args) {
  const Object& variable = *CD_TRY(VariableOf(t, callee, args, 1));
  return variable.parts.empty() ? Polled(t, callee, args) : AsObject(variable.parts.back())->parts[0];
}

Ref Set(Tracer& t, PyObject* callee, Args& args) {
  Object& variable = *CD_TRY(VariableOf(t, callee, args, 2));
  Ref token = t.heap.New(Object::Kind::kInternal, &PyContextToken_Type);
  AsObject(token)->parts = {Own(args[1])};
  variable.parts.push_back(token);
  t.open_scopes.push_back(token);
  return token;
}

Ref Reset(Tracer& t, PyObject* callee, Args& args) {
  Object& variable = *CD_TRY(VariableOf(t, callee, args, 2));
  if (variable.parts.empty() || variable.parts.back().get() != args[1]) return Unmodelled(t, callee);
  variable.parts.pop_back();
  std::erase_if(t.open_scopes, [&args](const Ref& scope) { return scope.get() == args[1]; });
  return None();
}

}  // namespace

void AddContextVariableModels(Registry& registry) {
  registry.Add("contextvars", "ContextVar.get", Get);
  registry.Add("contextvars", "ContextVar.set", Set);
  registry.Add("contextvars", "ContextVar.reset", Reset);
}

}  // namespace dynamo::tracer
