// The ATen calls that a trace recorded below autograd, in program order, with views and in-place ops as they came.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "graph/dtype.h"
#include "graph/graph.h"
#include "graph/scalar.h"
#include "graph/size.h"

namespace dynamo::graph::aten {

using TensorId = Id<struct TensorTag>;
using StorageId = Id<struct StorageTag>;

// Which elements of a storage a tensor is. Strides and the offset count elements.
struct Layout {
  Sizes sizes;
  Sizes strides;
  Size offset;  // In an input's storage, this counts from the input's data pointer.

  int rank() const { return static_cast<int>(sizes.size()); }
  Size elements() const { return Product(sizes); }
  friend bool operator==(const Layout&, const Layout&) = default;
};

// A device is the index of a CUDA one, or this.
inline constexpr int kCpu = -1;

// A tensor's metadata never changes: an op such as `unsqueeze_` makes a new Tensor for the same Python object.
struct Tensor {
  DType dtype = DType::kF32;
  Layout layout;
  StorageId storage;
  int device = kCpu;
};

// Each input has a storage of its own, so whoever runs a program that writes to one must check that it overlaps no
// other.
struct Storage {
  TensorId base;   // The input or fresh result that brought the storage into being.
  int input = -1;  // The number of that input, if it is one.
};

// The enumerators have the numbers of `c10::MemoryFormat`.
enum class MemoryFormat : std::uint8_t { kContiguous = 0, kPreserve = 1, kChannelsLast = 2, kChannelsLast3d = 3 };

// A value that only the host understands, such as a generator, a complex number or a list of floats.
struct HostConstant {
  int id = 0;
};

// An int that is not a constant.
struct SymbolicInt {
  Size value;
};

// An entry that is not valid() stands for None.
using TensorList = std::vector<TensorId>;

// One argument of a call. std::monostate is None, and also stands for any device and the strided layout. Python's
// bool, int and float are Scalars of bool, i64 and f64, also where the schema says Tensor. Sizes is a list of ints.
using Argument = std::variant<std::monostate, TensorId, TensorList, Scalar, Sizes, DType, MemoryFormat, std::string,
                              HostConstant, SymbolicInt>;
using ArgumentSpan = absl::Span<const Argument>;

// The tensors that an argument holds: one, those of a list other than None, or none.
absl::InlinedVector<TensorId, 2> TensorsIn(const Argument& argument);

// One tensor that a call returns. Tuples and lists of results are flattened.
struct Result {
  enum class Kind : std::uint8_t {
    kFresh,      // In a new storage, at offset 0.
    kView,       // A new tensor in the storage of `argument`.
    kArgument,   // The very object `argument`, as in-place and out= ops return it.
    kRestrided,  // The very object `argument`, which has `layout` from now on.
  };

  Kind kind = Kind::kFresh;
  int argument = -1;  // A position in the call's arguments, which holds one tensor.
  DType dtype = DType::kF32;
  Layout layout;
  int device = kCpu;  // Of a fresh one. Rules leave it to whoever knows the call's device argument.
};

// What a call does other than computing its results.
struct Effects {
  Dims written;                // Positions of the arguments whose elements it changes, in ascending order.
  bool bumps_versions = true;  // False for writes that the schema does not declare.
  bool random = false;         // It draws from a generator, so it runs in order even if nothing uses it.
  bool external = false;       // It may do anything else, as a custom op may, so it runs exactly once.
};

// A row of the op table; see op_table.h.
struct OpRow;

struct Call {
  // PyTorch's name without "aten::", such as "add.Tensor", "relu_" or "mylib::fused.out".
  std::string name;
  // The row that inferred this call. Null if there is none or it declined.
  const OpRow* row = nullptr;
  // All of the schema's, keyword-only ones included, in its order and with defaults filled in.
  std::vector<Argument> arguments;
  Effects effects;
  bool grad_enabled = false;
  absl::InlinedVector<TensorId, 1> results;  // Program::AddCall fills this in.
};

// A plain value. Adding to it invalidates references into it, but not ids.
//
// A constant tensor that the trace made, such as `torch.tensor([1, 2])`, is one more input. Record a `lift_fresh_copy`
// of it and use that, so that the program can write to it or return it.
class Program {
 public:
  Program() = default;
  // A program from the parts of another. Each id must be in range, and each call must have its results.
  Program(std::vector<Tensor> tensors, std::vector<Storage> storages, std::vector<TensorId> inputs,
          std::vector<Call> calls)
      : tensors_(std::move(tensors)),
        storages_(std::move(storages)),
        inputs_(std::move(inputs)),
        calls_(std::move(calls)) {}

  // Inputs are numbered in the order of these calls.
  TensorId AddInput(DType dtype, SizeSpan sizes, SizeSpan strides, int device = kCpu);
  // Appends `call` and makes its result tensors. A kArgument result is the argument's own id.
  const Call& AddCall(Call call, absl::Span<const Result> results);

  // Drops the calls from position `first` on. The tensors that they made keep their ids, and must not be used again.
  void RemoveCallsFrom(size_t first) { calls_.resize(first); }

  std::span<const TensorId> inputs() const { return inputs_; }
  std::span<const Call> calls() const { return calls_; }
  Call& mutable_call(size_t position) { return calls_[position]; }
  int num_tensors() const { return static_cast<int>(tensors_.size()); }
  int num_storages() const { return static_cast<int>(storages_.size()); }
  const Tensor& tensor(TensorId id) const { return tensors_[id.index]; }
  const Storage& storage(StorageId id) const { return storages_[id.index]; }
  // That of its first tensor on a CUDA device, or kCpu.
  int FirstCudaDevice() const;

  // Drops the inputs whose storage no call and none of `outputs` mentions, and renumbers the rest. Returns the former
  // numbers of those that stay, in ascending order. Tensor ids stay as they are.
  std::vector<int> RemoveUnusedInputs(absl::Span<const TensorId> outputs);

  // Replaces each symbolic size, stride, offset and argument by `map` of it.
  void MapSizes(absl::FunctionRef<Size(Size)> map);

  // One line per input and per call.
  std::string ToString() const;

 private:
  TensorId AddTensor(Tensor tensor);
  TensorId AddFreshTensor(DType dtype, Layout layout, int input, int device);

  std::vector<Tensor> tensors_;
  std::vector<Storage> storages_;
  std::vector<TensorId> inputs_;
  std::vector<Call> calls_;
};

}  // namespace dynamo::graph::aten
