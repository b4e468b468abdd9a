// Models of the functions that cannot be traced: those written in C, and a few whose Python body says something else
// than they mean under a compiler.
#pragma once

#include <Python.h>

#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// `callee` is the real function or class. For a method, `args[0]` is self, which may be of any type.
using Model = Ref (*)(Tracer& t, PyObject* callee, Args& args);

// The model of a real C function, descriptor or class, or of a Python function's code. Null if it has none.
Model FindModel(PyObject* real);

// Builds the table. Call it once, before FindModel().
void LoadModels();

class Registry {
 public:
  // `names` are separated by spaces. One may be "Class.method". Names that this Python or PyTorch lacks are skipped.
  void Add(const char* module, std::string_view names, Model model);
  // For a Python function of a module that is too costly to import. `file` is the end of its file's path.
  void AddUnimported(std::string_view file, std::string_view qualified_name, Model model);
  void Add(PyObject* real, Model model) { models_[Py_NewRef(real)] = model; }

 private:
  friend Model FindModel(PyObject* real);

  absl::flat_hash_map<PyObject*, Model> models_;
  // By name: each file that has a function of it.
  absl::flat_hash_map<std::string_view, std::vector<std::pair<std::string_view, Model>>> unimported_;
};

// Models that really call the function (see CallNatively), and differ in what they guard first.
// For one that looks at its arguments only through their slots:
Ref Inspecting(Tracer& t, PyObject* callee, Args& args);
// For one that only keeps them:
Ref Storing(Tracer& t, PyObject* callee, Args& args);
// For a pure one that needs real data:
Ref Concretely(Tracer& t, PyObject* callee, Args& args);
// For a pure one that runs no Python code on numbers, and so can be left to the guards if one is varying:
Ref Numerically(Tracer& t, PyObject* callee, Args& args);

// For one that reads the state of the process and changes nothing. The guards call it again on every call.
Ref Polled(Tracer& t, PyObject* callee, Args& args);

// Real data, or an existing object, which is then guarded by identity and kept alive. That suits loggers, and the
// arguments that a cache keeps alive anyway.
Ref Pinned(Tracer& t, Value value);

// A real callable that calls `function` on the real data of `args`.
Ref BindConcretely(Tracer& t, PyObject* function, Args args);

// One for each file of this directory.
void AddCoreModels(Registry& registry);
void AddObjectModels(Registry& registry);
void AddContainerModels(Registry& registry);
void AddCallableModels(Registry& registry);
void AddLibraryModels(Registry& registry);
void AddClassStatementModels(Registry& registry);
void AddDynamicCodeModels(Registry& registry);
void AddPicklingModels(Registry& registry);
void AddRandomModels(Registry& registry);
void AddWeakReferenceModels(Registry& registry);
void AddDiagnosticModels(Registry& registry);
void AddContextVariableModels(Registry& registry);
void AddDirectiveModels(Registry& registry);
void AddTorchModels(Registry& registry);

}  // namespace dynamo::tracer
