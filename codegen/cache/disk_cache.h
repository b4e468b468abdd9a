// Keeps what is costly to make on disk, one file each.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace dynamo::codegen {

// A file holds its whole key and a checksum, and appears under its name only when it is complete. One that is damaged,
// or that another user could have written, is a miss. A failure to store is ignored. The files that have gone unused
// for longest make room for new ones. Safe among threads and processes, and it takes no lock.
class DiskCache {
 public:
  static constexpr int64_t kDefaultBytes = int64_t{256} << 20;

  // It keeps nothing.
  DiskCache() = default;
  explicit DiskCache(std::filesystem::path directory, int64_t most_bytes = kDefaultBytes);
  // `code` under $CDYNAMO_CACHE_DIR, $XDG_CACHE_HOME/cdynamo or ~/.cache/cdynamo, of at most $CDYNAMO_CACHE_MB.
  static DiskCache OfUser();

  bool is_enabled() const { return !directory_.empty() && most_bytes_ > 0; }
  // `kind`, such as "avx2", starts the name of the file.
  std::optional<std::string> Find(std::string_view kind, std::string_view key) const;
  void Store(std::string_view kind, std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path PathOf(std::string_view kind, std::string_view key) const;

  std::filesystem::path directory_;
  int64_t most_bytes_ = 0;
};

// The same in every process, unlike absl::Hash.
uint64_t StableHash(std::string_view bytes);

// Tells this build of the compiler from any other, for keys whose values depend on its code.
std::string_view BuildIdentity();

}  // namespace dynamo::codegen
