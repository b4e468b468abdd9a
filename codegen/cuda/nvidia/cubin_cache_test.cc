#include <filesystem>
#include <fstream>
#include <string>

#include "codegen/cuda/nvidia/compiler.h"
#include "codegen/cuda/testing/fixture.h"

namespace dynamo::codegen::cuda {
namespace {

namespace fs = std::filesystem;

class Cubins : public testing::DoubleTest {
 protected:
  // How many times NVRTC runs for one source.
  int64_t Compilations(std::string_view source, int architecture = 90) {
    controls = {.architecture = architecture};
    const std::vector<Cubin> cubins =
        CompileSources(*libraries.nvrtc().value(), {source}, architecture, CubinCache(directory_)).value();
    EXPECT_STREQ(cubins[0].image.c_str(), std::string(source).c_str());
    return controls.compilations;
  }
  fs::path OnlyFile() const { return *fs::directory_iterator(directory_ / "sm_90"); }

  fs::path directory_ =
      fs::path(::testing::TempDir()) / ::testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(Cubins, AreKeptBySourceAndArchitecture) {
  EXPECT_EQ(Compilations("one"), 1);
  EXPECT_EQ(Compilations("two"), 1);
  EXPECT_EQ(Compilations("one", 80), 1);
  EXPECT_EQ(Compilations("one") + Compilations("two") + Compilations("one", 80), 0);
}

TEST_F(Cubins, AreCompiledAgainAfterAnyDamage) {
  Compilations("source");
  for (std::streamoff at = 0; at < static_cast<std::streamoff>(fs::file_size(OnlyFile())); ++at) {
    std::fstream(OnlyFile(), std::ios::in | std::ios::out | std::ios::binary).seekp(at).put('\xfe');
    EXPECT_EQ(Compilations("source"), 1);
    fs::resize_file(OnlyFile(), at);
    EXPECT_EQ(Compilations("source"), 1);
  }
}

TEST_F(Cubins, AreNotTakenFromAFileThatOthersCanWrite) {
  Compilations("source");
  fs::permissions(OnlyFile(), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(Compilations("source"), 1);
}

TEST_F(Cubins, NeedNoUsableDirectory) {
  std::ofstream(directory_) << "a file";
  EXPECT_EQ(Compilations("source") + Compilations("source"), 2);
}

}  // namespace

}  // namespace dynamo::codegen::cuda
