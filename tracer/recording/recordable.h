// Which of PyTorch's C functions can run on stand-ins.
#pragma once

#include <Python.h>

#include <cstdint>
#include <string_view>

namespace dynamo::tracer {

// How a recordable function must be called.
enum class CallKind : uint8_t {
  kNotRecordable,
  kOrdinary,
  kGetter,      // A getset descriptor, read from its one argument.
  kDataGetter,  // `Tensor.data`, whose result escapes autograd's version counting.
  // These two turn lists into tensors by reading their items directly, so those must not be stand-ins.
  kConstructor,
  kIndexing,
  // Recorded as one op, without the code that PyTorch would run above the handler.
  kWhole,
  kScript,  // See script_function.h.
};

// Runs no user code.
CallKind KindOfCall(PyObject* callable);

// Whether the ATen op of this name, such as "add", needs no special care.
bool IsOrdinaryOp(std::string_view name);

// Whether `callable` may be handed to Recorder::Call: it is one of PyTorch's C functions, its result depends only on
// its arguments' TensorFacts and on Modes, and all its effects go through the dispatcher. It may be
//   - a builtin of torch, torch._C._nn, _linalg, _special or _fft;
//   - a torch.ops overload or packet (the object itself: do not trace its __call__);
//   - a TorchScript function that only calls such ops;
//   - an unbound method descriptor or slot wrapper of TensorBase, called with the tensor first;
//   - a getset descriptor of TensorBase, which Call reads when given the tensor as its only argument.
inline bool IsRecordable(PyObject* callable) { return KindOfCall(callable) != CallKind::kNotRecordable; }

}  // namespace dynamo::tracer
