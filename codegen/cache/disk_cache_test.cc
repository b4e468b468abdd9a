#include "codegen/cache/disk_cache.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace dynamo::codegen {
namespace {

namespace fs = std::filesystem;

class Cache : public testing::Test {
 protected:
  std::vector<fs::path> Files() const {
    std::vector<fs::path> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(directory_)) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
    return files;
  }

  const fs::path directory_ =
      fs::path(testing::TempDir()) / testing::UnitTest::GetInstance()->current_test_info()->name() / "code";
  const DiskCache cache_{directory_};
};

TEST_F(Cache, KeepsAValueByKindAndKey) {
  cache_.Store("sm_90", "key", "one");
  cache_.Store("sm_80", "key", "");
  EXPECT_EQ(DiskCache(directory_).Find("sm_90", "key"), "one");
  EXPECT_EQ(cache_.Find("sm_80", "key"), "");
  EXPECT_EQ(cache_.Find("sm_90", "other"), std::nullopt);
}

TEST_F(Cache, MissesAfterAnyDamage) {
  cache_.Store("kind", "key", "value");
  const fs::path file = Files().at(0);
  for (auto at = static_cast<std::streamoff>(fs::file_size(file)); at-- > 0;) {
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(at).put('\xfe');
    EXPECT_EQ(cache_.Find("kind", "key"), std::nullopt);
    fs::resize_file(file, at);
    EXPECT_EQ(cache_.Find("kind", "key"), std::nullopt);
    cache_.Store("kind", "key", "value");
    EXPECT_EQ(cache_.Find("kind", "key"), "value");
  }
}

TEST_F(Cache, IsPrivate) {
  cache_.Store("kind", "key", "value");
  const fs::path file = Files().at(0);
  for (const fs::path& path : {file, file.parent_path(), directory_, directory_.parent_path()}) {
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
  }
  fs::permissions(file, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(cache_.Find("kind", "key"), std::nullopt);
}

TEST_F(Cache, StaysWithinItsLimitAndKeepsWhatIsInUse) {
  constexpr int64_t kLimit = 1 << 20;
  const DiskCache small(directory_, kLimit);
  const std::string value(4000, 'x');
  small.Store("kind", "favourite", value);
  const fs::path favourite = Files().at(0);
  for (int k = 0; k < 1500; ++k) {
    small.Store("kind", std::to_string(k), value);
    // The clock of a file system is coarse, so the order is made plain.
    for (const fs::directory_entry& file : fs::directory_iterator(favourite.parent_path())) {
      fs::last_write_time(file, file.last_write_time() - std::chrono::seconds(1));
    }
    ASSERT_EQ(small.Find("kind", "favourite"), value);
  }
  int64_t total = 0;
  for (const fs::path& file : Files()) total += static_cast<int64_t>(fs::file_size(file));
  EXPECT_LE(total, kLimit);
  EXPECT_GT(total, kLimit / 2);
}

TEST_F(Cache, NeedsNoUsableDirectory) {
  std::ofstream(directory_.parent_path()) << "a file";
  cache_.Store("kind", "key", "value");
  EXPECT_EQ(cache_.Find("kind", "key"), std::nullopt);
}

TEST_F(Cache, KeepsTheOldValueIfTheDiskFillsUp) {
  cache_.Store("kind", "key", "old");
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit = {100, 100};
    setrlimit(RLIMIT_FSIZE, &limit);
    cache_.Store("kind", "key", std::string(1000, 'x'));
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  EXPECT_EQ(cache_.Find("kind", "key"), "old");
  EXPECT_EQ(Files().size(), 1);
}

TEST_F(Cache, NeverShowsPartOfAValueWhileWritersRaceAndAreKilled) {
  const std::string values[] = {std::string(300'000, 'a'), std::string(200'000, 'b')};
  cache_.Store("kind", "key", values[0]);
  for (int round = 0; round < 10; ++round) {
    std::vector<pid_t> writers;
    for (const std::string& value : values) {
      writers.push_back(fork());
      while (writers.back() == 0) cache_.Store("kind", "key", value);
    }
    for (int read = 0; read < 20; ++read) {
      const std::string found = cache_.Find("kind", "key").value_or(values[0]);
      EXPECT_TRUE(found == values[0] || found == values[1]);
    }
    for (const pid_t writer : writers) {
      kill(writer, SIGKILL);
      waitpid(writer, nullptr, 0);
    }
  }
  cache_.Store("kind", "key", "last");
  EXPECT_EQ(cache_.Find("kind", "key"), "last");
}

}  // namespace

}  // namespace dynamo::codegen
