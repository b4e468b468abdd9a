#include "runtime/python/binding.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"

namespace dynamo::runtime {

using bridge::Ref;

Ref AddSubmodule(PyObject* module, const char* name, PyMethodDef* functions) {
  const Ref submodule = Ref::Borrow(PyImport_AddModule(absl::StrCat("cdynamo._C.", name).c_str()));
  const bool added = submodule && PyModule_AddFunctions(submodule.get(), functions) == 0 &&
                     PyModule_AddObjectRef(module, name, submodule.get()) == 0;
  return added ? submodule : Ref();
}

Ref NewStringTuple(std::span<const std::string> strings) {
  std::vector<Ref> items;
  std::ranges::transform(strings, std::back_inserter(items), bridge::NewString);
  return bridge::NewTuple(items);
}

}  // namespace dynamo::runtime
