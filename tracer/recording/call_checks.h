// Questions about one ATen call that decide whether, and how, it can be recorded. None of them needs Python.
#pragma once

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "graph/aten/program.h"
#include "tracer/recording/operator.h"

namespace dynamo::tracer {

// Whether the result is a Python value, or has a shape, that the tensors' elements decide.
bool DependsOnData(const graph::aten::Program& program, const graph::aten::Call& call, const Operator& op);

// Whether an `out=` tensor has no elements. Eager resizes such a tensor, which the op table does not model.
bool HasEmptyOut(const graph::aten::Program& program, const graph::aten::Call& call, const Operator& op);

// Whether a tensor that `call` writes shares its storage with a different tensor that it is given.
bool WritesAnAlias(const graph::aten::Program& program, const graph::aten::Call& call);

// Whether an `out=` tensor has gaps. Some kernels fill one as if it had none.
bool HasGappyOut(const graph::aten::Program& program, const graph::aten::Call& call, const Operator& op);

// Whether eager advances the version of the written argument at `position`. PyTorch's own ops leave it alone for the
// state that they update on the side, such as running statistics.
bool CountsAsNewVersion(const Operator& op, int position, absl::Span<const graph::aten::Result> results);

// Whether the views that `op` returns have version counters of their own.
bool ReturnsUnversionedViews(const Operator& op);

// A backend rebuilds a view by making its call again, so a call that returns one must do nothing else.
bool IsRepeatableIfView(const graph::aten::Call& call, absl::Span<const graph::aten::Result> results);

// Refuses views that depend on what guards do not cover, and changes to the metadata of an input.
absl::Status CheckViews(const graph::aten::Program& program, const graph::aten::Call& call,
                        absl::Span<const graph::aten::Result> results);

}  // namespace dynamo::tracer
