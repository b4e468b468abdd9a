#include "oracle/comparison.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "codegen/plan/plan.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"
#include "oracle/element.h"
#include "oracle/guarded_buffer.h"
#include "oracle/interpreter.h"
#include "oracle/tensor.h"

namespace dynamo::oracle {
namespace {

using graph::DType;

static_assert(std::endian::native == std::endian::little, "Elements are copied through the low bytes of a word.");

// Elements of one dtype in memory.
class Memory {
 public:
  Memory(void* data, DType dtype) : data_(static_cast<std::byte*>(data)), dtype_(dtype), width_(ByteSize(dtype)) {}

  Number Load(std::int64_t offset) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, data_ + (offset * width_), width_);
    // A bool's byte is read as it is, so that one that is neither 0 nor 1 differs.
    return ToNumber(graph::Scalar::FromBits(bits, dtype_ == DType::kBool ? DType::kU8 : dtype_));
  }
  void Store(std::int64_t offset, Number number) const {
    const std::uint64_t bits = ToScalar(number, dtype_, dtype_).Bits();
    std::memcpy(data_ + (offset * width_), &bits, width_);
  }
  void Wipe(std::int64_t offset) const { std::fill_n(data_ + (offset * width_), width_, GuardedBuffer::kCanary); }

 private:
  std::byte* data_;
  DType dtype_;
  int width_;
};

class StandInHost : public codegen::Host {
 public:
  explicit StandInHost(const graph::Graph& graph) {
    for (const graph::Node& node : graph.nodes()) {
      const auto* call = node.As<graph::op::Call>();
      if (call != nullptr && call->has_effects) ids_with_effects_.insert(call->id);
    }
  }

  std::int64_t effects() const { return effects_; }

  bool Call(std::int64_t id, std::span<const codegen::HostTensor> operands,
            std::span<const codegen::HostTensor> results) override {
    std::vector<Tensor> tensors;
    for (const codegen::HostTensor& operand : operands) {
      const Memory memory(operand.data, operand.dtype);
      tensors.emplace_back(TypeOf(operand),
                           [&](const Ints& at) { return Element::Exactly(memory.Load(Offset(at, operand.strides))); });
    }
    const std::int64_t salt = id ^ (ids_with_effects_.contains(id) ? ++effects_ : 0);
    for (const codegen::HostTensor& result : results) {
      const Tensor tensor = StandInCall(tensors, salt, TypeOf(result));
      const Memory memory(result.data, result.dtype);
      ForEachCoordinate(tensor.sizes(),
                        [&](const Ints& at) { memory.Store(Offset(at, result.strides), tensor.at(at).value); });
    }
    return true;
  }

 private:
  static graph::TensorType TypeOf(const codegen::HostTensor& tensor) {
    return {tensor.dtype, graph::Sizes(tensor.sizes.begin(), tensor.sizes.end())};
  }

  absl::flat_hash_set<std::int64_t> ids_with_effects_;
  std::int64_t effects_ = 0;
};

// Judges the elements of one buffer, and describes the first few that are wrong.
class Differences {
 public:
  void Judge(IntSpan at, Number actual, const Element& expected) {
    ++total_;
    if (expected.bounds.Contains(actual) || ++wrong_ > kShown) return;
    absl::StrAppendFormat(&details_, "\n  at [%s]: got %.19Lg, want %s", absl::StrJoin(at, ", "), actual,
                          expected.bounds.ToString());
  }

  absl::Status Verdict(std::string_view kind, std::size_t number) const {
    if (wrong_ == 0) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat(kind, " ", number, ": ", wrong_, " of ", total_, " elements are wrong", details_));
  }

 private:
  static constexpr int kShown = 4;

  std::int64_t total_ = 0;
  std::int64_t wrong_ = 0;
  std::string details_;
};

// The buffers of one run.
class Run {
 public:
  Run(const graph::Graph& graph, GuardedBuffer::Flush flush) : graph_(graph) {
    const auto allocate = [&](graph::ValueId value, graph::SizeSpan strides) {
      const graph::Size bytes = graph::StorageExtent(graph.sizes(value), strides) * ByteSize(graph.dtype(value));
      return std::span(buffers_.emplace_back(bytes.constant(), flush).data(), bytes.constant());
    };
    for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
      inputs_.push_back(allocate(graph.inputs()[i], graph.input_strides(i)));
    }
    for (const graph::Output& output : graph.outputs()) outputs_.push_back(allocate(output.value, output.strides));
  }

  bool allocated() const { return std::ranges::all_of(buffers_, &GuardedBuffer::data); }

  absl::StatusOr<codegen::RunStatus> Execute(Runner runner, std::span<const Storage> inputs, codegen::Host& host) {
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const Memory memory = InputMemory(i);
      for (std::int64_t at = 0; at < std::ssize(inputs[i]); ++at) memory.Store(at, inputs[i][at].value);
      if (!IsWritten(i)) buffers_[i].Freeze();
    }
    return runner(inputs_, outputs_, host);
  }

  // Each of these wipes what it has judged, so that any other write is left to show.
  absl::Status JudgeInput(int i, const Storage& expected) const {
    if (!IsWritten(i)) return absl::OkStatus();
    const Memory memory = InputMemory(i);
    Differences differences;
    for (std::int64_t at = 0; at < std::ssize(expected); ++at) {
      differences.Judge({at}, memory.Load(at), expected[at]);
      memory.Wipe(at);
    }
    if (!buffers_[i].IsBlank()) return absl::InternalError(absl::StrCat("a write strayed outside input ", i));
    return differences.Verdict("storage of input", i);
  }

  absl::Status JudgeOutput(int i, const Tensor& expected) const {
    const Memory memory(outputs_[i].data(), expected.dtype());
    const Ints strides = ToInts(graph_.outputs()[i].strides);
    Differences differences;
    ForEachCoordinate(expected.sizes(), [&](const Ints& at) {
      differences.Judge(at, memory.Load(Offset(at, strides)), expected.at(at));
      memory.Wipe(Offset(at, strides));
    });
    if (!buffers_[inputs_.size() + i].IsBlank()) {
      return absl::InternalError(absl::StrCat("a write strayed outside the elements of output ", i));
    }
    return differences.Verdict("output", i);
  }

 private:
  Memory InputMemory(int i) const { return {inputs_[i].data(), graph_.dtype(graph_.inputs()[i])}; }
  bool IsWritten(int input) const {
    return std::ranges::count(graph_.write_backs(), input, &graph::WriteBack::input) > 0;
  }

  const graph::Graph& graph_;
  std::deque<GuardedBuffer> buffers_;  // The inputs, then the outputs.
  std::vector<std::span<std::byte>> inputs_;
  std::vector<std::span<std::byte>> outputs_;
};

}  // namespace

absl::Status ComparePlan(const codegen::Plan& plan, const graph::Graph& graph, std::span<const Storage> inputs,
                         const Reference& reference, GuardedBuffer::Flush flush) {
  const auto run = [&](Spans given, Spans results, codegen::Host& host) {
    const auto addresses = [](Spans spans) {
      std::vector<void*> starts;
      for (const std::span<std::byte> span : spans) starts.push_back(span.data());
      return starts;
    };
    return plan.Run(addresses(given), addresses(results), &host);
  };
  return CompareRun(run, graph, inputs, reference, flush);
}

absl::Status CompareRun(Runner runner, const graph::Graph& graph, std::span<const Storage> inputs,
                        const Reference& reference, GuardedBuffer::Flush flush) {
  Run run(graph, flush);
  if (!run.allocated()) return absl::ResourceExhaustedError("cannot map the buffers");
  StandInHost host(graph);
  const absl::StatusOr<codegen::RunStatus> status = run.Execute(runner, inputs, host);
  if (!status.ok()) return absl::InternalError(status.status().message());
  const bool passed = *status == codegen::RunStatus::kOk;
  if (!passed && *status != codegen::RunStatus::kCheckFailed) return absl::InternalError("the plan could not run");
  if (passed ? !reference.may_pass : !reference.may_fail) {
    return absl::InternalError(passed ? "a check should have failed" : "a check failed, but all should pass");
  }
  absl::Status verdict;
  for (int i = 0; passed && i < std::ssize(reference.outputs); ++i) {
    verdict.Update(run.JudgeOutput(i, reference.outputs[i]));
  }
  for (int i = 0; i < std::ssize(inputs); ++i)
    verdict.Update(run.JudgeInput(i, passed ? reference.inputs[i] : inputs[i]));
  if (passed && host.effects() != reference.effects) {
    verdict.Update(
        absl::InternalError(absl::StrCat(host.effects(), " calls with effects ran, not ", reference.effects)));
  }
  return verdict;
}

}  // namespace dynamo::oracle
