#pragma once

namespace dynamo::tracer {

// The settings of `cdynamo.config` that change a trace.
struct TraceSettings {
  bool specialize_int = false;  // An int stays a constant, however often it changes.
  bool specialize_float = false;
  bool allow_unspec_int_on_nn_module = true;  // An int attribute of a module may become an input.
  bool trace_numpy = true;
};

}  // namespace dynamo::tracer
