#include "codegen/kernel/builder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "absl/hash/hash.h"

namespace dynamo::codegen::kernel {
namespace {

using testing::HasSubstr;

// The listing of a kernel with one input and one output, or the reason that it is malformed.
std::string Listing(const std::function<void(Builder&, Value in, Value out)>& write) {
  Builder b;
  const Value in = b.Buffer(DType::kF32, Access::kRead);
  write(b, in, b.Buffer(DType::kF32, Access::kWrite));
  const absl::StatusOr<Kernel> kernel = b.Finish();
  return kernel.ok() ? "\n" + ToString(*kernel) : std::string(kernel.status().message());
}

TEST(BuilderTest, SharesHoistsAndDrops) {
  const std::string listing = Listing([](Builder& b, Value in, Value out) {
    b.ForEachTask(3, [&](Value row) {
      b.ForVectors(32, 8, [&](Value column, Value mask) {
        b.Apply(ScalarOp::kExp, {b.Load(in + column)});
        const Value factor = b.Load(in + row) * b.Load(in + row);
        const Value product = b.Load(in + column, 8, mask) * factor;
        b.Store(out + 1 + column + row * 32, product, mask);
      });
    });
  });
  EXPECT_EQ(listing, R"(
kernel tasks=3 scratch=0
  %0: f32* = buffer<0> [0]
  %1: f32* = buffer<1> [1]
  %2: i64 = task_begin
  %3: i64 = task_end
  %7: i64 = loop<1> %2, %3
    %8: f32* = offset %0, %7
    %9: f32 = load %8
    %10: f32 = mul %9, %9
    %11: f32x8 = splat %10
    %12: i64 = mul %7, 32
    %13: f32* = offset %1, %12
    %14: i64 = loop<8> 0, 32
      %15: f32* = offset %0, %14
      %16: f32x8 = load %15
      %17: f32x8 = mul %16, %11
      %18: f32* = offset %13, %14
      %19: f32* = offset %18, 1
      store %19, %17
    end_loop
  end_loop
)");
}

TEST(BuilderTest, LoadsStayBehindBranchesChecksAndLoopsThatMayNotRun) {
  const std::string listing = Listing([](Builder& b, Value in, Value out) {
    b.For(0, 4, 1, [&](Value i) {
      b.If(i > 1, [&] { b.Store(out, b.Load(in)); });
      b.For(0, i, 1, [&](Value) { b.Store(out, b.Load(in)); });
      b.Check(i < 3);
      const Value written = b.Load(out);
      b.Store(out, b.Load(in) + written);
    });
  });
  EXPECT_EQ(listing, R"(
kernel tasks=1 scratch=0
  %0: f32* = buffer<0> [0]
  %1: f32* = buffer<1> [1]
  %6: i64 = loop<1> 0, 4
    %7: bool = gt %6, 1
    if %7
      %9: f32 = load %0
      store %1, %9
    else
    end_if
    %13: i64 = loop<1> 0, %6
      %14: f32 = load %0
      store %1, %14
    end_loop
    %17: bool = lt %6, 3
    check<1> %17
    %19: f32 = load %1
    %20: f32 = load %0
    %21: f32 = add %20, %19
    store %1, %21
  end_loop
)");
}

TEST(BuilderTest, FoldsIndices) {
  Builder b;
  b.For(0, 1000, 1, [&](Value i) {
    EXPECT_EQ((i / 7 / 5 * 35 + i / 7 % 5 * 7 + i % 7).id(), i.id());
    EXPECT_NE((i / 7 * 8 + i % 7).id(), i.id());
    EXPECT_EQ(((i + 3) * 2 - i - i).AsConstant(), 6);
    EXPECT_EQ((i % 1).AsConstant(), 0);
  });
  EXPECT_EQ((Min(b.Index(4), 9) < 5).AsConstant(), 1);
  EXPECT_FALSE(b.FirstLanes(8, 8));
}

TEST(BuilderTest, LeavesFloatingPointArithmeticAlone) {
  const std::string listing = Listing([](Builder& b, Value in, Value out) { b.Store(out, b.Load(in) * 0 + 0); });
  EXPECT_THAT(listing, testing::AllOf(HasSubstr("mul"), HasSubstr("add")));
}

TEST(BuilderTest, KernelsBuiltAlikeAreEqual) {
  auto build = [](double number) {
    Builder b;
    b.Store(b.Buffer(DType::kF32, Access::kWrite), b.Constant(DType::kF32, number));
    return *b.Finish();
  };
  EXPECT_EQ(build(0), build(0));
  EXPECT_EQ(absl::HashOf(build(0)), absl::HashOf(build(0)));
  EXPECT_NE(build(0), build(-0.0));
  EXPECT_FALSE(build(0).CanFail());
}

TEST(BuilderTest, ReportsTheFirstMistake) {
  EXPECT_THAT(Listing([](Builder& b, Value in, Value) { b.Store(in, b.Load(in) + b.Index(1)); }),
              HasSubstr("operands are f32 and i64"));
  EXPECT_THAT(Listing([](Builder& b, Value in, Value) { b.Store(in, b.Load(in)); }), HasSubstr("read-only"));
  EXPECT_THAT(Listing([](Builder& b, Value in, Value) { b.Load(in, 4) + b.Load(in, 8); }), HasSubstr("width"));
  EXPECT_THAT(Listing([](Builder& b, Value in, Value) { b.Load(in) << 1; }), HasSubstr("is applied to f32"));
  EXPECT_THAT(Listing([](Builder& b, Value, Value out) { b.Store(out, b.Cast({}, DType::kF32)); }),
              HasSubstr("absent"));
  EXPECT_THAT(Listing([](Builder& b, Value in, Value) {
                Value escaped;
                b.For(0, 2, 1, [&](Value i) { escaped = i; });
                b.Load(in + escaped);
              }),
              HasSubstr("outside the block"));
}

}  // namespace
}  // namespace dynamo::codegen::kernel
