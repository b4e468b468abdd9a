// What a row of the op table consists of, and what it sees of a call. The rows are in ops/, one file per family.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "graph/aten/expr.h"
#include "graph/aten/layout.h"
#include "graph/aten/memory.h"
#include "graph/aten/program.h"
#include "graph/aten/promotion.h"
#include "graph/aten/rejection.h"
#include "graph/aten/shape.h"
#include "graph/builder.h"

namespace dynamo::graph::aten {

// A call's arguments by position, without its `out` tensor. Reading one as a kind that it is not throws Declined.
class Args {
 public:
  Args(const OpRow& row, const Program& program, ArgumentSpan arguments, DType default_dtype);

  const OpRow& row() const { return row_; }
  const Program& program() const { return program_; }
  DType default_dtype() const { return default_dtype_; }
  int count() const { return static_cast<int>(arguments_.size()); }

  // False for None, and past the end, so that overloads which only add arguments can share a row.
  bool Has(int i) const;
  bool IsTensor(int i) const;
  bool IsList(int i) const;
  // Whether any tensor is on a CUDA device.
  bool OnCuda() const;

  const Tensor& tensor(int i) const;
  DType dtype(int i) const { return tensor(i).dtype; }
  const Layout& layout(int i) const { return tensor(i).layout; }
  const Sizes& sizes(int i) const { return layout(i).sizes; }
  int rank(int i) const { return layout(i).rank(); }
  // The sizes of a tensor, or none for a Python number in its place.
  Sizes OperandSizes(int i) const;
  // Null stands for None.
  std::vector<const Tensor*> OptionalTensors(int i) const;
  std::vector<const Tensor*> Tensors(int i) const;

  // These pin a symbolic int to its hint. Extent() keeps it symbolic, and so does Site::Read().
  Scalar Number(int i) const;
  std::int64_t Int(int i) const;
  double Float(int i) const { return Number(i).AsDouble(); }
  bool Flag(int i) const { return Has(i) && Float(i) != 0; }
  Size Extent(int i) const;
  bool IsSymbolic(int i) const;
  // Of a Python number.
  DType NumberType(int i) const { return IsSymbolic(i) ? DType::kI64 : Number(i).dtype(); }
  // Throws Invalid if eager reports an overflow when it converts the number to `dtype`.
  void RequireFits(int i, DType dtype) const;
  // A lone integer counts as a list of one.
  Sizes Ints(int i) const;
  std::string_view Text(int i) const;
  DType DTypeOr(int i, DType otherwise) const;
  // The dtype among a factory's four options (dtype, layout, device, pin_memory), which start at `i`.
  DType OptionsTypeOr(int i, DType otherwise) const;
  MemoryFormat FormatOr(int i, MemoryFormat otherwise) const;
  // The layout of a copy of argument 0 in the memory format `i`.
  Layout LayoutLikeSelf(int i) const;
  // Argument `i` as a dimension of argument 0.
  int Dim(int i) const { return WrapDim(Int(i), rank(0)); }

  // `torch.result_type` of the tensors and numbers from `first` up to `end`.
  DType CommonType(int first, int end) const;
  // Throws Invalid unless tensor `i` has one of these types, which it returns.
  DType RequireType(int i, DTypeSet types) const;
  // Throws Invalid unless those of the `others` that are present have the dtype of argument 0, which it returns.
  DType RequireSameType(DimSpan others) const;

 private:
  template <typename T>
  const T* GetIf(int i) const;
  template <typename T>
  const T& Get(int i) const;

  const OpRow& row_;
  const Program& program_;
  ArgumentSpan arguments_;
  DType default_dtype_;
};

using Results = std::vector<Result>;
using Values = std::vector<Expr>;

inline Result Fresh(DType dtype, Layout layout) { return {Result::Kind::kFresh, -1, dtype, std::move(layout)}; }
inline Result Contiguous(DType dtype, SizeSpan sizes) { return Fresh(dtype, InFormat(sizes)); }

// A call that its rule has accepted, with the values of its arguments.
class Site : public Args {
 public:
  Site(const Args& args, const Results& results, Builder& builder, Memory& memory)
      : Args(args), results_(results), builder_(builder), memory_(memory) {}

  Builder& builder() const { return builder_; }
  // What the rule said of the first result.
  DType result_dtype() const { return results_.front().dtype; }
  const Sizes& result_sizes() const { return results_.front().layout.sizes; }

  // A Python number reads as a value without dimensions.
  Expr Read(int i) const;
  Expr Read(const Tensor& tensor) const { return memory_.Read(tensor); }
  // In the type that arithmetic on it is done in.
  Expr Wide(int i) const { return Read(i).Wide(); }
  // For writes that the row's `effects` name. Converts `value` to the tensor's dtype and sizes.
  void Write(int i, Expr value) const;

  Expr Wrap(ValueId id) const { return {builder_, id}; }
  Expr Constant(Scalar value, SizeSpan sizes = {}) const { return Wrap(builder_.Constant(value, sizes)); }
  Expr Constant(double value, DType dtype) const { return Constant(Scalar::FromDouble(value, dtype)); }
  // A size as an i64 value without dimensions.
  Expr ValueOf(Size size) const { return Wrap(builder_.Iota(size, {})); }
  // Each element's coordinate along `dim`, in a value that broadcasts to `sizes`.
  Expr Positions(SizeSpan sizes, int dim) const;

 private:
  const Results& results_;
  Builder& builder_;
  Memory& memory_;
};

struct PointwiseRow;

// A row describes the functional form of an op. The in-place and out= forms among its names are derived from that.
struct OpRow {
  enum class Form : std::uint8_t { kFunctional, kInPlace, kOut };

  // The overloads that it serves, separated by spaces.
  std::string_view names;
  // Checks the arguments as eager does, and describes the results. Throws Invalid or Declined.
  Results (*rule)(const Args&) = nullptr;
  // Computes the results. They are then converted to the dtypes that the rule gave, and reshaped or broadcast to its
  // sizes. It is not asked for results that are all empty. Views have no body. Any other op that has none, or whose
  // body throws Declined, stays an ATen call.
  Values (*body)(const Site&) = nullptr;
  // Effects other than writing the result of an in-place or out= form.
  Effects (*effects)(const Args&) = nullptr;
  // Whether each element of the result depends only on the same element of the operands, so that the tensor it is
  // written to may be one of them.
  bool elementwise = false;
  const PointwiseRow* pointwise = nullptr;
  // Whether the call cannot be in a generated graph at all, not even as a call to the host.
  bool (*runs_alone)(const Args&) = nullptr;
  Form form = Form::kFunctional;  // The table sets this for each name.
};

}  // namespace dynamo::graph::aten
