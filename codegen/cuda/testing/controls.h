// What a test can set and observe in the double of NVIDIA's libraries.
#pragma once

#include <cstdint>

namespace dynamo::codegen::cuda::testing {

// Plain data, since it crosses from one shared library to another.
struct Controls {
  int driver_version = 13000;
  int architecture = 90;
  int multiprocessors = 1;
  int64_t cudnn_version = 91900;
  int64_t memory_bytes = INT64_MAX;
  bool has_attention_engine = true;
  bool has_product_kernel = true;
  bool captures = true;  // Otherwise making a CUDA graph fails.
  // Otherwise work runs as soon as it is enqueued. Deferring it shows what was freed too soon, or put on the wrong
  // stream.
  bool defers_work = true;
  bool checks_races = true;

  int64_t compilations = 0;
  int64_t kernel_launches = 0;  // Captured ones included.
  int64_t library_launches = 0;
  int64_t graph_launches = 0;
  int64_t live_graphs = 0;
  int64_t live_descriptors = 0;
  int64_t copies = 0;
  int64_t synchronisations = 0;
  int64_t convolution_notes = 0;  // A bit for each numerical note of the last engine that ran.

  // Once it is not 0, every call of the driver that needs a context returns it, and nothing more runs.
  int error = 0;
  char fault[200] = {};  // The first misuse or bad access.
};

inline constexpr char kControlsSymbol[] = "CdynamoDoubleControls";

}  // namespace dynamo::codegen::cuda::testing
