#include "graph/aten/program.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace dynamo::graph::aten {
namespace {

std::string Format(TensorId id) { return id.valid() ? absl::StrCat("t", id.index) : "None"; }

std::string Format(const Argument& argument) {
  constexpr std::string_view kFormats[] = {"contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
  const auto append = [](std::string* out, TensorId id) { out->append(Format(id)); };
  return std::visit(
      absl::Overload{
          [](std::monostate) { return std::string("None"); },
          [](TensorId id) { return Format(id); },
          [&](const TensorList& list) { return absl::StrCat("[", absl::StrJoin(list, ", ", append), "]"); },
          [](Scalar scalar) { return scalar.ToString(); },
          [](const Sizes& sizes) { return graph::ToString(sizes); },
          [](DType dtype) { return std::string(Name(dtype)); },
          [&](MemoryFormat format) { return std::string(kFormats[static_cast<int>(format)]); },
          [](const std::string& text) { return absl::StrCat("\"", text, "\""); },
          [](SymbolicInt number) { return number.value.ToString(); },
          [](HostConstant constant) { return absl::StrCat("host", constant.id); },
      },
      argument);
}

// Such as "t2: f32[3, 2] strides [1, 3] in t0 + 6". What goes without saying is left out.
std::string Declare(const Program& program, TensorId id) {
  const auto& [dtype, layout, storage, device] = program.tensor(id);
  std::string text = absl::StrCat(Format(id), ": ", Name(dtype), graph::ToString(layout.sizes));
  if (layout.strides != ContiguousStrides(layout.sizes)) {
    absl::StrAppend(&text, " strides ", graph::ToString(layout.strides));
  }
  if (const TensorId base = program.storage(storage).base; base != id) absl::StrAppend(&text, " in ", Format(base));
  if (layout.offset != 0) absl::StrAppend(&text, " + ", layout.offset);
  if (device != kCpu) absl::StrAppend(&text, " cuda:", device);
  return text;
}

}  // namespace

absl::InlinedVector<TensorId, 2> TensorsIn(const Argument& argument) {
  if (const auto* id = std::get_if<TensorId>(&argument)) return {*id};
  absl::InlinedVector<TensorId, 2> tensors;
  if (const auto* list = std::get_if<TensorList>(&argument)) {
    for (TensorId id : *list) {
      if (id.valid()) tensors.push_back(id);
    }
  }
  return tensors;
}

TensorId Program::AddTensor(Tensor tensor) {
  tensors_.push_back(std::move(tensor));
  return {num_tensors() - 1};
}

TensorId Program::AddFreshTensor(DType dtype, Layout layout, int input, int device) {
  const TensorId id = AddTensor({dtype, std::move(layout), StorageId{num_storages()}, device});
  storages_.push_back({id, input});
  return id;
}

TensorId Program::AddInput(DType dtype, SizeSpan sizes, SizeSpan strides, int device) {
  Layout layout{Sizes(sizes.begin(), sizes.end()), Sizes(strides.begin(), strides.end()), 0};
  return inputs_.emplace_back(AddFreshTensor(dtype, std::move(layout), static_cast<int>(inputs_.size()), device));
}

const Call& Program::AddCall(Call call, absl::Span<const Result> results) {
  call.results.clear();
  for (const Result& result : results) {
    if (result.kind == Result::Kind::kFresh) {
      call.results.push_back(AddFreshTensor(result.dtype, result.layout, -1, result.device));
      continue;
    }
    const TensorId source = std::get<TensorId>(call.arguments[result.argument]);
    const bool same = result.kind == Result::Kind::kArgument;
    call.results.push_back(
        same ? source : AddTensor({result.dtype, result.layout, tensor(source).storage, tensor(source).device}));
  }
  return calls_.emplace_back(std::move(call));
}

int Program::FirstCudaDevice() const {
  const auto found = std::ranges::find_if(tensors_, [](const Tensor& each) { return each.device != kCpu; });
  return found != tensors_.end() ? found->device : kCpu;
}

std::vector<int> Program::RemoveUnusedInputs(absl::Span<const TensorId> outputs) {
  std::vector<bool> used(storages_.size());
  for (TensorId id : outputs) used[tensor(id).storage.index] = true;
  for (const Call& call : calls_) {
    for (const Argument& argument : call.arguments) {
      for (TensorId id : TensorsIn(argument)) used[tensor(id).storage.index] = true;
    }
  }
  std::vector<int> kept;
  for (TensorId id : std::exchange(inputs_, {})) {
    const int storage = tensor(id).storage.index;
    const int former = std::exchange(storages_[storage].input, -1);
    if (!used[storage]) continue;
    storages_[storage].input = static_cast<int>(inputs_.size());
    inputs_.push_back(id);
    kept.push_back(former);
  }
  return kept;
}

void Program::MapSizes(absl::FunctionRef<Size(Size)> map) {
  const auto update = [&](Size& size) {
    if (!size.is_constant()) size = map(size);
  };
  for (Tensor& tensor : tensors_) {
    std::ranges::for_each(tensor.layout.sizes, update);
    std::ranges::for_each(tensor.layout.strides, update);
    update(tensor.layout.offset);
  }
  for (Call& call : calls_) {
    for (Argument& argument : call.arguments) {
      if (auto* sizes = std::get_if<Sizes>(&argument)) std::ranges::for_each(*sizes, update);
      if (auto* number = std::get_if<SymbolicInt>(&argument)) {
        update(number->value);
        if (number->value.is_constant()) argument = Scalar::FromInt(number->value.constant());
      }
    }
  }
}

std::string Program::ToString() const {
  const auto declare = [this](std::string* out, TensorId id) { out->append(Declare(*this, id)); };
  const auto format = [](std::string* out, const Argument& argument) { out->append(Format(argument)); };
  std::string text;
  for (TensorId id : inputs_) absl::StrAppend(&text, "input ", Declare(*this, id), "\n");
  for (const Call& call : calls_) {
    absl::StrAppend(&text, absl::StrJoin(call.results, ", ", declare), call.results.empty() ? "" : " = ", call.name,
                    "(", absl::StrJoin(call.arguments, ", ", format), ")\n");
  }
  return text;
}

}  // namespace dynamo::graph::aten
