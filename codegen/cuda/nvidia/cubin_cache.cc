#include "codegen/cuda/nvidia/cubin_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"

namespace dynamo::codegen::cuda {
namespace {

namespace fs = std::filesystem;

uint32_t Checksum(std::string_view bytes) { return static_cast<uint32_t>(absl::ComputeCrc32c(bytes)); }

// What precedes the cubin in its file. Its length does not depend on the cubin.
std::string Header(std::string_view key, std::string_view cubin) {
  return absl::StrFormat("cdynamo cubin 1 %08x %d\n%s", Checksum(cubin), key.size(), key);
}

bool IsPrivate(const fs::path& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

CubinCache CubinCache::OfUser() {
  for (const auto& [variable, below] :
       {std::pair("CDYNAMO_CACHE_DIR", "cuda"), {"XDG_CACHE_HOME", "cdynamo/cuda"}, {"HOME", ".cache/cdynamo/cuda"}}) {
    const fs::path root = absl::NullSafeStringView(std::getenv(variable));
    if (!root.empty()) return CubinCache(root / below);
  }
  return CubinCache({});
}

fs::path CubinCache::PathOf(int architecture, std::string_view key) const {
  return directory_ / absl::StrCat("sm_", architecture) / absl::StrFormat("%08x-%x", Checksum(key), key.size());
}

std::optional<std::string> CubinCache::Find(int architecture, std::string_view key) const {
  const fs::path path = PathOf(architecture, key);
  if (directory_.empty() || !IsPrivate(path)) return std::nullopt;
  std::ostringstream stream;
  stream << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view contents = stream.view();
  const size_t start = Header(key, "").size();
  if (contents.size() <= start || !contents.starts_with(Header(key, contents.substr(start)))) return std::nullopt;
  return std::string(contents.substr(start));
}

void CubinCache::Store(int architecture, std::string_view key, std::string_view cubin) const {
  if (directory_.empty()) return;
  const fs::path path = PathOf(architecture, key);
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return;
  const std::string contents = absl::StrCat(Header(key, cubin), cubin);
  const bool is_written = write(file, contents.data(), contents.size()) == std::ssize(contents);
  if (close(file) != 0 || !is_written || rename(temporary.c_str(), path.c_str()) != 0) unlink(temporary.c_str());
}

}  // namespace dynamo::codegen::cuda
