#include "tracer/break_reason.h"

#include <array>
#include <fstream>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace dynamo::tracer {
namespace {

constexpr std::string_view kMoveOut = "Move it out of the compiled code, or let the graph split here.";

constexpr auto kRows = std::to_array<ReasonRow>({
    {Reason::kBranchOnTensor, "branch on a tensor",
     "The code branches on a tensor's value, which is unknown while tracing.",
     "Select with torch.where, or let the graph split here."},
    {Reason::kTensorOperation, "tensor operation", "This tensor operation cannot be part of a graph: {}.",
     "Keep data in tensors whose shapes do not depend on their values, or let the graph split here."},
    {Reason::kUnsupportedTensor, "unsupported tensor", "{}.",
     "Only dense tensors and parameters, on the CPU or a CUDA device, are compiled."},
    {Reason::kUnknownFunction, "unknown C function", "`{}` is written in C, and its effects are unknown.", kMoveOut},
    {Reason::kUnknownAttribute, "unknown C attribute", "The attribute `{}` is implemented in C and has no model.",
     kMoveOut},
    {Reason::kOpaqueArgument, "opaque argument", "A C function needs the real object where the trace has {}.",
     "Pass it numbers, strings, tensors or plain containers of them."},
    {Reason::kUnsupportedConstruct, "unsupported construct", "The tracer does not model {}.", kMoveOut},
    {Reason::kOutsideIterator, "outside iterator", "The code advances {}, which was made outside the compiled code.",
     "Pass a list or a tuple."},
    {Reason::kOutsideException, "outside exception", "The code uses {}, which only a real frame has.", kMoveOut},
    {Reason::kIdentity, "object address", "The result depends on an object's address: {}.",
     "Compare objects with `is`, or use them as keys."},
    {Reason::kKeepsChanging, "changing value", "`{}` keeps changing, and is used where only a constant will do.",
     "Keep a number in a tensor, or let the graph split here."},
    {Reason::kFinalizer, "finalizer", "{} runs code when it dies, and the trace cannot tell when that is.",
     "Close it explicitly, or make it outside the compiled code."},
    {Reason::kEscapingValue, "escaping value", "{} is made here and outlives the graph, but cannot be rebuilt.",
     "Consume it inside the compiled code, or let the graph split here."},
    {Reason::kDisabled, "disabled function", "This function is marked as not to be compiled: {}.",
     "Remove the mark, or let the graph split here."},
    {Reason::kDebugger, "debugger", "The code starts a debugger, so CPython runs the rest of the frame.",
     "Remove the call."},
    {Reason::kModes, "active mode", "Nothing is compiled while {}.", "Call the compiled code outside that mode."},
    {Reason::kTooDeep, "deep recursion", "Calls nest more than {} deep.", "Use a loop."},
    {Reason::kTooLong, "long trace", "The trace is past its budget of {}.",
     "Compile the body of the loop instead of the loop."},
    {Reason::kColdCache, "cold cache", "`{}` must really run once, to fill its cache or to make its parameters.",
     "None is needed: the next call is compiled whole."},
    {Reason::kRaises, "exception", "The code raises {}.", "CPython runs it, so the exception is eager's own."},
    {Reason::kHandedBack, "earlier break", "CPython holds {} since an earlier break.", "Remove the earlier break."},
    {Reason::kMutatingBody, "mutating body",
     "A body of `cond`, `while_loop` or `map` may run any number of times, but {}.",
     "Return the new value from the body, and store it outside."},
    {Reason::kMutatingCheckpoint, "mutating checkpoint",
     "A checkpointed function runs again in the backward pass, but {}.",
     "Make the change outside the function, or let the graph split here."},
    {Reason::kRequested, "requested break", "The code calls `graph_break({})`.", "Remove the call."},
    {Reason::kSkipFrame, "skipped frame", "The code calls `skip_frame({})`, so CPython runs its frame.",
     "Remove the call."},
    {Reason::kDisallowed, "disallowed function", "`{}` was given to `disallow_in_graph`.",
     "Give it to `allow_in_graph`, or let the graph split here."},
    {Reason::kForbidden, "forbidden function", "`{}` is forbidden in compiled code.",
     "Call it outside the compiled code."},
    {Reason::kTooManyRestarts, "too many restarts", "The trace was started again {} times.", "Split the function."},
    {Reason::kFixedSize, "constraint violated", "{}.",
     "Widen the range, use `maybe_mark_dynamic`, or remove the mark."},
});

static_assert(kRows.size() == static_cast<size_t>(Reason::kCount));

std::string SourceText(const SourceLine& place) {
  std::ifstream file(place.file);
  std::string text;
  for (int line = 0; line < place.line; ++line) {
    if (!std::getline(file, text)) return {};
  }
  return std::string(absl::StripAsciiWhitespace(text));
}

}  // namespace

std::span<const ReasonRow> ReasonTable() { return kRows; }

bool IsUserFile(std::string_view file) {
  return !absl::StrContains(file, "-packages/torch/") && !file.ends_with("/cdynamo/decorators.py") &&
         !file.ends_with("/cdynamo/eval_frame.py");
}

const SourceLine* BreakReport::UserFrame() const {
  for (const SourceLine& place : std::views::reverse(stack)) {
    if (IsUserFile(place.file)) return &place;
  }
  return stack.empty() ? nullptr : &stack.front();
}

std::string BreakReport::Cause() const {
  std::string cause = absl::StrReplaceAll(kRows[static_cast<size_t>(reason)].cause, {{"{}", detail}});
  absl::StripTrailingAsciiWhitespace(&cause);
  return cause;
}

std::string BreakReport::Message() const {
  constexpr size_t kShownFrames = 12;  // The first and the innermost ones.
  std::string message = absl::StrCat(Cause(), "\n  Remedy: ", kRows[static_cast<size_t>(reason)].remedy);
  for (size_t i = 0; i < stack.size(); ++i) {
    if (i > 0 && i + kShownFrames <= stack.size()) continue;
    const SourceLine& place = stack[i];
    absl::StrAppend(&message, "\n  File \"", place.file, "\", line ", place.line, ", in ", place.function);
    if (const std::string text = SourceText(place); !text.empty()) absl::StrAppend(&message, "\n    ", text);
  }
  return message;
}

}  // namespace dynamo::tracer
