// A copy of the memory of the inputs that a graph writes. Needs the GIL.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bridge/python/ref.h"
#include "runtime/backends/footprint.h"

namespace dynamo::runtime {

class Snapshot {
 public:
  Snapshot() = default;
  // `data` is from Footprint::Locate. It sets no Python error: a GPU that is out of memory shows in CopyTo().
  Snapshot(const Footprint& footprint, const InputData& data);

  bool Has(int input) const;
  // Writes what `input` held to memory like its own. False, with the Python error set, on failure.
  bool CopyTo(int input, void* address) const;

 private:
  struct Span {
    int input = 0;
    int device = 0;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  std::vector<Span> spans_;
  std::string on_cpu_;
  std::vector<bridge::Ref> on_cuda_;  // By device: a tensor of bytes.
};

}  // namespace dynamo::runtime
