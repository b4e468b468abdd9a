#include "graph/aten/op_table.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "graph/aten/gradients/families.h"
#include "graph/aten/ops/families.h"
#include "graph/aten/ops/pointwise.h"
#include "graph/aten/row.h"

namespace dynamo::graph::aten {
namespace {

using Form = OpRow::Form;
using Table = absl::node_hash_map<std::string, OpRow>;

// Larger tensors cannot be allocated, and arithmetic on their sizes could overflow.
constexpr std::int64_t kMostElements = std::int64_t{1} << 48;
constexpr int kHighestRank = 64;

std::string_view FamilyOf(std::string_view name) { return name.substr(0, name.find('.')); }

// As in "add_" and "__ilshift__".
bool IsInPlace(std::string_view family) {
  return family.ends_with("__") ? family.starts_with("__i") : family.ends_with('_');
}

void AddName(Table& table, std::string_view name, OpRow row) {
  if (IsInPlace(FamilyOf(name))) row.form = Form::kInPlace;
  if (name.ends_with(".out") || name.ends_with("_out")) row.form = Form::kOut;
  table.try_emplace(std::string(name), row);
}

void AddRows(Table& table, std::span<const OpRow> rows) {
  for (const OpRow& row : rows) {
    for (std::string_view name : absl::StrSplit(row.names, ' ')) AddName(table, name, row);
  }
}

// Pointwise ops name their other forms regularly: "add.Tensor" has "add_.Tensor", and "add.out" or "add.Tensor_out".
void AddRows(Table& table, std::span<const PointwiseRow> rows) {
  for (const PointwiseRow& pointwise : rows) {
    const OpRow row = AsOpRow(pointwise);
    for (std::string_view name : absl::StrSplit(row.names, ' ')) {
      const std::string_view family = FamilyOf(name);
      AddName(table, name, row);
      if (family.ends_with('_')) continue;
      AddName(table, absl::StrCat(family, "_", name.substr(family.size())), row);
      AddName(table, absl::StrCat(family, ".out"), row);
      if (family != name) AddName(table, absl::StrCat(name, "_out"), row);
    }
  }
}

const Table& TheTable() {
  static const Table* const table = [] {
    auto* rows = new Table;
    for (auto family : {UnaryRows, BinaryRows, ActivationRows}) AddRows(*rows, family());
    for (auto family :
         {AttentionRows, CreationRows, IndexingRows, LossRows, NormalizationRows, PoolingRows, ProductRows, RandomRows,
          RearrangementRows, ReductionRows, ResamplingRows, ScatterRows, ViewRows}) {
      AddRows(*rows, family());
    }
    return rows;
  }();
  return *table;
}

const Table& GradientTable() {
  static const Table* const table = [] {
    auto* rows = new Table;
    AddRows(*rows, ActivationGradientRows());
    for (auto family : {AttentionGradientRows, ConvolutionGradientRows, LossGradientRows, NormalizationGradientRows,
                        PoolingGradientRows, SelectionGradientRows}) {
      AddRows(*rows, family());
    }
    return rows;
  }();
  return *table;
}

const OpRow* Find(const Table& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

void CoverArguments(const Program& program, ArgumentSpan arguments) {
  for (const Argument& argument : arguments) {
    Cover(!std::holds_alternative<HostConstant>(argument), "only the host understands an argument");
    for (TensorId id : TensorsIn(argument)) {
      Cover(id.valid() && id.index < program.num_tensors(), "a tensor is not the program's");
      const Tensor& tensor = program.tensor(id);
      Cover(IsComputable(tensor.dtype), "the dtype has no generated code");
      Cover(tensor.layout.rank() <= kHighestRank, "a tensor has too many dimensions");
    }
  }
}

// Where only other values of the symbols make a tensor too large, it is its allocation that fails.
void RequireAllocatable(const Layout& layout) {
  Size bound = 1;
  for (Size size : layout.sizes) {
    Require(size >= 0, "a size is negative");
    bound *= Max(HintOf(size), 1);
  }
  Require(bound <= kMostElements && HintOf(StorageExtent(layout.sizes, layout.strides)) <= kMostElements,
          "the result is too large");
}

// Eager raises for the overlaps that it can see, which are those between dense tensors. Lower() refuses the others.
void RequireNoVisibleOverlap(const OpRow& row, const Program& program, ArgumentSpan arguments, int position) {
  const Tensor& target = program.tensor(std::get<TensorId>(arguments[position]));
  Require(!IsExpanded(target.layout), "the written tensor repeats an element");
  if (!IsDense(target.layout)) return;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (i == position) continue;
    for (TensorId id : TensorsIn(arguments[i])) {
      const Tensor& other = program.tensor(id);
      if (other.storage != target.storage || !IsDense(other.layout)) continue;
      Require(Disjoint(other.layout, target.layout) || (row.elementwise && other.layout == target.layout),
              "the written tensor overlaps an operand");
    }
  }
}

// Turns the inference for the functional form into that for the in-place or out= form.
void Redirect(const OpRow& row, const Program& program, ArgumentSpan arguments, Inference& inference) {
  const int position = row.form == Form::kOut ? static_cast<int>(arguments.size()) - 1 : 0;
  Cover(inference.results.size() == 1 && std::holds_alternative<TensorId>(arguments[position]), "nothing to write to");
  Result& result = inference.results.front();
  if (result.kind == Result::Kind::kView) {
    result.kind = Result::Kind::kRestrided;
    return;
  }
  const Tensor& target = program.tensor(std::get<TensorId>(arguments[position]));
  Require(result.layout.sizes == target.layout.sizes, "the result does not have the written tensor's sizes");
  if (result.dtype != target.dtype) {
    Cover(row.form == Form::kInPlace, "the out tensor has another dtype");
    Require(row.pointwise != nullptr && CanCast(result.dtype, target.dtype), "the result cannot be cast in place");
  }
  RequireNoVisibleOverlap(row, program, arguments, position);
  result = {Result::Kind::kArgument, position, target.dtype, target.layout};
  inference.effects.written = {position};
}

}  // namespace

const OpRow* FindOp(std::string_view name) { return Find(TheTable(), name); }

const OpRow* FindGradientOp(std::string_view name) { return Find(GradientTable(), name); }

std::vector<std::string_view> OpNames() {
  std::vector<std::string_view> names;
  for (const auto& [name, row] : TheTable()) {
    if (row.pointwise == nullptr || row.form == Form::kFunctional) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

Inference Infer(const OpRow& row, const Program& program, ArgumentSpan arguments, DType default_dtype) {
  Inference inference;
  const auto fail = [&](Inference::Verdict verdict, const char* reason) {
    return Inference{verdict, reason, {}, std::move(inference.effects)};
  };
  try {
    const Args args(row, program, arguments, default_dtype);
    if (row.effects != nullptr) inference.effects = row.effects(args);
    CoverArguments(program, arguments);
    inference.results = row.rule(args);
    for (const Result& result : inference.results) RequireAllocatable(result.layout);
    if (row.form != Form::kFunctional) Redirect(row, program, arguments, inference);
  } catch (const Invalid& invalid) {
    return fail(Inference::Verdict::kInvalid, invalid.what());
  } catch (const Declined& declined) {
    return fail(Inference::Verdict::kDeclined, declined.what());
  } catch (const NotConstant& symbolic) {
    return fail(Inference::Verdict::kDeclined, symbolic.what());
  }
  return inference;
}

std::optional<int> DeviceOfCall(const Program& program, const Call& call, DType default_dtype) {
  std::optional<int> device;
  const auto agrees = [&](TensorId id) {
    return program.tensor(id).device == *(device = device.value_or(program.tensor(id).device));
  };
  if (!std::ranges::all_of(call.results, agrees)) return std::nullopt;
  for (const int position : call.effects.written) {
    if (!std::ranges::all_of(TensorsIn(call.arguments[position]), agrees)) return std::nullopt;
  }
  const auto can_read = [&](TensorId id) {
    return agrees(id) || (program.tensor(id).device == kCpu && program.tensor(id).layout.rank() == 0);
  };
  for (const Argument& argument : call.arguments) {
    if (!std::ranges::all_of(TensorsIn(argument), can_read)) return std::nullopt;
  }
  if (device.value_or(kCpu) == kCpu) return kCpu;
  // The first run on a GPU is made twice, which a custom op must not be.
  if (call.effects.external) return std::nullopt;
  const bool is_alone = call.row != nullptr && call.row->runs_alone != nullptr &&
                        call.row->runs_alone(Args(*call.row, program, call.arguments, default_dtype));
  return is_alone ? std::nullopt : device;
}

}  // namespace dynamo::graph::aten
