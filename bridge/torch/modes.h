// PyTorch's thread-local and global switches. Everything here needs the GIL and preserves any Python error that is set.
#pragma once

#include <Python.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "bridge/python/ref.h"

namespace dynamo::bridge {

// A snapshot of every switch that changes which ATen ops a torch call makes, or what those compute. CudaModes has more.
// The float32 precision settings are in neither: CPU kernels never take the loss that they permit, and CUDA plans read
// them on each run.
class Modes {
 public:
  enum Switch : uint8_t {
    kGrad,
    kInference,
    kAutocast,       // On the CPU.
    kAutocastDtype,  // A c10::ScalarType.
    kDefaultDtype,   // A c10::ScalarType.
    kFunctionMode,   // Whether a TorchFunctionMode is active.
    kDispatchMode,   // Whether a TorchDispatchMode is active.
    kForwardAd,      // Whether a forward_ad.dual_level is open.
    kFlashAttention,
    kMathAttention,
    kReducedPrecisionAttention,
    kMkldnn,
    kDeterministic,
    kSwitchCount,
  };

  // Runs no Python code.
  static Modes Current();

  bool operator==(const Modes&) const = default;

  // Such as "grad mode".
  static std::string_view Name(Switch which);

  int Get(Switch which) const { return switches_[which]; }
  bool grad_enabled() const { return switches_[kGrad] != 0; }
  bool inference() const { return switches_[kInference] != 0; }
  bool autocast() const { return switches_[kAutocast] != 0; }

  // Why nothing can be compiled under these modes, or empty if it can. Something else wants to see each op: a
  // torch-function or dispatch mode, a functorch transform, torch.jit.trace or forward-mode autodiff.
  std::string_view Obstacle() const;

  // How `now` differs from these, such as "grad mode is off, expected on". Empty if they are equal.
  std::string Describe(const Modes& now) const;

  // To and from a dict with a lasting name for each switch, which holds in any process with this release of PyTorch.
  // These two set a Python error if they fail.
  Ref ToDict() const;
  static std::optional<Modes> FromDict(PyObject* dict);

 private:
  // The thread's dispatch keys, which is where functorch, jit tracing and the like show.
  uint64_t included_keys_ = 0;
  uint64_t excluded_keys_ = 0;
  std::array<uint8_t, 16> switches_{};
};

bool GradEnabled();
void SetGradEnabled(bool enabled);

// With the numbers of c10::DeviceType.
enum class DeviceKind : uint8_t { kCpu, kCuda };
bool AutocastEnabled(DeviceKind kind = DeviceKind::kCpu);
void SetAutocastEnabled(bool enabled, DeviceKind kind = DeviceKind::kCpu);

// Switches autocast off for both kinds of device while it lives.
class NoAutocast {
 public:
  NoAutocast();
  ~NoAutocast();
  NoAutocast(const NoAutocast&) = delete;
  NoAutocast& operator=(const NoAutocast&) = delete;

 private:
  bool on_cpu_;
  bool on_cuda_;
};

// Puts back, when it dies, the switches that a trace sets for real as it follows the user's code: grad mode, the
// default dtype, the choice of attention kernels, and autocast with its dtype, cache switch and nesting depth.
class ModeRestorer {
 public:
  ModeRestorer();
  ~ModeRestorer();
  ModeRestorer(const ModeRestorer&) = delete;
  ModeRestorer& operator=(const ModeRestorer&) = delete;

 private:
  bool grad_;
  bool autocast_;
  bool autocast_cache_;
  bool flash_attention_;
  bool math_attention_;
  int64_t autocast_depth_;
  PyObject* autocast_dtype_;  // Dtypes live as long as the process.
  PyObject* default_dtype_;
  bool cuda_autocast_;
  bool efficient_attention_;
  bool cudnn_attention_;
  Ref cuda_autocast_dtype_;
};

}  // namespace dynamo::bridge
