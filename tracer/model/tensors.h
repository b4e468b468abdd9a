// Tensors. PyTorch's own C functions run on the recorder's stand-ins, which turns them into graph nodes.
#pragma once

#include <Python.h>

#include "absl/status/status.h"
#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// `function` satisfies IsRecordable().
Ref CallTorch(Tracer& t, PyObject* function, Args args);
// Calls the C method of Tensor that has this name.
Ref CallTensorMethod(Tracer& t, const char* name, Args args);

// `value` as a tensor, or null, with no failure, if it is something else.
Maybe<Object*> AsTensor(Tracer& t, Value value);

// The recorder's stand-in for a tensor, borrowed. An existing tensor becomes an input of the graph on first use.
PyObject* StandIn(Tracer& t, Object& tensor);
// The value for one of the recorder's stand-ins. If it is a new one, its class is `type`, or else Tensor.
Ref TensorFor(Tracer& t, Value stand_in, PyTypeObject* type = nullptr);
// Makes `stand_in` stand for a tensor that the trace made, from now on.
void Rebind(Tracer& t, Object& tensor, Ref stand_in);

Maybe<bool> RequiresGrad(Tracer& t, Object& tensor);
Maybe<bool> IsLeaf(Tracer& t, Object& tensor);

// Breaks for a failure of the recorder.
Failure Refuse(Tracer& t, const absl::Status& status);

Ref ReadTensorField(Tracer& t, Object& tensor, PyObject* descriptor);
// A null `value` deletes.
Done WriteTensorField(Tracer& t, Object& tensor, PyObject* descriptor, Value value);

// `tensor.requires_grad = wanted`.
Done SetRequiresGrad(Tracer& t, Object& tensor, bool wanted);

}  // namespace dynamo::tracer
