// Why a trace stops before its frame ends. Every reason is a row of one table.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bridge/python/ref.h"

namespace dynamo::tracer {

enum class Reason : uint8_t {
  kBranchOnTensor,
  kTensorOperation,
  kUnsupportedTensor,
  kUnknownFunction,
  kUnknownAttribute,
  kOpaqueArgument,
  kUnsupportedConstruct,
  kOutsideIterator,
  kOutsideException,
  kIdentity,
  kKeepsChanging,
  kFinalizer,
  kEscapingValue,
  kDisabled,
  kDebugger,
  kModes,
  kTooDeep,
  kTooLong,
  kColdCache,
  kRaises,
  kHandedBack,
  kMutatingBody,
  kMutatingCheckpoint,
  kRequested,
  kSkipFrame,
  kDisallowed,
  kForbidden,
  kTooManyRestarts,
  kFixedSize,
  kCount,
};

struct ReasonRow {
  Reason reason;
  std::string_view name;
  std::string_view cause;  // `{}` stands for the report's detail.
  std::string_view remedy;
};

std::span<const ReasonRow> ReasonTable();

struct SourceLine {
  std::string file;
  int line = 0;
  std::string function;
};

// False for the files of PyTorch and for our own wrappers.
bool IsUserFile(std::string_view file);

struct BreakReport {
  Reason reason = Reason::kUnsupportedConstruct;
  std::string detail;
  std::vector<SourceLine> stack;  // The compiled frame first.
  // The code objects that were being traced, and that CPython will therefore run: those of the frames, and of
  // generators that it must now make itself.
  std::vector<bridge::Ref> interrupted;

  bool rejected_by_op = false;  // For kRaises: a tensor operation refused its inputs, rather than the program raising.

  // The innermost frame that IsUserFile(), or else the compiled frame. Null if there is no stack.
  const SourceLine* UserFrame() const;
  std::string Cause() const;
  // The cause, the remedy, and the user's stack with its source text.
  std::string Message() const;
};

}  // namespace dynamo::tracer
