#include "graph/aten/row.h"

#include <algorithm>
#include <string>
#include <variant>

namespace dynamo::graph::aten {

Args::Args(const OpRow& row, const Program& program, ArgumentSpan arguments, DType default_dtype)
    : row_(row), program_(program), arguments_(arguments), default_dtype_(default_dtype) {
  if (row.form == OpRow::Form::kOut && !arguments.empty()) arguments_.remove_suffix(1);
}

template <typename T>
const T* Args::GetIf(int i) const {
  return i >= 0 && i < count() ? std::get_if<T>(&arguments_[i]) : nullptr;
}

template <typename T>
const T& Args::Get(int i) const {
  const T* value = GetIf<T>(i);
  if (value == nullptr) throw Declined("an argument is of an unexpected kind");
  return *value;
}

bool Args::Has(int i) const { return i < count() && GetIf<std::monostate>(i) == nullptr; }

bool Args::IsTensor(int i) const { return GetIf<TensorId>(i) != nullptr; }

bool Args::IsList(int i) const { return GetIf<Sizes>(i) != nullptr || GetIf<TensorList>(i) != nullptr; }

bool Args::OnCuda() const {
  return std::ranges::any_of(arguments_, [&](const Argument& argument) {
    return std::ranges::any_of(TensorsIn(argument), [&](TensorId id) { return program_.tensor(id).device != kCpu; });
  });
}

const Tensor& Args::tensor(int i) const { return program_.tensor(Get<TensorId>(i)); }

Sizes Args::OperandSizes(int i) const { return GetIf<Scalar>(i) != nullptr || IsSymbolic(i) ? Sizes{} : sizes(i); }

std::vector<const Tensor*> Args::OptionalTensors(int i) const {
  std::vector<const Tensor*> tensors;
  if (const auto* ints = GetIf<Sizes>(i); ints != nullptr && ints->empty()) return tensors;
  for (TensorId id : Get<TensorList>(i)) tensors.push_back(id.valid() ? &program_.tensor(id) : nullptr);
  return tensors;
}

std::vector<const Tensor*> Args::Tensors(int i) const {
  std::vector<const Tensor*> tensors = OptionalTensors(i);
  Require(!tensors.empty() && std::ranges::count(tensors, nullptr) == 0, "expected a list of tensors");
  return tensors;
}

Scalar Args::Number(int i) const { return IsSymbolic(i) ? Scalar::FromInt(Extent(i).constant()) : Get<Scalar>(i); }

bool Args::IsSymbolic(int i) const { return GetIf<SymbolicInt>(i) != nullptr; }

Size Args::Extent(int i) const { return IsSymbolic(i) ? Get<SymbolicInt>(i).value : Int(i); }

std::int64_t Args::Int(int i) const {
  Cover(!IsFloat(Number(i).dtype()), "expected an integer");
  return Number(i).AsInt();
}

void Args::RequireFits(int i, DType dtype) const {
  const bool holds_any_int = dtype == DType::kI64 || dtype == DType::kF32 || dtype == DType::kF64;
  if (!IsSymbolic(i) || !holds_any_int) aten::RequireFits(Number(i), dtype);
}

Sizes Args::Ints(int i) const {
  if (const auto* tensors = GetIf<TensorList>(i); tensors != nullptr && tensors->empty()) return {};
  return GetIf<Scalar>(i) != nullptr || IsSymbolic(i) ? Sizes{Extent(i)} : Get<Sizes>(i);
}

std::string_view Args::Text(int i) const { return Get<std::string>(i); }

DType Args::DTypeOr(int i, DType otherwise) const {
  const DType dtype = Has(i) ? Get<DType>(i) : otherwise;
  Cover(IsComputable(dtype), "the dtype has no generated code");
  return dtype;
}

MemoryFormat Args::FormatOr(int i, MemoryFormat otherwise) const { return Has(i) ? Get<MemoryFormat>(i) : otherwise; }

DType Args::OptionsTypeOr(int i, DType otherwise) const {
  Cover(!Has(i + 1) && !Has(i + 2) && !Flag(i + 3), "the result is not in ordinary memory");
  return DTypeOr(i, otherwise);
}

Layout Args::LayoutLikeSelf(int i) const {
  const MemoryFormat format = FormatOr(i, MemoryFormat::kPreserve);
  return format == MemoryFormat::kPreserve ? Preserved(layout(0)) : InFormat(sizes(0), format);
}

DType Args::CommonType(int first, int end) const {
  using enum Promotion::Rank;
  Promotion promotion;
  for (int i = first; i < end; ++i) {
    if (IsTensor(i)) {
      promotion.Add(dtype(i), rank(i) == 0 ? kZeroDimTensor : kTensor);
    } else if (Has(i)) {
      promotion.Add(IsFloat(NumberType(i)) ? default_dtype_ : NumberType(i), kPythonNumber);
    }
  }
  return promotion.Common();
}

DType Args::RequireType(int i, DTypeSet types) const {
  Require(Contains(types, dtype(i)), "the op is not defined for this dtype");
  return dtype(i);
}

DType Args::RequireSameType(DimSpan others) const {
  for (int i : others) Require(!Has(i) || dtype(i) == dtype(0), "the tensors differ in dtype");
  return dtype(0);
}

Expr Site::Read(int i) const {
  if (IsSymbolic(i)) return ValueOf(Extent(i));
  return IsTensor(i) ? Read(tensor(i)) : Constant(Number(i));
}

void Site::Write(int i, Expr value) const { memory_.Write(tensor(i), value.To(dtype(i)).Reshape(sizes(i))); }

Expr Site::Positions(SizeSpan sizes, int dim) const {
  return Wrap(builder_.Arange(sizes[dim])).Along(dim, static_cast<int>(sizes.size()));
}

}  // namespace dynamo::graph::aten
