#include "codegen/cache/disk_cache.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"

namespace dynamo::codegen {
namespace {

namespace fs = std::filesystem;

// Each directory keeps its own share of the limit, so that a store has to look at few files.
constexpr uint64_t kShards = 64;

uint32_t Checksum(std::string_view bytes) { return static_cast<uint32_t>(absl::ComputeCrc32c(bytes)); }

// What precedes the value in its file. Its length does not depend on the value.
std::string Header(std::string_view key, std::string_view value) {
  return absl::StrFormat("cdynamo cache 1 %08x %016x %d\n%s", Checksum(value), value.size(), key.size(), key);
}

std::string_view Environment(const char* name) { return absl::NullSafeStringView(std::getenv(name)); }

void MakePrivateDirectories(const fs::path& directory) {
  if (mkdir(directory.c_str(), S_IRWXU) == 0 || errno != ENOENT || !directory.has_relative_path()) return;
  MakePrivateDirectories(directory.parent_path());
  mkdir(directory.c_str(), S_IRWXU);
}

// What a killed process has left half written ages like any other file.
void Trim(const fs::path& shard, int64_t most_bytes) {
  std::vector<std::tuple<int64_t, int64_t, int64_t, fs::path>> files;
  int64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(shard, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    struct stat status = {};
    if (lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_size, file->path());
    total += status.st_size;
  }
  if (total > most_bytes) std::ranges::sort(files);
  for (const auto& [seconds, nanoseconds, bytes, path] : files) {
    if (total <= most_bytes) break;
    unlink(path.c_str());
    total -= bytes;
  }
}

}  // namespace

DiskCache::DiskCache(fs::path directory, int64_t most_bytes)
    : directory_(std::move(directory)), most_bytes_(most_bytes) {}

DiskCache DiskCache::OfUser() {
  uint32_t megabytes = 0;
  const int64_t bytes =
      absl::SimpleAtoi(Environment("CDYNAMO_CACHE_MB"), &megabytes) ? int64_t{megabytes} << 20 : kDefaultBytes;
  for (const auto& [variable, below] :
       {std::pair("CDYNAMO_CACHE_DIR", "code"), {"XDG_CACHE_HOME", "cdynamo/code"}, {"HOME", ".cache/cdynamo/code"}}) {
    if (const fs::path root = Environment(variable); !root.empty()) return DiskCache(root / below, bytes);
  }
  return {};
}

fs::path DiskCache::PathOf(std::string_view kind, std::string_view key) const {
  const uint64_t hash = StableHash(key);
  return directory_ / absl::StrFormat("%02d/%s-%016x", hash % kShards, kind, hash);
}

std::optional<std::string> DiskCache::Find(std::string_view kind, std::string_view key) const {
  const int file = is_enabled() ? open(PathOf(kind, key).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK) : -1;
  if (file < 0) return std::nullopt;
  const absl::Cleanup close_file = [file] { close(file); };
  struct stat status = {};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 || status.st_size > most_bytes_) {
    return std::nullopt;
  }
  std::string contents(status.st_size, '\0');
  const size_t start = Header(key, "").size();
  if (read(file, contents.data(), contents.size()) != status.st_size || contents.size() < start ||
      !contents.starts_with(Header(key, std::string_view(contents).substr(start)))) {
    return std::nullopt;
  }
  futimens(file, nullptr);
  return contents.substr(start);
}

void DiskCache::Store(std::string_view kind, std::string_view key, std::string_view value) const {
  if (!is_enabled()) return;
  const std::string contents = absl::StrCat(Header(key, value), value);
  const int64_t room = most_bytes_ / static_cast<int64_t>(kShards) - std::ssize(contents);
  if (room < 0) return;
  const fs::path path = PathOf(kind, key);
  MakePrivateDirectories(path.parent_path());
  Trim(path.parent_path(), room);
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return;
  const bool is_written = write(file, contents.data(), contents.size()) == std::ssize(contents);
  if (close(file) != 0 || !is_written || rename(temporary.c_str(), path.c_str()) != 0) unlink(temporary.c_str());
}

uint64_t StableHash(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a.
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash ^ hash >> 32;
}

namespace {

std::string DescribeOwnFile() {
  Dl_info own = {};
  dladdr(reinterpret_cast<void*>(&StableHash), &own);
  const bool is_library = absl::NullSafeStringView(own.dli_fname).find(".so") != std::string_view::npos;
  struct stat status = {};
  // Without an identity, nothing is shared with another process.
  if (stat(is_library ? own.dli_fname : "/proc/self/exe", &status) != 0)
    return absl::StrCat(getpid(), " ", time(nullptr));
  return absl::StrCat(status.st_size, " ", status.st_mtim.tv_sec, ".", status.st_mtim.tv_nsec);
}

// Read on loading, before the file can be replaced.
const std::string& own_file = *new std::string(DescribeOwnFile());  // NOLINT(bugprone-throwing-static-initialization)

}  // namespace

std::string_view BuildIdentity() { return own_file; }

}  // namespace dynamo::codegen
