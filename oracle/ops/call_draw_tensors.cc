// The part of CallDraw that chooses tensors.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "oracle/ops/call_draw.h"
#include "oracle/ops/sizes.h"

namespace dynamo::oracle::ops {
namespace {

namespace aten = graph::aten;
using graph::DType;

bool IsAnyOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) != 0;
}

// These ignore a dimension that is not there.
Ints With(Ints sizes, int dim, std::int64_t size) {
  if (dim >= 0 && dim < std::ssize(sizes)) sizes[dim] = size;
  return sizes;
}

Ints Without(Ints sizes, int dim) {
  if (dim >= 0 && dim < std::ssize(sizes)) sizes.erase(sizes.begin() + dim);
  return sizes;
}

}  // namespace

Variable CallDraw::Noted(Variable variable) {
  tensors_.push_back(draft_.TypeOf(variable));
  return variable;
}

Variable CallDraw::DrawTensor(std::string_view name) {
  if (name == "out") return DrawOut();
  if (tensors_.empty()) return DrawFirstTensor(name);
  if (name == "target" && schema_.Has("ignore_index")) {
    const int classes = rank() > 1 ? 1 : 0;
    return DrawIndex(Without(self(), classes), SelfSize(classes));
  }
  if (name == "indices") return DrawIndex(RandomSizes(random_, random_.Below(3), 12), SelfSize(0));
  if (name == "index") return DrawIndex(IndexSizes(), schema_.Has("dim") ? SelfSize(Dim()) : Elements(self()));
  if (const std::optional<Variable> recent = draft_.Recent(random_); recent && random_.OneIn(6)) return *recent;

  const Type& model = schema_.Has("condition") ? tensors_.back() : tensors_.front();
  DType dtype =
      random_.OneIn(5) || (name == "self" && model.dtype == DType::kBool) ? RandomDType(random_) : model.dtype;
  if (name == "mask") dtype = DType::kBool;
  std::string values;
  if (IsAnyOf(name, {"target", "p", "running_var"}) && !random_.OneIn(5)) values = "\"unit\"";
  if (name == "attn_mask" && random_.OneIn(2)) values = "\"mask\"";
  return draft_.Obtain(random_, {dtype, SizesFor(name)}, values);
}

Variable CallDraw::DrawFirstTensor(std::string_view name) {
  const std::optional<Variable> recent = draft_.Recent(random_);
  if (name == "condition") {
    const Ints sizes = recent ? draft_.scope.sizes(*recent) : draft_.first_input.sizes;
    return draft_.Obtain(random_, {DType::kBool, sizes});
  }
  if (options_.chained) return recent ? *recent : draft_.NewInput(random_, draft_.first_input);
  const int rank = random_.Pick({0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5});
  const bool is_probability = schema_.Has("target") && random_.OneIn(2);
  return draft_.NewInput(random_, {DrawDType(), RandomSizes(random_, rank, draft_.budget)},
                         is_probability ? "\"unit\"" : "");
}

Variable CallDraw::DrawOut() {
  Type type = tensors_.empty() ? draft_.first_input : tensors_.front();
  if (const Schema* functional = catalog_.FunctionalForm(schema_)) {
    const aten::Inference inference = draft_.scope.Infer({.schema = functional, .arguments = step_.arguments});
    if (!inference.results.empty() && inference.results[0].layout.elements().constant() <= 16 * draft_.budget) {
      type = {inference.results[0].dtype, ToInts(inference.results[0].layout.sizes)};
    }
  }
  if (random_.OneIn(12)) type.dtype = RandomDType(random_);
  return draft_.Obtain(random_, type);
}

Variable CallDraw::DrawIndex(const Ints& sizes, std::int64_t bound) {
  const std::optional<Variable> recent = draft_.Recent(random_);
  if (recent && draft_.scope.dtype(*recent) == DType::kI64 && random_.OneIn(3)) return *recent;
  std::int64_t low = random_.OneIn(8) ? -bound : 0;
  std::int64_t end = std::max<std::int64_t>(bound, 1);
  if (random_.OneIn(8)) random_.OneIn(2) ? --low : ++end;
  return draft_.NewInput(random_, {random_.OneIn(5) ? DType::kI32 : DType::kI64, sizes},
                         absl::StrCat("range(", low, ", ", end, ")"));
}

aten::TensorList CallDraw::DrawPieces() {
  aten::TensorList pieces = {Noted(DrawTensor("tensors"))};
  const bool equal = random_.OneIn(2);
  for (int more = random_.Pick({0, 1, 1, 1, 2, 2, 3, 5}); more > 0; --more) {
    const DType dtype = random_.OneIn(8) ? RandomDType(random_) : tensors_.front().dtype;
    const Ints sizes = equal ? self() : With(self(), Dim(), RandomSize(random_, SelfSize(Dim()) + 3));
    pieces.push_back(draft_.Obtain(random_, {dtype, random_.OneIn(40) ? Ints{0} : sizes}));
  }
  random_.Shuffle(pieces);
  return pieces;
}

// Leaves the sizes of the selection, for indices that stand side by side, in `last_list_`.
aten::TensorList CallDraw::DrawIndices() {
  const Ints block = RandomSizes(random_, random_.Below(3), 18);
  aten::TensorList indices(random_.Between(1, std::max(rank(), 1)));
  bool has_index = false;
  for (int dim = 0; dim < std::max(rank(), 1); ++dim) {
    const bool is_last = dim + 1 == std::ssize(indices);
    if (dim >= std::ssize(indices) || (!is_last && random_.OneIn(2))) {
      last_list_.push_back(SelfSize(dim));
    } else if (random_.OneIn(10)) {
      indices[dim] = draft_.Obtain(random_, {DType::kBool, {SelfSize(dim)}});
    } else {
      if (!has_index) last_list_.insert(last_list_.end(), block.begin(), block.end());
      indices[dim] = DrawIndex(has_index ? BroadcastSource(random_, block) : block, SelfSize(dim));
      has_index = true;
    }
  }
  return indices;
}

Ints CallDraw::SizesFor(std::string_view name) {
  Ints previous = tensors_.back().sizes;
  if (random_.OneIn(10)) return RelatedSizes();
  if (IsAnyOf(name, {"mat", "mat1", "batch1"})) {
    Ints sizes = self();
    sizes.insert(sizes.begin(), std::max((name == "batch1" ? 3 : 2) - rank(), 0), RandomSize(random_, 9));
    if (name == "mat") std::swap(sizes[0], sizes[1]);
    const std::int64_t rows = Elements(sizes) / std::max<std::int64_t>(sizes.back(), 1);
    sizes.back() = std::min(SizeForWork(Elements(sizes)), 4 * draft_.budget / std::max<std::int64_t>(rows, 1));
    return sizes;
  }
  if (IsAnyOf(name, {"mat2", "batch2"})) return FactorSizes();
  if (name == "vec") return {previous.empty() ? 1 : previous.back()};
  if (IsAnyOf(name, {"vec1", "vec2"})) return {SelfSize(rank() - (name == "vec1" ? 2 : 1))};
  if (schema_.Has("transposed")) return name == "weight" ? FilterSizes() : Ints{previous.empty() ? 1 : previous[0]};
  if (name == "key")
    return With(With(self(), 1, RandomDivisor(random_, SelfSize(1))), 2, SizeForWork(4 * Elements(self())));
  if (name == "value" && schema_.Has("key")) return previous;
  if (name == "attn_mask") {
    const Ints scores = With(self(), 3, previous.size() > 2 ? previous[2] : 1);
    return random_.OneIn(2) ? scores : BroadcastSource(random_, scores);
  }
  if (IsAnyOf(name, {"weight", "bias", "running_mean", "running_var"}) && !random_.OneIn(4)) {
    return last_list_.empty() ? Ints{SelfSize(rank() > 1 ? 1 : 0)} : last_list_;
  }
  if (name == "values" && schema_.Has("indices"))
    return random_.OneIn(2) ? last_list_ : BroadcastSource(random_, last_list_);
  if (name == "g") return With(Ints(rank(), 1), Dim(), SelfSize(Dim()));
  if (name == "source" && tensors_.size() > 1 && schema_.Has("dim")) return With(self(), Dim(), Elements(previous));
  if (name == "src" && tensors_.size() > 1 && random_.OneIn(2)) return previous;
  return RelatedSizes();
}

Ints CallDraw::RelatedSizes() {
  Ints sizes = random_.PickFrom(tensors_).sizes;
  if (random_.OneIn(2)) return sizes;
  if (random_.OneIn(2)) return BroadcastSource(random_, sizes);
  if (random_.OneIn(5)) return {};
  if (random_.OneIn(4)) return Without(sizes, Dim());
  if (random_.OneIn(3)) return With(sizes, Dim(), RandomSize(random_, SelfSize(Dim()) + 3));
  if (random_.OneIn(2)) return RandomSizes(random_, random_.Below(3), 40);
  Ints wider = BroadcastSource(random_, sizes);
  wider.insert(wider.begin(), sizes.size() - wider.size(), 1);
  wider.insert(wider.begin(), RandomSize(random_, 5));
  return wider;
}

// The right factor of a product whose left one was just drawn, after its addend if it has one.
Ints CallDraw::FactorSizes() {
  const Ints& left = tensors_.back().sizes;
  if (left.empty()) return {};
  Ints sizes = Without(left, static_cast<int>(left.size()) - 2);
  const bool follows_addend = tensors_.size() > 1 && SelfSize(rank() - 1) != 1;
  sizes.push_back(follows_addend ? SelfSize(rank() - 1) : SizeForWork(Elements(left)));
  return sizes;
}

Ints CallDraw::FilterSizes() {
  const std::int64_t groups = random_.OneIn(2) ? 1 : RandomDivisor(random_, SelfSize(1));
  Ints sizes = {1, SelfSize(1) / groups};
  for (int dim = 2; dim < rank(); ++dim) sizes.push_back(random_.Pick({1, 1, 2, 3, 3, 3, 5}));
  const std::int64_t taps = Elements(Without(sizes, 1));
  sizes[0] = groups * (groups > 1 && random_.OneIn(2) ? 1 : SizeForWork(Elements(self()) * taps / 4));
  return sizes;
}

Ints CallDraw::IndexSizes() {
  const std::int64_t count = RandomSize(random_, SelfSize(Dim()) + 5);
  if (random_.OneIn(2)) return random_.OneIn(8) ? Ints{} : Ints{count};
  Ints sizes = self();
  for (std::int64_t& size : sizes) {
    if (random_.OneIn(4)) size = 1 + random_.Below(size);
  }
  return With(sizes, Dim(), count);
}

std::int64_t CallDraw::SizeForWork(std::int64_t work) {
  return RandomSize(random_, std::min<std::int64_t>(20 * draft_.budget / std::max<std::int64_t>(work, 1), 1100));
}

}  // namespace dynamo::oracle::ops
