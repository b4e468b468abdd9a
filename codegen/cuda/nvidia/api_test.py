"""api.h says what NVIDIA's own headers say, wherever a CUDA toolkit with cuDNN is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"

# Two types are alike if they are passed alike, and point to things that are alike or untyped.
SOURCE = r"""
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <type_traits>

#include "codegen/cuda/nvidia/api.h"

namespace api = dynamo::codegen::cuda::api;

template <typename Ours, typename Theirs>
constexpr bool Alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_pointer_t<Ours>;
    if constexpr (std::is_void_v<Target>) return true; else return Alike<Target, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && !std::is_floating_point_v<Theirs>;
  }
}

template <typename R, typename... Ours, typename S, typename... Theirs>
constexpr bool AlikeFunctions(R (*)(Ours...), S (*)(Theirs...)) {
  return Alike<R, S>() && (Alike<Ours, Theirs>() && ...);
}

#define CONSTANT(name, value) static_assert(static_cast<int>(::name) == value, #name);
#define FUNCTION(result, name, ...) static_assert(AlikeFunctions((result (*)(__VA_ARGS__)) nullptr, &::name), #name);
DYNAMO_NVIDIA_CONSTANTS(CONSTANT)
DYNAMO_DRIVER_FUNCTIONS(FUNCTION)
DYNAMO_NVRTC_FUNCTIONS(FUNCTION)
DYNAMO_CUBLAS_FUNCTIONS(FUNCTION)
DYNAMO_CUDNN_FUNCTIONS(FUNCTION)

static_assert(offsetof(api::MatmulChoice, workspace_bytes) == offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
static_assert(offsetof(api::MatmulChoice, status) == offsetof(cublasLtMatmulHeuristicResult_t, state));
"""


def errors_in(source):
    command = ["g++", "-std=c++20", "-fsyntax-only", "-w", "-I.", f"-I{INCLUDE}", "-x", "c++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


@pytest.mark.skipif(
    not (INCLUDE / "cublasLt.h").exists() or not shutil.which("g++") or bool(errors_in("#include <cudnn.h>")),
    reason="it needs the headers of CUDA and cuDNN",
)
def test_constants_and_functions_agree_with_the_headers():
    assert errors_in(SOURCE) == ""
    assert "cuInit" in errors_in(SOURCE + "FUNCTION(int, cuInit, long flags)")
