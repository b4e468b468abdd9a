#include "oracle/ops/call_draw.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "oracle/ops/sizes.h"

namespace dynamo::oracle::ops {
namespace {

namespace aten = graph::aten;
using graph::Scalar;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr std::int64_t kLongest = std::numeric_limits<std::int64_t>::max();

constexpr std::int64_t kExtremeInts[] = {8,          31,          32,         63,       64,           127,    128,
                                         -128,       255,         256,        2049,     32767,        -32768, 16777217,
                                         2147483647, -2147483648, 4294967296, kLongest, -kLongest - 1};
constexpr double kExtremeFloats[] = {kInf, -kInf, std::numeric_limits<double>::quiet_NaN(), 1e-30, 65504, 1e10, -3e38};

}  // namespace

Step CallDraw::Draw() && {
  step_.schema = &schema_;
  for (const Parameter& parameter : schema_.parameters) step_.arguments.push_back(DrawArgument(parameter));
  return std::move(step_);
}

aten::Argument CallDraw::DrawArgument(const Parameter& parameter) {
  const std::string& name = parameter.name;
  const std::string& type = parameter.type;
  if (parameter.default_value && random_.OneIn(3)) return *parameter.default_value;
  if ((parameter.optional && random_.OneIn(4)) || name == "pin_memory") return {};
  if (type == "Tensor") {
    if (schema_.takes_numbers && name == "other" && random_.OneIn(4)) return DrawNumber();
    return Noted(DrawTensor(name));
  }
  if (type == "List[Tensor]") return DrawPieces();
  if (type == "List[Optional[Tensor]]") return DrawIndices();
  if (type == "List[int]") return ToSizes(last_list_ = DrawInts(parameter));
  if (type == "number") return DrawNumber();
  if (type == "float") return Scalar::FromDouble(DrawFloat(name));
  if (type == "int") return Scalar::FromInt(DrawInt(name));
  if (type == "bool") return Scalar::FromBool(random_.OneIn(name == "transposed" ? 6 : 2));
  if (type == "str") return DrawText(name);
  if (type == "ScalarType") return DrawDType();
  if (type == "MemoryFormat") return static_cast<aten::MemoryFormat>(random_.Below(4));
  return parameter.default_value.value_or(aten::Argument());
}

int CallDraw::Dim() {
  if (!dim_) dim_ = random_.Below(rank());
  return *dim_;
}

graph::DType CallDraw::DrawDType() {
  using enum graph::DType;
  if (!options_.other_dtypes) return RandomDType(random_);
  return random_.Pick({kComplex64, kComplex64, kComplex128, kU16, kU32, kU64, kF8E5M2, kF8E4M3FN});
}

Scalar CallDraw::DrawNumber() {
  if (random_.OneIn(25)) return Scalar::FromBool(random_.OneIn(2));
  if (random_.OneIn(5)) return Scalar::FromInt(random_.Below(2));  // What a simplifier takes for an identity.
  const bool extreme = options_.extremes && random_.OneIn(6);
  if (random_.OneIn(tensors_.empty() || IsFloat(tensors_.front().dtype) ? 3 : 1) && !random_.OneIn(6)) {
    return Scalar::FromInt(extreme ? random_.PickFrom(kExtremeInts)
                                   : random_.Pick({0, 1, 1, 2, 2, 3, 7, 33, -1, -2, -3}));
  }
  if (extreme) return Scalar::FromDouble(random_.PickFrom(kExtremeFloats));
  return Scalar::FromDouble(random_.Pick({0.0, -0.0, 0.1, 0.25, 0.5, 0.5, 1.0, 1.5, 2.0, 3.0, 17.3, -0.5, -1.0, -2.7}));
}

double CallDraw::DrawFloat(std::string_view name) {
  if (name == "eps") return random_.Pick({1e-5, 1e-5, 1e-12, 0.1, 0.6, 0.0});
  if (name == "dropout_p") return 0;
  return random_.OneIn(4) ? DrawNumber().AsDouble() : random_.Pick({0.1, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0});
}

std::int64_t CallDraw::DrawInt(std::string_view name) {
  if (name.starts_with("dim")) {
    const int dim = name == "dim" || name == "dimension" ? Dim() : random_.Below(rank() + 1);
    if (random_.OneIn(12)) return random_.OneIn(2) ? rank() : -rank() - 1;
    return random_.OneIn(3) ? dim - std::max(rank(), 1) : dim;
  }
  if (name == "N") return SelfSize(0);
  if (name == "C") return SelfSize(1);
  if (name == "HxW") return Elements(self()) / std::max<std::int64_t>(SelfSize(0) * SelfSize(1), 1);
  if (name.starts_with("group")) {
    const bool has_filter = tensors_.size() > 1 && tensors_[1].sizes.size() > 2 && tensors_[1].sizes[1] > 0;
    return has_filter && !random_.OneIn(5) ? SelfSize(1) / tensors_[1].sizes[1] : RandomDivisor(random_, SelfSize(1));
  }
  if (name == "reduction") return random_.Below(3);
  if (name == "n" || name == "m" || name == "steps") return RandomSize(random_, 70);
  if (name == "end" && random_.OneIn(3)) return kLongest;
  const int size = static_cast<int>(SelfSize(Dim()));
  if (name == "start" || name == "end" || name == "index") return random_.Between(-size - 1, size + 1);
  return random_.OneIn(3) ? random_.Between(-size / 2, size) : random_.Pick({0, 1, 1, 2, 2, 3, -1});
}

Ints CallDraw::DrawInts(const Parameter& parameter) {
  const std::string& name = parameter.name;
  if (name == "dim" || name == "dims") return DrawDims();
  if (name == "size" || name == "shape") return DrawResultSizes();
  if (name == "split_sizes") return DrawPartition();
  if (name == "stride" && schema_.Has("size")) return RandomStrides(random_, last_list_, /*may_repeat=*/true);
  if (name == "normalized_shape") {
    const Ints sizes = self();
    return {sizes.begin() + random_.Below(rank()), sizes.end()};
  }
  int length = schema_.Has("transposed") ? std::max(rank() - 2, 1) : parameter.length;
  if (name == "pad") length = 2 * random_.Between(1, rank());
  if (name == "repeats") length = rank() + random_.Below(2);
  if (name == "shifts") length = random_.Between(1, 2);
  if (length == 0) length = random_.Between(1, 3);
  Ints entries;
  for (int left = length; left > 0; --left) entries.push_back(DrawEntry(name, left));
  return entries;
}

Ints CallDraw::DrawDims() {
  Ints dims(std::max(rank(), 1));
  std::iota(dims.begin(), dims.end(), 0);
  random_.Shuffle(dims);
  if (!random_.OneIn(5)) dims.resize(random_.OneIn(2) ? 1 : random_.Below(rank() + 1));
  for (std::int64_t& dim : dims) dim -= random_.OneIn(4) ? std::max(rank(), 1) : 0;
  return dims;
}

Ints CallDraw::DrawResultSizes() {
  if (tensors_.empty() || random_.OneIn(8)) return RandomSizes(random_, random_.Below(5), draft_.budget);
  Ints sizes = self();
  if (random_.OneIn(2)) {
    sizes = Regrouped(random_, sizes);
  } else {
    if (random_.OneIn(2)) sizes.insert(sizes.begin(), 1);
    for (std::int64_t& size : sizes) {
      if (size == 1 && !random_.OneIn(3)) size = RandomSize(random_, 17);
    }
  }
  if (!sizes.empty() && random_.OneIn(6)) sizes[random_.Below(std::ssize(sizes))] = -1;
  return sizes;
}

Ints CallDraw::DrawPartition() {
  Ints lengths = {SelfSize(Dim())};
  for (int cuts = random_.Below(4); cuts > 0; --cuts) {
    const std::int64_t piece = random_.Below(lengths.front() + 1);
    lengths.front() -= piece;
    lengths.push_back(piece);
  }
  return lengths;
}

std::int64_t CallDraw::DrawEntry(std::string_view name, int from_end) {
  const std::int64_t size = SelfSize(rank() - from_end);
  if (name == "output_size") return random_.OneIn(3) ? size * random_.Between(1, 2) : 1 + random_.Below((2 * size) + 2);
  if (name == "kernel_size") return random_.Pick({1, 2, 2, 3, 3, 4, 5});
  if (name == "stride") return random_.Pick({1, 1, 1, 2, 2, 3});
  if (name == "dilation") return random_.Pick({1, 1, 1, 1, 2, 3});
  if (name == "padding") return random_.Pick({0, 0, 1, 1, 1, 2, 3});
  if (name == "output_padding") return random_.OneIn(8) ? 1 : 0;
  if (name == "repeats") return random_.OneIn(30) ? 0 : random_.Pick({1, 1, 2, 3});
  return random_.Pick({0, 0, 1, 1, 2, 3, 9, 17, -1, -2});
}

std::string CallDraw::DrawText(std::string_view name) {
  if (name == "approximate") return random_.Pick({"none", "tanh"});
  if (name == "rounding_mode") return random_.Pick({"floor", "trunc"});
  if (name == "side") return random_.Pick({"left", "right"});
  return random_.Pick({"sum", "sum", "prod", "mean", "amax", "amin", "add", "multiply", "none"});
}

}  // namespace dynamo::oracle::ops
