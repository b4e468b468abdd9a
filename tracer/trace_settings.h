#pragma once

#include <optional>

namespace dynamo::tracer {

// The settings of `cdynamo.config` that change a trace.
struct TraceSettings {
  bool specialize_int = false;  // An int stays a constant, however often it changes.
  bool specialize_float = false;
  bool allow_unspec_int_on_nn_module = true;  // An int attribute of a module may become an input.
  bool trace_numpy = true;
  bool assume_static_by_default = true;  // Otherwise every size of an argument is symbolic from the start.
  bool automatic_dynamic_shapes = true;  // A size that has changed becomes symbolic.
  bool force_parameter_static_shapes = true;
  bool capture_scalar_outputs = false;
  bool capture_dynamic_output_shape_ops = false;
  // The argument of `compile`. True and false outrank the settings, and false outranks marks on tensors too.
  std::optional<bool> dynamic = std::nullopt;

  bool never_symbolic() const { return dynamic == false; }
  bool symbolic_at_once() const { return dynamic.value_or(!assume_static_by_default); }
};

}  // namespace dynamo::tracer
