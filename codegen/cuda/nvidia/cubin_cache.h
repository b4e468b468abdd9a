// Keeps compiled kernels on disk, one file each.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace dynamo::codegen::cuda {

// A file holds its whole key and a checksum, and appears under its name only when it is complete. One that is damaged,
// or that another user could have written, is a miss. A failure to store is ignored. Safe among threads and processes.
class CubinCache {
 public:
  // An empty path keeps nothing.
  explicit CubinCache(std::filesystem::path directory) : directory_(std::move(directory)) {}
  // `cuda` under $CDYNAMO_CACHE_DIR, $XDG_CACHE_HOME/cdynamo or ~/.cache/cdynamo.
  static CubinCache OfUser();

  std::optional<std::string> Find(int architecture, std::string_view key) const;
  void Store(int architecture, std::string_view key, std::string_view cubin) const;

 private:
  std::filesystem::path PathOf(int architecture, std::string_view key) const;

  std::filesystem::path directory_;
};

}  // namespace dynamo::codegen::cuda
