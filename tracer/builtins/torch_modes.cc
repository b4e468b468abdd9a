// PyTorch's modes and switches, which the traced code reads and sets.
#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "bridge/torch/modes.h"
#include "bridge/torch/python_api.h"
#include "tracer/builtins/torch.h"
#include "tracer/model/attributes.h"
#include "tracer/model/calls.h"
#include "tracer/model/values.h"
#include "tracer/recording/recorder.h"

namespace dynamo::tracer {
namespace {

// The change that the trace has made by `setter`, for the same device if that is the first of two arguments.
auto FindChange(Tracer& t, PyObject* setter, PyObject* device = nullptr) {
  return std::ranges::find_if(t.mode_changes, [&](const Tracer::ModeChange& change) {
    return change.function.get() == setter &&
           (device == nullptr || PyUnicode_Compare(change.arguments[0].get(), device) == 0);
  });
}

// The last change of each mode is all that needs replaying.
void NoteChange(Tracer& t, PyObject* setter, const Args& args) {
  const auto earlier = FindChange(t, setter, args.Are(2) ? args[0] : nullptr);
  if (earlier != t.mode_changes.end()) t.mode_changes.erase(earlier);
  t.mode_changes.push_back({Own(setter), args.positional});
}

// Changes a mode for real, so that the recorder sees it, and notes the call for replay.
Ref SetMode(Tracer& t, PyObject* callee, Args& args) {
  if (!args.keywords.empty()) return Unmodelled(t, callee);
  Ref result = CD_TRY(Concretely(t, callee, args));
  NoteChange(t, callee, args);
  return result;
}

// The device that the first of `count` arguments names, or an empty name.
Maybe<std::string> DeviceNamed(Tracer& t, const Args& args, size_t count) {
  const Ref device = args.Are(count) ? CD_TRY(Force(t, args[0])) : None();
  return PyUnicode_Check(device.get()) ? bridge::Str(device.get()) : "";
}

bool IsAboutDtype(PyObject* callee) {
  return absl::EndsWith(reinterpret_cast<PyCFunctionObject*>(callee)->m_ml->ml_name, "dtype");
}

// Only the CPU's state is always guarded.
Ref GetAutocast(Tracer& t, PyObject* callee, Args& args) {
  const std::string device = CD_TRY(DeviceNamed(t, args, 1));
  PyObject* setter = bridge::TorchAttr(IsAboutDtype(callee) ? "set_autocast_dtype" : "set_autocast_enabled");
  // Without an argument, these are about CUDA.
  const Ref name = bridge::NewString(args.Are(0) ? "cuda" : device);
  const bool is_known = device == "cpu" || FindChange(t, setter, name.get()) != t.mode_changes.end();
  return is_known ? Concretely(t, callee, args) : Polled(t, callee, args);
}

// Autocast for any other device affects no recorded operation, and `with autocast(...)` puts it back.
Ref SetAutocast(Tracer& t, PyObject* callee, Args& args) {
  const std::string name = CD_TRY(DeviceNamed(t, args, 2));
  if (name == "cpu" || name == "cuda") return SetMode(t, callee, args);
  if (!args.Are(2)) return Unmodelled(t, callee);
  Args device = {args[0]};
  const Ref getter =
      CD_TRY(bridge::Import("torch", IsAboutDtype(callee) ? "get_autocast_dtype" : "is_autocast_enabled"));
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

// The switch of the attention kernels that only other devices have. No recorded call sees it, so only replay sets it.
Ref SetOtherAttention(Tracer& t, PyObject* callee, Args& args) {
  CD_TRY(ConvertArguments(t, args, Force));
  if (!args.Are(1) || !PyBool_Check(args[0])) return Unmodelled(t, callee);
  NoteChange(t, callee, args);
  return None();
}

Ref GetOtherAttention(Tracer& t, PyObject* callee, Args& args) {
  std::string_view kernel = reinterpret_cast<PyCFunctionObject*>(callee)->m_ml->ml_name;
  kernel = absl::StripSuffix(absl::StripPrefix(kernel, "_get_"), "_sdp_enabled");
  PyObject* setter = bridge::TorchAttr(absl::StrCat("_C._set_sdp_use_", kernel));
  const auto change = FindChange(t, setter);
  return change != t.mode_changes.end() ? change->arguments[0] : Polled(t, callee, args);
}

Ref IsInferenceMode(Tracer& t, PyObject* /*callee*/, Args& /*args*/) { return Bool(t.recorder.inference()); }

// Only a C++ guard can hold the real mode, so the recorder is told instead, and the graph must not end inside it.
Ref EnterInferenceMode(Tracer& t, PyObject* callee, Args& args) {
  const Ref wanted = args.Are(1) ? CD_TRY(Force(t, CD_TRY(GetAttr(t, args[0], CD_NAME("mode"))))) : None();
  const bool enabled = wanted.get() == Py_True;
  if (!PyBool_Check(wanted.get()) || (!enabled && bridge::Modes::Current().inference())) return Unmodelled(t, callee);
  const Ref scope = t.heap.New(Object::Kind::kInternal, TypeOf(t, args[0]));
  AsObject(scope)->parts = {CD_TRY(Force(t, args[0])), Bool(t.recorder.inference()), Bool(bridge::GradEnabled())};
  t.open_scopes.push_back(scope);
  t.recorder.SetInference(enabled);
  CD_TRY(SetGradMode(t, !enabled));
  return None();
}

Ref ExitInferenceMode(Tracer& t, PyObject* callee, Args& args) {
  const Ref self = args.size() > 0 ? CD_TRY(Force(t, args[0])) : None();
  const Ref scope = t.open_scopes.empty() ? Ref() : t.open_scopes.back();
  const Object* entered = scope ? AsObject(scope, Object::Kind::kInternal) : nullptr;
  if (entered == nullptr || entered->parts.empty() || entered->parts[0].get() != self.get())
    return Unmodelled(t, callee);
  t.open_scopes.pop_back();
  t.recorder.SetInference(entered->parts[1].get() == Py_True);
  CD_TRY(SetGradMode(t, entered->parts[2].get() == Py_True));
  return None();
}

}  // namespace

bool IsRecordingGradients(const Tracer& t) { return bridge::GradEnabled() && !t.recorder.inference(); }

Done SetGradMode(Tracer& t, bool enabled) {
  if (t.stopped()) return Failure{};
  if (enabled == bridge::GradEnabled()) return kDone;
  bridge::SetGradEnabled(enabled);
  const bridge::ExceptionStash stash;
  NoteChange(t, bridge::TorchAttr("_C._set_grad_enabled"), {Bool(enabled)});
  return kDone;
}

void AddModeModels(Registry& registry) {
  const auto add = [&registry](std::string_view names, Model model) { registry.Add("torch._C", names, model); };
  // These read what bridge::Modes guards, or never change.
  add("is_grad_enabled get_default_dtype _get_tracing_state _is_tracing "
      "_is_torch_function_mode_enabled _len_torch_function_stack _len_torch_dispatch_stack "
      "_are_functorch_transforms_active _get_deterministic_algorithms _get_mkldnn_enabled "
      "_is_autocast_available is_autocast_cpu_enabled get_autocast_cpu_dtype "
      "_get_privateuse1_backend_name",
      Concretely);
  add("_get_cudnn_enabled _get_cudnn_benchmark _get_cudnn_deterministic "
      "_get_float32_matmul_precision _get_deterministic_algorithms_warn_only "
      "_get_default_device _is_torch_function_enabled _is_any_autocast_enabled is_anomaly_enabled get_num_threads "
      "_is_fwd_grad_enabled",
      Polled);
  registry.Add("torch",
               "cuda.is_available cuda.is_initialized cuda.is_current_stream_capturing xpu.is_available "
               "cuda.current_device cuda.is_bf16_supported cuda.get_device_capability",
               Polled);

  add("_set_grad_enabled set_autocast_cache_enabled", SetMode);
  add("is_autocast_enabled get_autocast_dtype", GetAutocast);
  add("set_autocast_enabled set_autocast_dtype", SetAutocast);
  add("is_autocast_cache_enabled", IsAutocastCacheEnabled);
  add("autocast_increment_nesting", ChangeAutocastDepth<1>);
  add("autocast_decrement_nesting", ChangeAutocastDepth<-1>);

  add("_get_flash_sdp_enabled _get_math_sdp_enabled", Concretely);
  add("_set_sdp_use_flash _set_sdp_use_math _set_sdp_use_mem_efficient _set_sdp_use_cudnn", SetMode);
  add("_get_mem_efficient_sdp_enabled _get_cudnn_sdp_enabled _get_overrideable_sdp_enabled", GetOtherAttention);
  add("_set_sdp_use_overrideable", SetOtherAttention);

  add("is_inference_mode_enabled", IsInferenceMode);
  registry.Add("torch", "inference_mode.__enter__", EnterInferenceMode);
  registry.Add("torch", "inference_mode.__exit__", ExitInferenceMode);
}

}  // namespace dynamo::tracer
