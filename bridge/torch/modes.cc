#include "bridge/torch/modes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "bridge/python/ref.h"
#include "bridge/torch/internals.h"
#include "bridge/torch/python_api.h"

namespace dynamo::bridge {
namespace {

using internal::fast;
using internal::kCpuDevice;
using internal::KeyBit;

struct SwitchInfo {
  const char* key;  // In stored files.
  const char* name;
  const char* getter;  // Under torch._C; null if the switch lives in Python.
  bool takes_device = false;
  bool is_dtype = false;
};

// In the order of Modes::Switch.
constexpr SwitchInfo kSwitches[] = {
    {.key = "grad", .name = "grad mode", .getter = "is_grad_enabled"},
    {.key = "inference", .name = "inference mode", .getter = "is_inference_mode_enabled"},
    {.key = "cpu_autocast", .name = "autocast", .getter = "is_autocast_enabled", .takes_device = true},
    {.key = "cpu_autocast_dtype",
     .name = "the autocast dtype",
     .getter = "get_autocast_dtype",
     .takes_device = true,
     .is_dtype = true},
    {.key = "default_dtype", .name = "the default dtype", .getter = "get_default_dtype", .is_dtype = true},
    {.key = "function_mode", .name = "a torch function mode", .getter = "_is_torch_function_mode_enabled"},
    {.key = "dispatch_mode", .name = "a torch dispatch mode", .getter = "_len_torch_dispatch_stack"},
    {.key = "forward_ad", .name = "forward-mode autodiff", .getter = nullptr},
    {.key = "flash_attention", .name = "flash attention", .getter = "_get_flash_sdp_enabled"},
    {.key = "math_attention", .name = "math attention", .getter = "_get_math_sdp_enabled"},
    {.key = "reduced_precision_attention",
     .name = "reduced precision in math attention",
     .getter = "_get_math_sdp_allow_fp16_bf16_reduction"},
    {.key = "mkldnn", .name = "MKL-DNN", .getter = "_get_mkldnn_enabled"},
    {.key = "deterministic", .name = "the use of deterministic algorithms", .getter = "_get_deterministic_algorithms"},
};
static_assert(std::size(kSwitches) == Modes::kSwitchCount);

PyObject* CpuName() {
  static PyObject* const name = Intern("cpu");
  return name;
}

PyObject* NameOf(DeviceKind kind) {
  static PyObject* const cuda = Intern("cuda");
  return kind == DeviceKind::kCpu ? CpuName() : cuda;
}

uint8_t ReadThroughPython(Modes::Switch which) {
  static const auto getters = [] {
    std::array<PyObject*, Modes::kSwitchCount> table{};
    for (size_t i = 0; i < table.size(); ++i) {
      if (kSwitches[i].getter != nullptr) table[i] = TorchAttr(absl::StrCat("_C.", kSwitches[i].getter));
    }
    return table;
  }();
  if (getters[which] == nullptr) return 0;
  const ExceptionStash stash;
  const Ref value = kSwitches[which].takes_device ? Call(getters[which], {CpuName()}) : Call(getters[which]);
  return kSwitches[which].is_dtype ? ScalarTypeOf(value.get()) : static_cast<int>(ToInteger(value) != 0);
}

uint64_t ReadKeysThroughPython(PyObject* getter) {
  const ExceptionStash stash;
  return ToInteger(CallMethod(Call(getter).get(), "raw_repr"));
}

bool DualLevelIsOpen() {
  static PyObject* const globals = TorchAttr("autograd.forward_ad.__dict__");
  static PyObject* const name = Intern("_current_level");
  static PyObject* const closed = PyLong_FromLong(-1);  // Small integers are unique.
  return PyDict_GetItemWithError(globals, name) != closed;
}

std::string SwitchText(Modes::Switch which, int value) {
  if (kSwitches[which].is_dtype && DtypeOf(value) != nullptr) return Str(DtypeOf(value));
  return value != 0 ? "on" : "off";
}

// What the fast path's included and excluded keys differ by from the thread's true ones.
std::array<uint64_t, 2> KeyDefaults() {
  if (fast.switches.context == nullptr) return {0, 0};
  static PyObject* const included = TorchAttr("_C._dispatch_tls_local_include_set");
  static PyObject* const excluded = TorchAttr("_C._dispatch_tls_local_exclude_set");
  const uint64_t* keys = internal::ThreadDispatchKeys();
  return {keys[0] ^ ReadKeysThroughPython(included), keys[1] ^ ReadKeysThroughPython(excluded)};
}

int64_t AutocastDepth() {
  static PyObject* const enter = TorchAttr("_C.autocast_increment_nesting");
  static PyObject* const leave = TorchAttr("_C.autocast_decrement_nesting");
  Call(enter);
  return ToInteger(Call(leave));
}

}  // namespace

Modes Modes::Current() {
  Modes modes;
  auto& out = modes.switches_;
  if (const auto& read = fast.switches; read.context != nullptr) {
    const uint64_t* keys = internal::ThreadDispatchKeys();
    modes.included_keys_ = keys[0];
    modes.excluded_keys_ = keys[1];
    out[kGrad] = static_cast<uint8_t>(read.grad_enabled());
    out[kInference] = static_cast<uint8_t>(read.inference());
    out[kAutocast] = static_cast<uint8_t>(read.autocast(kCpuDevice));
    out[kAutocastDtype] = read.autocast_dtype(kCpuDevice);
    out[kDefaultDtype] = read.default_dtype();
    out[kFunctionMode] = static_cast<uint8_t>(read.function_mode());
    // An active dispatch mode always includes a key.
    out[kDispatchMode] = static_cast<uint8_t>(keys[0] != 0 && read.dispatch_mode_count() != 0);
    out[kFlashAttention] = static_cast<uint8_t>(read.flash_attention(read.context));
    out[kMathAttention] = static_cast<uint8_t>(read.math_attention(read.context));
    out[kReducedPrecisionAttention] = static_cast<uint8_t>(read.reduced_precision_attention(read.context));
    out[kMkldnn] = static_cast<uint8_t>(read.mkldnn(read.context));
    out[kDeterministic] = static_cast<uint8_t>(read.deterministic(read.context));
  } else {
    static PyObject* const included = TorchAttr("_C._dispatch_tls_local_include_set");
    static PyObject* const excluded = TorchAttr("_C._dispatch_tls_local_exclude_set");
    modes.included_keys_ = ReadKeysThroughPython(included);
    modes.excluded_keys_ = ReadKeysThroughPython(excluded);
    for (int i = 0; i < kSwitchCount; ++i) out[i] = ReadThroughPython(static_cast<Switch>(i));
  }
  out[kForwardAd] = static_cast<uint8_t>(DualLevelIsOpen());
  return modes;
}

std::string_view Modes::Name(Switch which) { return kSwitches[which].name; }

// The fast path stores each key set XORed with its default, so this looks only at keys that no default holds.
std::string_view Modes::Obstacle() const {
  static const uint64_t included_by_default = KeyBit("BackendSelect") | KeyBit("ADInplaceOrView");
  static const uint64_t functorch = KeyBit("FuncTorchDynamicLayerFrontMode");
  static const uint64_t jit_tracer = KeyBit("Tracer");
  static const uint64_t python = KeyBit("Python");
  static const uint64_t autograd = KeyBit("AutogradOther") | KeyBit("ADInplaceOrView");
  if (switches_[kFunctionMode] != 0) return "a TorchFunctionMode is active";
  if (switches_[kDispatchMode] != 0) return "a TorchDispatchMode is active";
  if (switches_[kForwardAd] != 0) return "forward-mode autodiff is active";
  if ((included_keys_ & functorch) != 0) return "a torch.func transform is active";
  if ((included_keys_ & jit_tracer) != 0) return "torch.jit.trace is active";
  if ((included_keys_ & ~included_by_default) != 0) return "an extra dispatch key is switched on";
  if ((excluded_keys_ & python) != 0) return "Python dispatch is switched off";
  if ((excluded_keys_ & autograd) != 0 && !inference()) return "the code runs below autograd, as inside an operator";
  return {};
}

std::string Modes::Describe(const Modes& now) const {
  for (int i = 0; i < kSwitchCount; ++i) {
    const auto which = static_cast<Switch>(i);
    if (now.Get(which) == Get(which)) continue;
    return absl::StrCat(kSwitches[i].name, " is ", SwitchText(which, now.Get(which)), ", expected ",
                        SwitchText(which, Get(which)));
  }
  if (now == *this) return "";
  return now.Obstacle().empty() ? "the thread's dispatch keys changed" : std::string(now.Obstacle());
}

Ref Modes::ToDict() const {
  const auto [included, excluded] = KeyDefaults();
  Ref dict = Ref::Steal(
      Py_BuildValue("{sKsK}", "included_keys", included_keys_ ^ included, "excluded_keys", excluded_keys_ ^ excluded));
  for (int i = 0; dict && i < kSwitchCount; ++i) {
    PyObject* value = kSwitches[i].is_dtype ? DtypeOf(switches_[i]) : PyBoolean(switches_[i] != 0);
    if (PyDict_SetItemString(dict.get(), kSwitches[i].key, value != nullptr ? value : Py_None) < 0) return {};
  }
  return dict;
}

std::optional<Modes> Modes::FromDict(PyObject* dict) {
  const auto read = [dict](const char* key) { return Ref::Steal(PyMapping_GetItemString(dict, key)); };
  Modes modes;
  for (int i = 0; i < kSwitchCount; ++i) {
    const Ref value = read(kSwitches[i].key);
    if (!value) return std::nullopt;
    modes.switches_[i] = kSwitches[i].is_dtype ? ScalarTypeOf(value.get()) : static_cast<int>(value.get() == Py_True);
  }
  const Ref included = read("included_keys");
  const Ref excluded = included ? read("excluded_keys") : Ref();
  if (!excluded) return std::nullopt;
  const std::array defaults = KeyDefaults();
  modes.included_keys_ = ToInteger(included) ^ defaults[0];
  modes.excluded_keys_ = ToInteger(excluded) ^ defaults[1];
  return modes;
}

bool GradEnabled() {
  return fast.switches.context != nullptr ? fast.switches.grad_enabled() : ReadThroughPython(Modes::kGrad) != 0;
}

void SetGradEnabled(bool enabled) {
  if (fast.switches.context != nullptr) return fast.switches.set_grad_enabled(enabled);
  static PyObject* const set = TorchAttr("_C._set_grad_enabled");
  const ExceptionStash stash;
  Call(set, {PyBoolean(enabled)});
}

bool AutocastEnabled(DeviceKind kind) {
  if (fast.switches.context != nullptr) return fast.switches.autocast(static_cast<int8_t>(kind));
  static PyObject* const get = TorchAttr("_C.is_autocast_enabled");
  const ExceptionStash stash;
  return IsTrue(Call(get, {NameOf(kind)}));
}

void SetAutocastEnabled(bool enabled, DeviceKind kind) {
  if (fast.switches.context != nullptr) return fast.switches.set_autocast(static_cast<int8_t>(kind), enabled);
  static PyObject* const set = TorchAttr("_C.set_autocast_enabled");
  const ExceptionStash stash;
  Call(set, {NameOf(kind), PyBoolean(enabled)});
}

NoAutocast::NoAutocast() : on_cpu_(AutocastEnabled()), on_cuda_(AutocastEnabled(DeviceKind::kCuda)) {
  if (on_cpu_) SetAutocastEnabled(false);
  if (on_cuda_) SetAutocastEnabled(false, DeviceKind::kCuda);
}

NoAutocast::~NoAutocast() {
  if (on_cpu_) SetAutocastEnabled(true);
  if (on_cuda_) SetAutocastEnabled(true, DeviceKind::kCuda);
}

ModeRestorer::ModeRestorer()
    : grad_(GradEnabled()),
      autocast_(AutocastEnabled()),
      flash_attention_(ReadThroughPython(Modes::kFlashAttention) != 0),
      math_attention_(ReadThroughPython(Modes::kMathAttention) != 0),
      autocast_dtype_(DtypeOf(ReadThroughPython(Modes::kAutocastDtype))),
      default_dtype_(DtypeOf(ReadThroughPython(Modes::kDefaultDtype))) {
  const ExceptionStash stash;
  autocast_cache_ = IsTrue(Call(TorchAttr("_C.is_autocast_cache_enabled")));
  autocast_depth_ = AutocastDepth();
  cuda_autocast_ = AutocastEnabled(DeviceKind::kCuda);
  cuda_autocast_dtype_ = Call(TorchAttr("_C.get_autocast_dtype"), {NameOf(DeviceKind::kCuda)});
  efficient_attention_ = IsTrue(Call(TorchAttr("_C._get_mem_efficient_sdp_enabled")));
  cudnn_attention_ = IsTrue(Call(TorchAttr("_C._get_cudnn_sdp_enabled")));
}

ModeRestorer::~ModeRestorer() {
  const ExceptionStash stash;
  SetGradEnabled(grad_);
  SetAutocastEnabled(autocast_);
  Call(TorchAttr("_C.set_autocast_dtype"), {CpuName(), autocast_dtype_});
  Call(TorchAttr("_C.set_autocast_cache_enabled"), {PyBoolean(autocast_cache_)});
  Call(TorchAttr("_C._set_sdp_use_flash"), {PyBoolean(flash_attention_)});
  Call(TorchAttr("_C._set_sdp_use_math"), {PyBoolean(math_attention_)});
  SetAutocastEnabled(cuda_autocast_, DeviceKind::kCuda);
  Call(TorchAttr("_C.set_autocast_dtype"), {NameOf(DeviceKind::kCuda), cuda_autocast_dtype_.get()});
  Call(TorchAttr("_C._set_sdp_use_mem_efficient"), {PyBoolean(efficient_attention_)});
  Call(TorchAttr("_C._set_sdp_use_cudnn"), {PyBoolean(cudnn_attention_)});
  if (DtypeOf(ReadThroughPython(Modes::kDefaultDtype)) != default_dtype_) {
    Call(TorchAttr("_C._set_default_dtype"), {default_dtype_});
  }
  const int64_t excess = AutocastDepth() - autocast_depth_;
  PyObject* step = TorchAttr(excess > 0 ? "_C.autocast_decrement_nesting" : "_C.autocast_increment_nesting");
  for (int64_t i = 0; i < std::max(excess, -excess); ++i) Call(step);
}

}  // namespace dynamo::bridge
