#include "codegen/plan/arena.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace dynamo::codegen {
namespace {

TEST(ArenaTest, ChainAlternatesBetweenTwoPlaces) {
  std::vector<Lifetime> chain;
  chain.reserve(100);
  for (int i = 0; i < 100; ++i) chain.push_back({1024, i, i + 1});
  EXPECT_EQ(LayOutArena(chain).bytes, 2048);
}

TEST(ArenaTest, NeighbouringHolesJoin) {
  EXPECT_EQ(LayOutArena({{128, 0, 0}, {128, 0, 0}, {64, 0, 2}, {256, 1, 2}}).bytes, 320);
}

TEST(ArenaTest, HoleAtTheEndGrows) { EXPECT_EQ(LayOutArena({{64, 0, 0}, {640, 1, 1}}).bytes, 640); }

TEST(ArenaTest, BuffersThatLiveTogetherNeverOverlap) {
  std::mt19937 random(1);
  std::vector<Lifetime> buffers(300);
  for (Lifetime& buffer : buffers) {
    buffer.bytes = static_cast<int64_t>(random() % 5000);
    buffer.first = static_cast<int>(random() % 100);
    buffer.last = buffer.first + static_cast<int>(random() % 10);
  }
  const ArenaLayout arena = LayOutArena(buffers);
  for (size_t a = 0; a < buffers.size(); ++a) {
    ASSERT_EQ(arena.offsets[a] % kArenaAlignment, 0);
    ASSERT_LE(arena.offsets[a] + buffers[a].bytes, arena.bytes);
    for (size_t b = 0; b < a; ++b) {
      if (buffers[a].last < buffers[b].first || buffers[b].last < buffers[a].first) continue;
      ASSERT_TRUE(arena.offsets[a] + buffers[a].bytes <= arena.offsets[b] ||
                  arena.offsets[b] + buffers[b].bytes <= arena.offsets[a]);
    }
  }
}

}  // namespace
}  // namespace dynamo::codegen
