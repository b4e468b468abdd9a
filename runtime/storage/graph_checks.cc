#include "runtime/storage/graph_checks.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "runtime/storage/datum.h"

namespace dynamo::runtime::storage {
namespace {

using graph::aten::TensorId;
using tracer::Compound;

constexpr int64_t kMostElements = int64_t{1} << 56;
constexpr int kDeepestList = 128;

bool IsInRange(int64_t count) { return count >= 0 && count <= kMostElements; }

bool IsShallow(PyObject* value, int depth) {
  if (!PyList_Check(value) && !PyTuple_Check(value)) return true;
  return depth < kDeepestList && std::ranges::all_of(
                                     std::span(PySequence_Fast_ITEMS(value), Py_SIZE(value)),
                                     [depth](PyObject* item) { return IsShallow(item, depth + 1); });
}

bool IsGivenItsInputs(const tracer::Region& region) {
  return region.operands.size() == region.recording.inputs.size() &&
         region.operands.size() == region.recording.used_inputs.size();
}

bool HasPartsOfItsKind(const Compound& compound) {
  const size_t count = compound.regions.size();
  const int leading = compound.leading;
  const auto outputs = [&](size_t region) { return std::ssize(compound.regions[region].recording.outputs); };
  switch (compound.kind) {
    case Compound::Kind::kAutograd:
      return count == 0 && PyCallable_Check(compound.op.function.get()) != 0;
    case Compound::Kind::kCond:
      return count == 2 && leading > 0 && outputs(0) == outputs(1);
    case Compound::Kind::kWhile:
      return count == 2 && outputs(0) > 0 && outputs(1) <= leading;
    case Compound::Kind::kMap:
      return count == 1 && leading > 0 && leading % 2 == 0;
    case Compound::Kind::kScan:
      return count == 1 && leading > 0 && leading == 3 * outputs(0);
    case Compound::Kind::kCheckpoint:
      return count == 1;
  }
  return false;
}

[[noreturn]] void RefuseTensor(TensorId id, std::string_view fault) {
  Refuse(absl::StrCat("malformed data: tensor ", id.index, " of a graph ", fault));
}

}  // namespace

void CheckLayout(std::span<const int64_t> sizes, std::span<const int64_t> strides, int64_t offset) {
  if (sizes.size() != strides.size()) Refuse("a tensor needs one stride for each size");
  graph::aten::Layout layout{{sizes.begin(), sizes.end()}, {strides.begin(), strides.end()}, offset};
  graph::Size elements = 1;  // These saturate. An empty dimension counts as 1, so that it hides no other.
  graph::Size extent = 0;
  for (int d = 0; d < layout.rank(); ++d) {
    elements *= Max(layout.sizes[d], 1);
    extent += Max(layout.sizes[d] - 1, 0) * layout.strides[d];
  }
  if (!std::ranges::all_of(sizes, IsInRange) || !std::ranges::all_of(strides, IsInRange) ||
      !IsInRange(elements.constant()) || !IsInRange(extent.constant()) || offset < -kMostElements ||
      offset > kMostElements) {
    Refuse("malformed data: a tensor's sizes, strides or offset are out of range");
  }
}

void CheckNesting(PyObject* value) {
  if (!IsShallow(value, 0)) Refuse("malformed data: an argument of a call is nested too deeply");
}

void CheckCompound(const Compound& compound) {
  if (HasPartsOfItsKind(compound) && std::ranges::all_of(compound.regions, IsGivenItsInputs)) return;
  Refuse(absl::StrCat("malformed data: the parts of a call of ", compound.op.name, " do not fit together"));
}

void MadeTensors::Add(TensorId id) {
  if (made_[id.index]) RefuseTensor(id, "is made twice");
  made_[id.index] = true;
  Use(tracer::BaseOf(program_, id));
}

void MadeTensors::AddInput(TensorId id) {
  if (tracer::BaseOf(program_, id) != id || program_.tensor(id).layout.offset != 0) {
    RefuseTensor(id, "is both an input and a view");
  }
  Add(id);
}

void MadeTensors::AddCall(const graph::aten::Call& call) {
  const tracer::TensorIds operands = tracer::Operands(call);
  for (const TensorId id : operands) Use(id);
  for (const TensorId id : call.results) {
    if (std::ranges::find(operands, id) == operands.end()) Add(id);
  }
}

void MadeTensors::Use(TensorId id) const {
  if (!made_[id.index]) RefuseTensor(id, "is used before it is made");
}

}  // namespace dynamo::runtime::storage
