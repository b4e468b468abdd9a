#include "runtime/python/machine.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bridge/torch/torch.h"
#include "codegen/cpu/target.h"
#include "codegen/cuda/nvidia/libraries.h"
#include "runtime/dynamo.h"

namespace dynamo::runtime {
namespace {

template <typename Api>
std::string StateOf(const absl::StatusOr<const Api*>& library) {
  return library.ok() ? "found" : std::string(library.status().message());
}

}  // namespace

PyObject* DescribeMachine(PyObject* /*module*/, PyObject* with_cuda) {
  if (!Initialize()) return nullptr;
  const absl::StatusOr<codegen::cpu::Target> target = codegen::cpu::HostTarget();
  const std::vector<std::string> slow = bridge::DisabledFastPaths();
  std::vector<std::pair<const char*, std::string>> facts = {
      {"Vectors", target.ok() ? absl::StrCat(Name(target->isa), ", ", 8 * target->vector_bytes(), " bits")
                              : std::string(target.status().message())},
      {"Bridge", slow.empty() ? "direct" : "through Python, and slower, for " + absl::StrJoin(slow, ", ")},
  };
  if (with_cuda == Py_True) {
    codegen::cuda::Libraries& libraries = codegen::cuda::Libraries::Shared();
    facts.insert(facts.end(), {{"CUDA driver", StateOf(libraries.driver())},
                               {"NVRTC", StateOf(libraries.nvrtc())},
                               {"cuBLASLt", StateOf(libraries.cublas())},
                               {"cuDNN", StateOf(libraries.cudnn())}});
  }
  bridge::Ref dict = bridge::Ref::Steal(PyDict_New());
  for (const auto& [name, text] : facts) {
    const bridge::Ref value = bridge::NewString(text);
    if (!dict || !value || PyDict_SetItemString(dict.get(), name, value.get()) < 0) return nullptr;
  }
  return dict.release();
}

}  // namespace dynamo::runtime
