#include "codegen/cuda/nvidia/libraries.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"

namespace dynamo::codegen::cuda {
namespace {

namespace fs = std::filesystem;

// Looks functions up, and remembers one that is missing.
struct Binder {
  template <typename Function>
  void operator()(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) missing = name;
  }

  void* library = nullptr;
  const char* missing = nullptr;
};

#define DYNAMO_BIND(result, name, ...) bind(table.name, #name);
void Fill(api::Driver& table, Binder& bind) { DYNAMO_DRIVER_FUNCTIONS(DYNAMO_BIND) }
void Fill(api::Nvrtc& table, Binder& bind) { DYNAMO_NVRTC_FUNCTIONS(DYNAMO_BIND) }
void Fill(api::Cublas& table, Binder& bind) { DYNAMO_CUBLAS_FUNCTIONS(DYNAMO_BIND) }
void Fill(api::Cudnn& table, Binder& bind){DYNAMO_CUDNN_FUNCTIONS(DYNAMO_BIND)}
#undef DYNAMO_BIND

// The path of the CUDA runtime that the process has loaded. Empty if there is none.
fs::path LoadedRuntime() {
  fs::path found;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* out) {
        const fs::path path = absl::NullSafeStringView(info->dlpi_name);
        if (!path.filename().string().starts_with("libcudart.so.")) return 0;
        *static_cast<fs::path*>(out) = path;
        return 1;
      },
      &found);
  return found;
}

// NVRTC loads these by name, and does not always find those that lie beside it.
void OpenBuiltinsIn(const fs::path& directory) {
  std::error_code error;
  for (fs::directory_iterator file(directory, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    if (file->path().filename().string().starts_with("libnvrtc-builtins.so.")) dlopen(file->path().c_str(), RTLD_LAZY);
  }
}

void* OpenIn(const std::vector<fs::path>& directories, const std::string& file) {
  for (const fs::path& directory : directories) {
    void* library = dlopen((directory / file).c_str(), RTLD_LAZY);
    if (library == nullptr) continue;
    if (file.starts_with("libnvrtc")) OpenBuiltinsIn(directory);
    return library;
  }
  return nullptr;
}

}  // namespace

Libraries::Libraries(std::string_view directories) : chosen_(absl::StrSplit(directories, ':', absl::SkipEmpty())) {}

Libraries& Libraries::Shared() {
  static auto* const libraries = new Libraries(absl::NullSafeStringView(std::getenv("CDYNAMO_CUDA_LIBRARIES")));
  return *libraries;
}

void* Libraries::Open(std::vector<std::string> files) const {
  std::vector<fs::path> directories(chosen_.begin(), chosen_.end());
  if (chosen_.empty()) {
    if (const fs::path runtime = LoadedRuntime(); !runtime.empty()) {
      if (runtime.filename().string().starts_with("libcudart.so.12")) std::ranges::reverse(files);
      // NVIDIA's wheels put some libraries in directories of their own.
      const fs::path wheels = runtime.parent_path().parent_path().parent_path();
      directories = {runtime.parent_path(), wheels / "cuda_nvrtc/lib", wheels / "cublas/lib", wheels / "cudnn/lib"};
    }
    directories.emplace_back();
    if (const char* home = std::getenv("CUDA_HOME")) directories.push_back(fs::path(home) / "lib64");
    directories.emplace_back("/usr/local/cuda/lib64");
  }
  for (const std::string& file : files) {
    void* library = chosen_.empty() ? dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (library == nullptr) library = OpenIn(directories, file);
    if (library != nullptr) return library;
  }
  return nullptr;
}

template <typename Api>
absl::StatusOr<const Api*> Libraries::Load(Slot<Api>& slot, std::string_view title,
                                           const std::vector<std::string>& files) {
  const auto load = [&]() -> absl::StatusOr<Api> {
    Binder bind = {Open(files)};
    if (bind.library == nullptr) {
      return absl::UnavailableError(
          absl::StrCat(title, " (", absl::StrJoin(files, " or "),
                       ") was not found. Set CDYNAMO_CUDA_LIBRARIES to the directories of NVIDIA's libraries"));
    }
    Api table;
    Fill(table, bind);
    if (bind.missing != nullptr)
      return absl::UnavailableError(absl::StrCat(title, " is too old: it lacks ", bind.missing));
    return table;
  };
  const std::lock_guard lock(mutex_);
  const absl::StatusOr<Api>& table = slot ? *slot : slot.emplace(load());
  return table.ok() ? absl::StatusOr<const Api*>(&*table) : table.status();
}

absl::StatusOr<const api::Driver*> Libraries::driver() { return Load(driver_, "The NVIDIA driver", {"libcuda.so.1"}); }
absl::StatusOr<const api::Nvrtc*> Libraries::nvrtc() {
  return Load(nvrtc_, "NVRTC", {"libnvrtc.so.13", "libnvrtc.so.12"});
}
absl::StatusOr<const api::Cublas*> Libraries::cublas() {
  return Load(cublas_, "cuBLASLt", {"libcublasLt.so.13", "libcublasLt.so.12"});
}
absl::StatusOr<const api::Cudnn*> Libraries::cudnn() { return Load(cudnn_, "cuDNN", {"libcudnn.so.9"}); }

}  // namespace dynamo::codegen::cuda
