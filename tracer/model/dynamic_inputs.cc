#include "tracer/model/dynamic_inputs.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bridge/torch/python_api.h"
#include "bridge/torch/torch.h"
#include "tracer/model/numbers.h"
#include "tracer/model/sizes.h"
#include "tracer/model/values.h"
#include "tracer/number_history.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

using graph::Size;
using graph::SizeContext;

constexpr graph::Range kStrideRange = {2, int64_t{1} << 48};
constexpr graph::Range kAnyStride = {0, int64_t{1} << 48};
constexpr size_t kLeastCarriedRank = 3;  // A batch of sequences of vectors.

// (tensor, dim)
template <bool kStride>
PyObject* ReadGeometry(PyObject* /*self*/, PyObject* tuple) {
  const std::span arguments = ItemsOf(tuple);
  const absl::StatusOr<bridge::TensorFacts> facts =
      bridge::TensorFacts::Of(arguments.size() == 2 ? arguments[0] : Py_None);
  const size_t dim = facts.ok() ? PyLong_AsSize_t(arguments[1]) : 0;
  if (!facts.ok() || dim >= facts->rank()) return Raise(PyExc_ValueError, "there is no such dimension");
  return PyLong_FromLongLong((kStride ? facts->strides() : facts->sizes())[dim]);
}

// What `mark_dynamic` and its relatives have left on a tensor. Only how general a trace is depends on them, so they
// are not guarded.
class Marks {
 public:
  Marks(PyObject* tensor, int rank) : rank_(rank) {
    PyObject* const* slot = bridge::InstanceDictSlot(tensor);
    dict_ = slot != nullptr ? *slot : nullptr;
  }

  bool IsDynamic(int dim) const { return Lists("_dynamo_dynamic_indices", dim); }
  bool MayBeDynamic(int dim) const {
    return Lists("_dynamo_weak_dynamic_indices", dim) || Lists("_dynamo_unbacked_indices", dim);
  }
  bool IsStatic(int dim) const { return Lists("_dynamo_static_indices", dim); }

  graph::Range RangeOf(int dim) const {
    const bridge::ExceptionStash stash;
    graph::Range range = {0, SizeContext::kSizeRange.max};
    for (const Ref& entry : Items("_dynamo_dynamic_range")) {
      if (!Names(bridge::GetAttr(entry.get(), "dim"), dim)) continue;
      const Ref max = bridge::GetAttr(entry.get(), "max");
      if (max && PyLong_Check(max.get()) && bridge::ToInteger(max) > 0)
        range.max = std::min(range.max, bridge::ToInteger(max));
      range.min = std::max(range.min, bridge::ToInteger(bridge::GetAttr(entry.get(), "min")));
    }
    return range;
  }

 private:
  std::vector<Ref> Items(const char* name) const {
    PyObject* set = dict_ != nullptr ? PyDict_GetItemString(dict_, name) : nullptr;
    const Ref tuple = set != nullptr && PyAnySet_CheckExact(set) ? Ref::Steal(PySequence_Tuple(set)) : Ref();
    std::vector<Ref> items;
    if (tuple) std::ranges::transform(ItemsOf(tuple), std::back_inserter(items), Own);
    return items;
  }
  bool Names(const Ref& number, int dim) const {
    return number && PyLong_CheckExact(number.get()) &&
           (bridge::ToInteger(number) == dim || bridge::ToInteger(number) == dim - rank_);
  }
  bool Lists(const char* name, int dim) const {
    return std::ranges::any_of(Items(name), [&](const Ref& number) { return Names(number, dim); });
  }

  int rank_;
  PyObject* dict_ = nullptr;
};

class LayoutChooser {
 public:
  LayoutChooser(Tracer& t, Object& tensor, bridge::TensorFacts& facts)
      : t_(t),
        tensor_(tensor),
        facts_(facts),
        rank_(static_cast<int>(facts.rank())),
        layout_{{facts.sizes().begin(), facts.sizes().end()}, {facts.strides().begin(), facts.strides().end()}},
        marks_(tensor.real.get(), rank_),
        history_(t.history.RecordGeometry(t.guards.NameOf(tensor.source), facts.sizes(), facts.strides())),
        at_once_(t.settings.symbolic_at_once() &&
                 (tensor.type() == bridge::ParameterType() || !IsReachedThroughModule(t, tensor.source))) {}

  Maybe<std::optional<graph::aten::Layout>> Choose() {
    const size_t symbol_count = t_.symbols.size();
    for (int dim = 0; dim < rank_; ++dim) CD_TRY(ChooseSize(dim));
    ChooseStrides();
    return t_.symbols.size() > symbol_count ? std::optional(layout_) : std::nullopt;
  }

 private:
  bool HasChanged(int entry) const { return history_[entry].size() > 1 && t_.settings.automatic_dynamic_shapes; }

  bool IsLikelyToChange(int dim) const {
    const bool is_carried = t_.settings.automatic_dynamic_shapes && t_.history.IsCarried(history_[dim].back());
    return HasChanged(dim) || (is_carried && !IsReachedThroughModule(t_, tensor_.source));
  }

  // The lazy int, or null if it must stay a constant.
  Object* Entry(int dim, bool is_stride) {
    PyObject* read =
        is_stride ? CFunction<"tensor_stride", ReadGeometry<true>>() : CFunction<"tensor_size", ReadGeometry<false>>();
    const guards::SourceId source =
        t_.guards.Call(read, {tensor_.source, t_.guards.Constant(bridge::NewInt(dim).get())},
                       is_stride ? "{}.stride({})" : "{}.size({})");
    if (t_.lessons.constant_sizes.contains(t_.guards.NameOf(source))) return nullptr;
    const Ref value = bridge::NewInt((is_stride ? layout_.strides : layout_.sizes)[dim].constant());
    is_stride ? facts_.AllowAnyStride(dim) : facts_.AllowAnySize(dim);
    return AsObject(Lazy(t_, value.get(), source));
  }

  Done ChooseSize(int dim) {
    const int64_t size = layout_.sizes[dim].constant();
    const bool marked = marks_.IsDynamic(dim);
    graph::Range range = marked ? marks_.RangeOf(dim) : SizeContext::kSizeRange;
    if (marked && (size < range.min || size > range.max)) {
      return t_.Break(Reason::kFixedSize,
                      absl::StrCat("Dimension ", dim, " of ", Describe(t_, tensor_.self()), " has size ", size,
                                   ", outside the range that `mark_dynamic` gave it"));
    }
    range.min = std::max(range.min, SizeContext::kSizeRange.min);
    const bool wanted =
        marked || (!marks_.IsStatic(dim) && (at_once_ || IsLikelyToChange(dim) || marks_.MayBeDynamic(dim)));
    Object* entry =
        wanted && size >= range.min && size <= range.max && range.min < range.max ? Entry(dim, false) : nullptr;
    if (entry == nullptr) return kDone;
    const Size symbol = AddSymbol(t_, *entry, range);
    t_.symbols.back().marked = marked;
    if (IsLikelyToChange(dim) && !marked) ShareWithLookalike(dim, symbol);
    layout_.sizes[dim] = t_.recorder.sizes().Simplify(symbol);
    return kDone;
  }

  // Tensors whose sizes have so far changed alike, such as the layers of a cache, then share their kernels too.
  void ShareWithLookalike(int dim, Size symbol) {
    const std::string origin = absl::StrCat(rank_, "/", dim, "/", absl::StrJoin(history_[dim], ","));
    const auto found = std::ranges::find(t_.symbols, origin, &Tracer::Symbol::origin);
    graph::SizeContext& context = t_.recorder.sizes();
    if (found != t_.symbols.end()) context.Decide(Equal(symbol, context.symbols()[found - t_.symbols.begin()]));
    t_.symbols.back().origin = origin;
  }

  // A stride that steps over another dimension is expected to keep doing so.
  void ChooseStrides() {
    std::vector<int> order(rank_);
    std::iota(order.rbegin(), order.rend(), 0);
    std::ranges::sort(
        order, {}, [&](int dim) { return std::tuple(layout_.strides[dim].constant(), layout_.sizes[dim] != 1, -dim); });
    std::vector<Size> spans = {1};
    for (const int dim : order) {
      const int64_t stride = layout_.strides[dim].constant();
      const auto span = std::ranges::find(spans.rbegin(), spans.rend(), stride, graph::HintOf);
      const bool follows = span != spans.rend();
      const bool is_free = !follows && (HasChanged(rank_ + dim) || (at_once_ && layout_.sizes[dim] == 1) ||
                                        (at_once_ && !layout_.elements().is_constant()));
      const bool wanted = follows ? !span->is_constant() : is_free && stride >= kStrideRange.min;
      if (Object* entry = wanted && stride <= kStrideRange.max ? Entry(dim, true) : nullptr) {
        const Size symbol = AddSymbol(t_, *entry, follows ? kAnyStride : kStrideRange);
        if (follows) t_.recorder.sizes().Decide(Equal(symbol, *span));
        layout_.strides[dim] = follows ? *span : symbol;
      }
      if (stride != 0) spans.push_back(layout_.strides[dim] * layout_.sizes[dim]);
    }
  }

  Tracer& t_;
  Object& tensor_;
  bridge::TensorFacts& facts_;
  const int rank_;
  graph::aten::Layout layout_;
  const Marks marks_;
  const NumberHistory::Geometry& history_;
  const bool at_once_;
};

}  // namespace

Maybe<std::optional<graph::aten::Layout>> ChooseSymbolicLayout(Tracer& t, Object& tensor, bridge::TensorFacts& facts) {
  const bool is_fixed = tensor.type() == bridge::ParameterType() && t.settings.force_parameter_static_shapes;
  if (is_fixed || t.settings.never_symbolic() || facts.rank() == 0) return std::optional<graph::aten::Layout>();
  return LayoutChooser(t, tensor, facts).Choose();
}

void NoteCarriedTensors(Tracer& t, const Object& attributes) {
  if (!attributes.owner || attributes.writes.empty() || IsReachedThroughModule(t, attributes.source)) return;
  for (const auto& write : attributes.writes.writes()) {
    const Object* tensor = write.value ? AsObject(write.value, Object::Kind::kTensor) : nullptr;
    if (tensor == nullptr || tensor->existed()) continue;
    const graph::Sizes& sizes = t.recorder.TensorOf(tensor->payload.get()).layout.sizes;
    if (sizes.size() < kLeastCarriedRank) continue;
    for (const Size size : sizes) t.history.RecordCarried(graph::HintOf(size));
  }
}

Done CheckMarkedSizes(Tracer& t) {
  const SizeContext& context = t.recorder.sizes();
  for (size_t i = 0; i < t.symbols.size(); ++i) {
    const Size symbol = context.symbols()[i];
    if (!t.symbols[i].marked || !context.Simplify(symbol).is_constant() || context.IsPinned(symbol)) continue;
    return t.Break(Reason::kFixedSize,
                   absl::StrCat(Describe(t, t.symbols[i].value), " is marked as dynamic, but the code fixes it at ",
                                context.Hint(symbol)));
  }
  return kDone;
}

}  // namespace dynamo::tracer
