// The expected strides are those that eager PyTorch gives.

#include "graph/aten/layout.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <vector>

namespace dynamo::graph::aten {
namespace {

using ::testing::ElementsAre;

const Layout kChannelsLast = InFormat({2, 3, 4, 5}, MemoryFormat::kChannelsLast);

TEST(ElementwiseLayoutTest, FollowsTheFirstOperandThatHasAnOpinion) {
  const Layout rows = InFormat({3, 7});
  const Layout columns = {{3, 7}, {1, 3}, 0};
  EXPECT_THAT(ElementwiseLayout({3, 7}, {columns, rows}).strides, ElementsAre(1, 3));
  EXPECT_THAT(ElementwiseLayout({3, 7}, {rows, columns}).strides, ElementsAre(7, 1));
  EXPECT_THAT(ElementwiseLayout({3, 7}, {InFormat({7}), columns}).strides, ElementsAre(1, 3));
}

TEST(ElementwiseLayoutTest, KeepsChannelsLastBesideABias) {
  EXPECT_EQ(ElementwiseLayout({2, 3, 4, 5}, {kChannelsLast, InFormat({3, 1, 1})}), kChannelsLast);
}

TEST(ElementwiseLayoutTest, APythonNumberChangesTheStrideOfADimensionOfSizeOne) {
  const Layout column = {{3, 1}, {1, 3}, 0};
  EXPECT_THAT(ElementwiseLayout({3, 1}, {column}).strides, ElementsAre(1, 1));
  EXPECT_THAT(ElementwiseLayout({3, 1}, {column, Layout{}}).strides, ElementsAre(1, 3));
}

TEST(PreservedTest, ClosesGapsAndKeepsTheOrder) {
  EXPECT_EQ(Preserved(Sliced(kChannelsLast, 3, 1, 2, 2)), InFormat({2, 3, 4, 2}, MemoryFormat::kChannelsLast));
  EXPECT_EQ(Preserved(Expanded(InFormat({5}), {4, 5})), InFormat({4, 5}));
}

TEST(SuggestedFormatTest, AmbiguousImagesCountAsContiguous) {
  EXPECT_EQ(SuggestedFormat(kChannelsLast), MemoryFormat::kChannelsLast);
  EXPECT_EQ(SuggestedFormat(InFormat({2, 3, 1, 1}, MemoryFormat::kChannelsLast)), MemoryFormat::kChannelsLast);
  EXPECT_EQ(SuggestedFormat(InFormat({2, 3, 1, 1})), MemoryFormat::kContiguous);
  EXPECT_EQ(SuggestedFormat(InFormat({2, 1, 1, 1}, MemoryFormat::kChannelsLast)), MemoryFormat::kContiguous);
}

TEST(ViewedTest, MergesOnlyDimensionsThatAreContiguousTogether) {
  EXPECT_EQ(Viewed(kChannelsLast, {2, 3, 20}), (Layout{{2, 3, 20}, {60, 1, 3}, 0}));
  EXPECT_EQ(Viewed(kChannelsLast, {2, 60}), std::nullopt);
}

TEST(DisjointTest, SeparatesRowsColumnsAndInterleavedElements) {
  const Layout matrix = InFormat({4, 6});
  EXPECT_TRUE(Disjoint(Selected(matrix, 0, 1), Selected(matrix, 0, 2)));
  EXPECT_TRUE(Disjoint(Sliced(matrix, 1, 0, 3), Sliced(matrix, 1, 3, 3)));
  EXPECT_TRUE(Disjoint(Sliced(matrix, 1, 0, 3, 2), Sliced(matrix, 1, 1, 3, 2)));
  EXPECT_FALSE(Disjoint(Selected(matrix, 0, 1), Selected(matrix, 1, 2)));
}

Layout AnyLayout() {
  Layout layout{{}, {}, *rc::gen::inRange(0, 8)};
  for (int rank = *rc::gen::inRange(0, 4); rank > 0; --rank) {
    layout.sizes.push_back(*rc::gen::inRange(1, 5));
    layout.strides.push_back(*rc::gen::inRange(0, 13));
  }
  return layout;
}

// In row-major order.
std::vector<std::int64_t> Addresses(const Layout& layout) {
  std::vector<std::int64_t> addresses;
  for (std::int64_t position = 0; position < layout.elements().constant(); ++position) {
    addresses.push_back((layout.offset + Dot(Unflatten(position, layout.sizes), layout.strides)).constant());
  }
  return addresses;
}

RC_GTEST_PROP(LayoutProperty, DisjointLayoutsShareNoAddress, ()) {
  const Layout a = AnyLayout();
  const Layout b = AnyLayout();
  const std::vector<std::int64_t> addresses = Addresses(a);
  const bool share = std::ranges::find_first_of(addresses, Addresses(b)) != addresses.end();
  RC_ASSERT(!share || !Disjoint(a, b));
}

RC_GTEST_PROP(LayoutProperty, ARepeatedAddressIsNeverMissed, ()) {
  const Layout layout = AnyLayout();
  const std::vector<std::int64_t> addresses = Addresses(layout);
  const std::set<std::int64_t> distinct(addresses.begin(), addresses.end());
  RC_ASSERT(distinct.size() == addresses.size() || MayOverlapItself(layout));
}

RC_GTEST_PROP(LayoutProperty, CoordinatesInAFrameKeepEveryAddress, ()) {
  const Layout frame = InOrder({5, 1, 6, 7}, {2, 0, 1, 3});
  const Layout view = AnyLayout();
  const Size address = Dot(CoordinatesIn(frame, view), frame.strides);
  std::int64_t position = 0;
  for (std::int64_t expected : Addresses(view)) {
    RC_ASSERT(SubstituteCoordinates(address, Unflatten(position++, view.sizes)).constant() == expected);
  }
}

}  // namespace
}  // namespace dynamo::graph::aten
