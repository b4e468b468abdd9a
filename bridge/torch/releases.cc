#include "bridge/torch/releases.h"

#include <algorithm>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "bridge/torch/python_api.h"

namespace dynamo::bridge {
namespace {

constexpr int kDescribed = 213;

// Such as 213 for 2.13.
int Release() {
  static const int release = [] {
    const std::vector<std::string> parts = absl::StrSplit(Str(TorchAttr("__version__")), '.');
    int major = 0;
    int minor = 0;
    const bool known = parts.size() > 1 && absl::SimpleAtoi(parts[0], &major) && absl::SimpleAtoi(parts[1], &minor);
    return known ? 100 * major + minor : kDescribed;
  }();
  return release;
}

// The op table is right for `op` from `first` to `last`.
struct Span {
  std::string_view op;
  int first = 0;
  int last = 9999;
};

constexpr Span kSpans[] = {
    {.op = "angle", .last = kDescribed},                       // Later, that of -0 is pi.
    {.op = "native_group_norm_backward", .last = kDescribed},  // Later, the statistics give the parameters zeros.
};

}  // namespace

bool DiffersFromOpTable(std::string_view op) {
  std::string_view name = op.substr(0, op.find('.'));
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  const auto* span = std::ranges::find(kSpans, name, &Span::op);
  return span != std::end(kSpans) && (Release() < span->first || Release() > span->last);
}

bool ClampTellsBoundsApart() { return Release() > kDescribed; }

PyObject* SymbolicProductFor(PyObject* callable) {
  constexpr char kSource[] = R"(
import torch

def matmul(a, b):
    batch = a.shape[:-2]
    if b.dim() == 2:
        product = a.flatten(0, -2).mm(b)
    else:
        batch = torch.broadcast_tensors(a[..., 0, 0], b[..., 0, 0])[0].shape
        product = torch.bmm(*(x.expand(*batch, -1, -1).flatten(0, -3) for x in (a, b)))
    return torch.ops.aten._unsafe_view.default(product, (*batch, a.shape[-2], b.shape[-1]))

def linear(a, weight, bias=None):
    return matmul(a, weight.t())
)";
  if (Release() >= kDescribed) return nullptr;
  static PyObject* const matmuls[] = {TorchAttr("matmul"), TorchAttr("_C.TensorBase.matmul"),
                                      TorchAttr("_C.TensorBase.__matmul__")};
  static PyObject* const linear = TorchAttr("_C._nn.linear");
  if (callable != linear && std::ranges::count(matmuls, callable) == 0) return nullptr;
  const ExceptionStash stash;
  static PyObject* const globals = PyDict_New();
  if (PyDict_GetItemString(globals, "linear") == nullptr)
    Ref::Steal(PyRun_String(kSource, Py_file_input, globals, globals));
  return PyDict_GetItemString(globals, callable == linear ? "linear" : "matmul");
}

}  // namespace dynamo::bridge
