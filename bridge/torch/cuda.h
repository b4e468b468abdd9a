// PyTorch's CUDA devices and their settings. Everything here needs the GIL, and preserves a Python error that is set.
#pragma once

#include <Python.h>

#include <array>
#include <cstdint>
#include <string>

#include "bridge/python/ref.h"

namespace dynamo::bridge {

// A device is the index of a CUDA one, or this.
inline constexpr int kCpu = -1;

// A torch.device that lives as long as the process.
PyObject* DeviceObject(int device);
// Such as "cpu" or "cuda:1".
std::string DeviceName(int device);

// Whether this PyTorch was built with CUDA. Its builds for ROCm also call their devices "cuda", and do not count.
bool HasCuda();

// These need HasCuda(), and all but the first an initialised device.
int CurrentCudaDevice();  // kCpu until CUDA has been initialised.
void* CurrentStream(int device);
bool IsStreamCapturing(int device);

// What eager would let cuBLAS and cuDNN do now.
struct CudaPrecision {
  static CudaPrecision Current();

  bool tf32_products = false;
  bool tf32_convolutions = false;
  bool deterministic_convolutions = false;
};

// The switches, beyond Modes, that change which ATen ops a torch call makes for CUDA tensors.
class CudaModes {
 public:
  // All are alike without HasCuda().
  static CudaModes Current();

  bool operator==(const CudaModes&) const = default;
  // Which switch differs in `now`. Empty if none does.
  std::string Describe(const CudaModes& now) const;

 private:
  std::array<int64_t, 6> switches_{};
};

}  // namespace dynamo::bridge
