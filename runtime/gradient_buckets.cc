#include "runtime/gradient_buckets.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "bridge/torch/python_api.h"
#include "runtime/backends/training/barriers.h"
#include "runtime/log.h"
#include "runtime/settings.h"

namespace dynamo::runtime {
namespace {

int64_t BucketBytes() {
  const bridge::ExceptionStash stash;
  const bridge::Ref module = bridge::Import("torch.nn.parallel", "DistributedDataParallel._active_ddp_module");
  return module && module.get() != Py_None ? bridge::ToInteger(bridge::GetAttr(module.get(), "bucket_bytes_cap")) : 0;
}

}  // namespace

std::vector<int> CutsForGradientBuckets(const tracer::Recording& recording) {
  const int64_t bytes = CurrentSettings().optimize_ddp && !recording.requires_grad.empty() ? BucketBytes() : 0;
  if (bytes <= 0) return {};
  std::vector<int> cuts = BucketBarriers(recording, bytes);
  Log("ddp_graphs", Level::kDebug, [&] {
    std::string text = absl::StrCat(cuts.size() + 1, " parts for buckets of ", bytes, " bytes");
    for (const int position : cuts) {
      absl::StrAppend(&text, "\n  cut before call ", position, ", ", recording.calls[position].op->name);
      if (const int place = recording.calls[position].location; place >= 0) {
        absl::StrAppend(&text, ", at ", recording.locations[place].file, ":", recording.locations[place].line);
      }
    }
    return text;
  });
  return cuts;
}

}  // namespace dynamo::runtime
