#pragma once

#include <Python.h>

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "graph/size_context.h"
#include "tracer/recording/recording.h"

namespace dynamo::runtime {

// What a program is given on one run.
struct InputData {
  absl::InlinedVector<void*, 16> addresses;
  tracer::SymbolValues symbols;
};

// What a recording touches outside itself, and where it may fail. Borrows the recording's constants.
struct Footprint {
  static constexpr int kNever = std::numeric_limits<int>::max();

  struct Input {
    int passed = -1;               // Its position among the tensors that the caller passes,
    PyObject* constant = nullptr;  // unless it is this constant.
    graph::Size span_bytes;        // From its first element to the end of its last.
    bool is_inference = false;
    int device = graph::aten::kCpu;

    int64_t SpanBytes(const InputData& data) const { return Evaluate(span_bytes, data.symbols); }
    PyObject* Tensor(PyObject* const* passed_tensors) const { return passed >= 0 ? passed_tensors[passed] : constant; }
  };

  static Footprint Of(const tracer::Recording& recording);

  // Finds each input's memory. False if one is None, or if a storage has been freed or shrunk. Needs the GIL.
  bool Locate(PyObject* const* passed, InputData& data) const;
  // Whether a written input may share memory with another input.
  bool HasOverlap(const InputData& data) const;

  std::vector<Input> inputs;  // One per input of the program.
  size_t passed_tensors = 0;
  size_t symbol_count = 0;
  std::vector<int> written;  // Positions in `inputs`.
  bool draws_random = false;
  bool saves_tensors = false;  // For a backward pass.
  // It calls custom ops, and a Journal can stand for all those calls: none writes a tensor or lies in a region.
  bool journaled = false;
  bool journal_copies = false;  // A later call writes to what one of them returns.

  // Positions of calls.
  int first_write = kNever;     // To an input.
  int first_external = kNever;  // It may have any effect, so from here on a run cannot be undone.
  int last_fallible = -1;       // It may raise for some data.
};

}  // namespace dynamo::runtime
