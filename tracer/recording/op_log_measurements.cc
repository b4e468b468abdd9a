// The part of OpLog that records ops whose sizes depend on data. Each gets a measured symbol, whose hint comes from
// running the recording so far.
#include <algorithm>
#include <utility>
#include <variant>

#include "bridge/torch/python_api.h"
#include "bridge/torch/tensor_facts.h"
#include "bridge/torch/torch.h"
#include "graph/aten/layout.h"
#include "tracer/recording/op_log.h"

namespace dynamo::tracer {
namespace {

using bridge::Ref;
using graph::Size;
using graph::SizeContext;
using graph::aten::TensorId;

// Products of two such ints cannot overflow.
constexpr graph::Range kItemRange = {-SizeContext::kSizeRange.max, SizeContext::kSizeRange.max};

absl::Status CannotPreview() { return absl::UnimplementedError("the data that decides its result cannot be had yet"); }

Measurement Measuring(Size symbol) {
  return {symbol, true, {LessEqual(symbol.range().min, symbol), LessEqual(symbol, symbol.range().max)}};
}

bool IsSet(const graph::aten::Argument& flag) { return std::get<graph::Scalar>(flag).AsInt() != 0; }

}  // namespace

Ref OpLog::PreviewOf(PyObject* stand_in) { return preview_.ValueOf(recording_, sizes_.hints(), ids_.at(stand_in)); }

absl::StatusOr<Size> OpLog::MeasureItem(PyObject* stand_in) {
  const Operator* op = Operator::Of(bridge::TorchAttr("ops.aten._local_scalar_dense.default"));
  const Ref args = op != nullptr ? bridge::NewTuple({stand_in}) : Ref();
  if (!args) return absl::UnimplementedError(bridge::TakeExceptionText());
  absl::StatusOr<Pending> pending = ReadCall(*op, args.get(), nullptr);
  if (!pending.ok()) return pending.status();
  const Ref item =
      gave_input_history_ ? Ref() : preview_.Try(recording_, sizes_.hints(), pending->call, pending->python);
  if (!item) return CannotPreview();
  const int64_t hint = bridge::ToInteger(item);
  if (hint < kItemRange.min || hint > kItemRange.max) return absl::UnimplementedError("the number is too large");
  const Size symbol = sizes_.AddMeasuredSymbol(hint, kItemRange);
  pending->python.measurement = Measuring(symbol);
  pending->structure = Ref::Borrow(Py_None);
  const absl::StatusOr<Ref> appended = Append(*std::move(pending));
  if (!appended.ok()) return appended.status();
  return symbol;
}

bool OpLog::CanMeasure(const Operator& op) const {
  constexpr std::string_view kOps[] = {"nonzero", "masked_select", "repeat_interleave.Tensor", "bincount", "_unique2"};
  return measures_sizes_ && !gave_input_history_ && std::ranges::count(kOps, op.name) > 0;
}

absl::Status OpLog::InferByMeasuring(Pending& pending) {
  const Ref returned = preview_.Try(recording_, sizes_.hints(), pending.call, pending.python);
  if (!returned) return CannotPreview();
  const absl::StatusOr<bridge::TensorFacts> first =
      bridge::TensorFacts::Of(PyTuple_Check(returned.get()) ? PyTuple_GET_ITEM(returned.get(), 0) : returned.get());
  if (!first.ok() || first->rank() == 0) return CannotPreview();
  const Size count =
      sizes_.AddMeasuredSymbol(std::max(first->sizes()[0], SizeContext::kSizeRange.min), SizeContext::kSizeRange);
  const auto dtype = static_cast<graph::DType>(bridge::ScalarTypeOf(first->dtype()));
  pending.results = {{.dtype = dtype, .layout = graph::aten::InFormat({count})}};
  if (first->rank() == 2) pending.results[0].layout = {{count, first->sizes()[1]}, {1, count}, 0};
  if (pending.call.name == "_unique2") {
    // (self, sorted, return_inverse, return_counts). Counting also gives the inverse.
    const std::vector<graph::aten::Argument>& given = pending.call.arguments;
    const graph::Sizes all = recording_.program.tensor(std::get<TensorId>(given[0])).layout.sizes;
    const bool counts = IsSet(given[3]);
    for (const graph::Sizes& sizes :
         {IsSet(given[2]) || counts ? all : graph::Sizes{0}, graph::Sizes{counts ? count : 0}}) {
      pending.results.push_back({.dtype = graph::DType::kI64, .layout = graph::aten::InFormat(sizes)});
    }
  }
  pending.structure = returned;
  pending.python.measurement = Measuring(count);
  return absl::OkStatus();
}

// PyTorch's kernels begin by doing the same.
absl::StatusOr<Ref> OpLog::WithoutMasks(const Operator& op, PyObject* args) {
  const bool spreads_values = (op.name == "index_put_" || op.name == "index_put") && Owns(PyTuple_GET_ITEM(args, 2)) &&
                              TensorOf(PyTuple_GET_ITEM(args, 2)).layout.elements() != 1;
  if (!measures_sizes_ || (op.name != "index.Tensor" && !spreads_values) || !Owns(PyTuple_GET_ITEM(args, 0))) {
    return Ref::Borrow(args);
  }
  const auto record = [&](std::string_view path, std::initializer_list<PyObject*> operands) {
    return Record(*Operator::Of(bridge::TorchAttr(path)), bridge::NewTuple(operands).get(), nullptr);
  };
  const graph::Sizes sizes = TensorOf(PyTuple_GET_ITEM(args, 0)).layout.sizes;
  PyObject* given = PyTuple_GET_ITEM(args, 1);
  std::vector<Ref> indices;
  for (PyObject* index : std::span(PySequence_Fast_ITEMS(given), PySequence_Fast_GET_SIZE(given))) {
    if (!Owns(index) || TensorOf(index).dtype != graph::DType::kBool || TensorOf(index).layout.rank() == 0) {
      indices.push_back(Ref::Borrow(index));
      continue;
    }
    const graph::Sizes mask = TensorOf(index).layout.sizes;
    if (indices.size() + mask.size() > sizes.size() ||
        !std::equal(mask.begin(), mask.end(), sizes.begin() + std::ssize(indices))) {
      return absl::InvalidArgumentError("the mask does not have the shape of the tensor");
    }
    const absl::StatusOr<Ref> positions = record("ops.aten.nonzero.default", {index});
    for (int64_t dim = 0; dim < std::ssize(mask); ++dim) {
      absl::StatusOr<Ref> column =
          positions.ok()
              ? record("ops.aten.select.int", {positions->get(), bridge::NewInt(1).get(), bridge::NewInt(dim).get()})
              : positions;
      if (!column.ok()) return column;
      indices.push_back(*std::move(column));
    }
  }
  const Ref list = Ref::Steal(PySequence_List(bridge::NewTuple(std::span<const Ref>(indices)).get()));
  std::vector<PyObject*> all(PySequence_Fast_ITEMS(args), PySequence_Fast_ITEMS(args) + PyTuple_GET_SIZE(args));
  all[1] = list.get();
  Ref replaced = bridge::NewTuple(std::span<PyObject* const>(all));
  if (!replaced) return absl::UnimplementedError(bridge::TakeExceptionText());
  return replaced;
}

}  // namespace dynamo::tracer
