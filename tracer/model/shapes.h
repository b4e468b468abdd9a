// A `torch.Size` that has varying items. It is an Object whose payload is the tuple of those, as for any subclass of
// tuple, since PyTorch's own class would turn them into plain ints.
#pragma once

#include <Python.h>

#include <span>
#include <string_view>

#include "tracer/state/tracer.h"

namespace dynamo::tracer {

// `items` are ints. The result is a plain value if none of them is varying.
Ref NewShape(Tracer& t, std::span<PyObject* const> items);

// An existing `torch.Size`, whose items vary as any other ints do.
Ref ResolveShape(Tracer& t, Object& lazy);

// `torch.Size(...)`.
Ref ShapeModel(Tracer& t, PyObject* callee, Args& args);

// A method that `torch.Size` defines itself, without pinning the items. Null if it has no such model for `args`.
Maybe<Ref> CallShapeMethod(Tracer& t, std::string_view name, const Args& args);

// `min` and `max`, which compare varying ints in pairs and fix the value of none.
Ref ExtremeModel(Tracer& t, PyObject* callee, Args& args);

// `torch.broadcast_shapes`.
Ref BroadcastShapesModel(Tracer& t, PyObject* callee, Args& args);

}  // namespace dynamo::tracer
