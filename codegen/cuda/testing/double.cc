#include "codegen/cuda/testing/double.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "absl/log/check.h"

namespace dynamo::codegen::cuda::testing {

std::string DoubleDirectory() { return std::filesystem::absolute("codegen/cuda/testing/libraries"); }

void UseDoubleByDefault() { setenv("CDYNAMO_CUDA_LIBRARIES", DoubleDirectory().c_str(), /*replace=*/0); }

Controls& DoubleControls() {
  void* library = dlopen((DoubleDirectory() + "/libcuda.so.1").c_str(), RTLD_LAZY);
  CHECK(library != nullptr) << dlerror();
  return *reinterpret_cast<Controls* (*)()>(dlsym(library, kControlsSymbol))();
}

}  // namespace dynamo::codegen::cuda::testing
