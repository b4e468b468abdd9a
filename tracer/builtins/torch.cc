// PyTorch's functions that are not tensor operations: its modes, its `__torch_function__` protocol and its value types.
#include "bridge/torch/torch.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "tracer/builtins/registry.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/iteration.h"
#include "tracer/model/values.h"

namespace dynamo::tracer {
namespace {

Ref True(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return Bool(true); }

Ref Ignored(Tracer& /*t*/, PyObject* /*callee*/, Args& /*args*/) { return None(); }

// No torch-function mode is active in a trace, so only the types matter.
Ref AnyOverrides(Tracer& t, const std::vector<Ref>& values) {
  static PyObject* const disabled = bridge::Import("torch._C", "_disabled_torch_function_impl").release();
  for (const Ref& value : values) {
    PyTypeObject* type = TypeOf(t, value);
    if (type == bridge::TensorType() || type == bridge::ParameterType()) continue;
    const Ref method = CD_TRY(Lookup(t, type, CD_NAME("__torch_function__")));
    if (method && RealConstant(CD_TRY(Force(t, method))) != disabled) {
      return t.Break(Reason::kUnsupportedTensor, Describe(t, value) + " overrides `__torch_function__`");
    }
  }
  return Bool(false);
}

Ref HasTorchFunction(Tracer& t, PyObject* /*callee*/, Args& args) {
  return args.Are(1) ? AnyOverrides(t, CD_TRY(Collect(t, args[0]))) : BadCall(t);
}

Ref HasTorchFunctionVariadic(Tracer& t, PyObject* /*callee*/, Args& args) { return AnyOverrides(t, args.positional); }

// Changes a mode for real, so that the recorder sees it, and notes the call for replay. The last change of each mode
// is all that needs replaying.
Ref SetMode(Tracer& t, PyObject* callee, Args& args) {
  if (!args.keywords.empty()) return Unmodelled(t, callee);
  Ref result = CD_TRY(Concretely(t, callee, args));
  std::erase_if(t.mode_changes, [callee](const Tracer::ModeChange& change) { return change.function.get() == callee; });
  t.mode_changes.push_back({Own(callee), args.positional});
  return result;
}

// Whether the arguments name the CPU, whose autocast state alone is guarded and restored.
Maybe<bool> IsAboutCpu(Tracer& t, const Args& args, size_t count) {
  const Ref device = args.Are(count) ? CD_TRY(Force(t, args[0])) : None();
  return PyUnicode_Check(device.get()) && PyUnicode_CompareWithASCIIString(device.get(), "cpu") == 0;
}

Ref GetAutocast(Tracer& t, PyObject* callee, Args& args) {
  return CD_TRY(IsAboutCpu(t, args, 1)) ? Concretely(t, callee, args) : Polled(t, callee, args);
}

// Autocast for another device affects no CPU operation, and `with autocast(...)` puts it back.
Ref SetAutocast(Tracer& t, PyObject* callee, Args& args) {
  if (CD_TRY(IsAboutCpu(t, args, 2))) return SetMode(t, callee, args);
  if (!args.Are(2)) return Unmodelled(t, callee);
  const bool is_dtype = absl::EndsWith(reinterpret_cast<PyCFunctionObject*>(callee)->m_ml->ml_name, "dtype");
  Args device = {args[0]};
  const Ref getter = CD_TRY(bridge::Import("torch", is_dtype ? "get_autocast_dtype" : "is_autocast_enabled"));
  return CD_TRY(Is(t, CD_TRY(Polled(t, getter.get(), device)), args[1])) ? None() : Unmodelled(t, callee);
}

bool WasChanged(const Tracer& t, const char* setter) {
  const Ref function = bridge::Import("torch", setter);
  return std::ranges::any_of(t.mode_changes,
                             [&](const auto& change) { return change.function.get() == function.get(); });
}

Ref IsAutocastCacheEnabled(Tracer& t, PyObject* callee, Args& args) {
  return WasChanged(t, "set_autocast_cache_enabled") ? Concretely(t, callee, args) : Polled(t, callee, args);
}

// The depth only decides when the cache of cast weights is dropped. The trace does not know the caller's depth, so it
// counts from 1, and the real depth is adjusted after the graph.
template <int kStep>
Ref ChangeAutocastDepth(Tracer& t, PyObject* callee, Args& /*args*/) {
  if (t.autocast_depth + kStep < 0) return Unmodelled(t, callee);
  t.autocast_depth += kStep;
  return bridge::NewInt(t.autocast_depth + 1);
}

}  // namespace

void AddTorchModels(Registry& registry) {
  registry.Add("torch.compiler", "is_compiling is_dynamo_compiling", True);
  registry.Add("torch._utils", "is_compiling", True);
  const auto add = [&registry](std::string_view names, Model model) { registry.Add("torch._C", names, model); };
  add("_has_torch_function", HasTorchFunction);
  add("_has_torch_function_unary _has_torch_function_variadic", HasTorchFunctionVariadic);
  add("_log_api_usage_once", Ignored);
  add("device Size finfo iinfo _nn._parse_to", Concretely);

  // These read what bridge::Modes guards, or never change.
  add("is_grad_enabled is_inference_mode_enabled get_default_dtype _get_tracing_state _is_tracing "
      "_is_torch_function_mode_enabled _len_torch_function_stack _len_torch_dispatch_stack "
      "_are_functorch_transforms_active _get_deterministic_algorithms _get_mkldnn_enabled _get_flash_sdp_enabled "
      "_get_math_sdp_enabled _is_autocast_available is_autocast_cpu_enabled get_autocast_cpu_dtype "
      "_get_privateuse1_backend_name",
      Concretely);
  add("_get_cudnn_enabled _get_cudnn_benchmark _get_cudnn_deterministic _get_mem_efficient_sdp_enabled "
      "_get_cudnn_sdp_enabled _get_float32_matmul_precision _get_deterministic_algorithms_warn_only "
      "_get_default_device _is_torch_function_enabled _is_any_autocast_enabled is_anomaly_enabled get_num_threads "
      "_is_fwd_grad_enabled",
      Polled);
  registry.Add("torch", "cuda.is_available cuda.is_initialized cuda.is_current_stream_capturing xpu.is_available",
               Polled);

  add("_set_grad_enabled set_autocast_cache_enabled", SetMode);
  add("is_autocast_enabled get_autocast_dtype", GetAutocast);
  add("set_autocast_enabled set_autocast_dtype", SetAutocast);
  add("is_autocast_cache_enabled", IsAutocastCacheEnabled);
  add("autocast_increment_nesting", ChangeAutocastDepth<1>);
  add("autocast_decrement_nesting", ChangeAutocastDepth<-1>);
}

}  // namespace dynamo::tracer
