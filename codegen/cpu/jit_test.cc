#include "codegen/cpu/jit.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "codegen/cpu/parallel_for.h"
#include "codegen/cpu/testing/each_isa.h"
#include "codegen/cpu/testing/runner.h"

namespace dynamo::codegen::cpu {
namespace {

using kernel::Access;
using kernel::Builder;
using kernel::DType;
using kernel::ScalarOp;
using kernel::Value;
using kernel::Values;
using testing::ElementsAre;

using JitTest = EachIsa;
INSTANTIATE_FOR_EACH_ISA(JitTest);

TEST_P(JitTest, MaskedTailsTouchNothingPastTheEnd) {
  constexpr int kRows = 5;
  constexpr int kColumns = 19;
  for (DType dtype : graph::kComputableDTypes) {
    Builder b;
    const Value from = b.Buffer(dtype, Access::kRead);
    const Value to = b.Buffer(dtype, Access::kWrite);
    b.ForEachTask(kRows, [&](Value row) {
      b.ForVectors(kColumns, 8, [&](Value column, Value mask) {
        const Value at = row * kColumns + column;
        b.Store(to + at, b.Load(from + at, 8, mask), mask);
      });
    });
    const size_t bytes = size_t{kRows} * kColumns * graph::ByteSize(dtype);
    const FencedMemory source(bytes);
    const FencedMemory copy(bytes);
    for (size_t i = 0; i < bytes; ++i) source.As<uint8_t>()[i] = i % 3 == 0 ? 0 : 1;
    Runner(b, GetParam()).Run({source.data(), copy.data()});
    EXPECT_EQ(std::memcmp(source.data(), copy.data(), bytes), 0) << graph::Name(dtype);
  }
}

TEST_P(JitTest, MasksThatArePartlyConstantStillHold) {
  for (DType dtype : {DType::kF32, DType::kI64}) {
    for (int lanes : {8, 16, 32}) {
      constexpr int kActive = 3;
      Builder b;
      const Value data = b.Buffer(dtype, Access::kWrite);
      const Value count = b.Load(b.Buffer(DType::kI64, Access::kRead));
      const Value mask = (count > 0) & b.FirstLanes(kActive, lanes);
      const Value loaded = b.Load(data, lanes, mask) + b.Gather(data, b.Iota(DType::kI32, lanes), mask);
      b.Store(data, loaded + 1, mask);
      b.Store(b.Buffer(DType::kI64, Access::kWrite), b.Cast(b.Reduce(ScalarOp::kAdd, loaded), DType::kI64));
      const Runner runner(b, GetParam());
      const FencedMemory memory(size_t{kActive} * graph::ByteSize(dtype));
      int64_t everything = lanes;
      int64_t sum = 0;
      for (int call = 0; call < 2; ++call) runner.Run({memory.data(), &everything, &sum});
      EXPECT_EQ(sum, 2 * kActive) << graph::Name(dtype) << " " << lanes;
    }
  }
}

TEST_P(JitTest, StridedAccessesReachTheRightElements) {
  constexpr int kLanes = 8;
  constexpr int kActive = 5;
  for (int64_t stride : {-3, -1, 0, 1, 2, 7}) {
    Builder b;
    const int64_t first = stride < 0 ? -stride * (kActive - 1) : 0;
    const Value from = b.Buffer(DType::kF32, Access::kRead) + first;
    const Value to = b.Buffer(DType::kF32, Access::kWrite) + first;
    const Value mask = b.FirstLanes(kActive, kLanes);
    const Value loaded = b.LoadStrided(from, stride, kLanes, mask);
    b.StoreStrided(to, stride, loaded, mask);
    b.Store(b.Buffer(DType::kF32, Access::kWrite), loaded);

    const size_t bytes = (std::abs(stride) * (kActive - 1) + 1) * sizeof(float);
    const FencedMemory source(bytes);
    const FencedMemory copy(bytes);
    std::iota(source.As<float>().begin(), source.As<float>().end(), 1.0F);
    std::array<float, kLanes> lanes{};
    Runner(b, GetParam()).Run({source.data(), copy.data(), lanes.data()});
    for (int i = 0; i < kLanes; ++i) {
      EXPECT_EQ(lanes[i], i < kActive ? first + i * stride + 1 : 0) << stride;
      if (i < kActive) {
        EXPECT_EQ(copy.As<float>()[first + i * stride], lanes[i]) << stride;
      }
    }
  }
}

TEST_P(JitTest, TransposesBlocksOfEverySize) {
  for (DType dtype : {DType::kU8, DType::kI32, DType::kF64}) {
    for (int n : {1, 2, 4, 8, 16}) {
      Builder b;
      const Value matrix = b.Buffer(DType::kI32, Access::kWrite);
      Values rows;
      for (int i = 0; i < n; ++i) rows.push_back(b.Cast(b.Load(matrix + i * n, n), dtype));
      rows = b.Transpose(rows);
      for (int i = 0; i < n; ++i) b.Store(matrix + i * n, b.Cast(rows[i], DType::kI32));
      std::vector<int32_t> data(n * n);
      std::iota(data.begin(), data.end(), 0);
      Runner(b, GetParam()).Run({data.data()});
      for (int i = 0; i < n * n; ++i) ASSERT_EQ(data[i], i % n * n + i / n) << graph::Name(dtype) << " " << n;
    }
  }
}

TEST_P(JitTest, LoopsAndBranchesCarryValues) {
  // Sums the even entries and counts the odd ones, among the first `count`.
  Builder b;
  const Value count = b.Load(b.Buffer(DType::kI64, Access::kRead));
  const Value out = b.Buffer(DType::kI64, Access::kWrite);
  const Value table = b.Table(DType::kI64, {4, 7, 10, 1, 3, 6});
  const Values totals = b.For(0, count, 1, {b.Index(0), b.Index(100)}, [&](Value i, const Values& so_far) {
    const Value entry = b.Load(table + i);
    auto even = [&] { return Values{so_far[0] + entry, so_far[1]}; };
    return b.If(Equal(entry % 2, 0), even, [&] { return Values{so_far[0], so_far[1] + 1}; });
  });
  b.Store(out, totals[0]);
  b.Store(out + 1, totals[1]);
  b.Store(out + 2, b.Reduce(ScalarOp::kAdd, b.Load(table, 6)));
  const Runner runner(b, GetParam());
  auto run = [&](int64_t n) {
    std::vector<int64_t> results(3);
    runner.Run({&n, results.data()});
    return results;
  };
  EXPECT_THAT(run(5), ElementsAre(14, 103, 31));
  EXPECT_THAT(run(0), ElementsAre(0, 100, 31));
}

TEST_P(JitTest, AFailedCheckReturnsBeforeTheAccessThatItGuards) {
  Builder b;
  const Value table = b.Buffer(DType::kF32, Access::kRead);
  const Value mask = b.FirstLanes(3, 4);
  const Value index = b.Load(b.Buffer(DType::kI64, Access::kRead), 4);
  const Value out = b.Buffer(DType::kF32, Access::kWrite);
  b.For(0, 2, 1, [&](Value i) {
    b.Check(index < 2, 7, mask);
    b.Store(out + i * 4, b.Gather(table, index, mask));
  });
  const Runner runner(b, GetParam());
  const FencedMemory entries(2 * sizeof(float));
  entries.As<float>()[1] = 5;
  std::vector<float> results(8);
  std::array<int64_t, 4> good = {1, 0, 1, 9};
  std::array<int64_t, 4> bad = {1, 2, 1, 0};
  EXPECT_EQ(runner.Run({entries.data(), good.data(), results.data()}), 0);
  EXPECT_THAT(results, ElementsAre(5, 0, 5, 0, 5, 0, 5, 0));
  EXPECT_EQ(runner.Run({entries.data(), bad.data(), results.data()}), 7);
}

kernel::Kernel StoreOf(int64_t number) {
  Builder b;
  b.Store(b.Buffer(DType::kI64, Access::kWrite), b.Index(number));
  return *b.Finish();
}

int64_t Call(const CompiledKernel& compiled) {
  int64_t stored = 0;
  void* buffer = &stored;
  compiled.function(&buffer, 0, 1, nullptr);
  return stored;
}

TEST(CompileKernelsTest, EqualKernelsShareCodeThatLivesAsLongAsItsLastOwner) {
  auto first = *CompileKernels({StoreOf(1), StoreOf(2), StoreOf(1)}, *HostTarget());
  const auto second = *CompileKernels({StoreOf(2)}, *HostTarget());
  EXPECT_EQ(first[0].function, first[2].function);
  EXPECT_EQ(first[1].function, second[0].function);
  first.clear();
  EXPECT_EQ(Call(second[0]), 2);
  EXPECT_EQ(Call(CompileKernels({StoreOf(1)}, *HostTarget())->front()), 1);
}

TEST(CompileKernelsTest, WorksInAChildForkedWhileAnotherThreadCompiles) {
  auto compiles = [](int64_t n) {
    return Call(CompileKernels({StoreOf(n), StoreOf(-n)}, *HostTarget())->back()) == -n;
  };
  ASSERT_TRUE(compiles(1));
  std::thread busy([&] {
    for (int64_t n = 2; n < 12; ++n) EXPECT_TRUE(compiles(n));
  });
  const pid_t child = fork();
  if (child == 0) _exit(compiles(100) && ThreadCount() == 1 ? 0 : 1);
  busy.join();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(AssemblyTest, UsesTheRegistersOfTheTarget) {
  if (!HostSupports(Isa::kAvx2)) GTEST_SKIP() << "needs x86";
  Builder b;
  const Value data = b.Buffer(DType::kF32, Access::kWrite);
  b.Store(data, b.Load(data, 16) * 3);
  const kernel::Kernel kernel = *b.Finish();
  EXPECT_THAT(*Assembly(kernel, {.isa = Isa::kAvx512}), testing::HasSubstr("zmm"));
  EXPECT_THAT(*Assembly(kernel, {.isa = Isa::kAvx2}), testing::HasSubstr("ymm"));
  EXPECT_THAT(*Assembly(kernel, {.isa = Isa::kAvx2}), testing::Not(testing::HasSubstr("zmm")));
}

TEST(TargetTest, TheArgumentOverridesTheEnvironment) {
  setenv("CDYNAMO_CPU_ISA", "portable", 1);
  EXPECT_EQ(HostTarget()->isa, Isa::kPortable);
  EXPECT_EQ(HostTarget(HostIsas().front())->isa, HostIsas().front());
  setenv("CDYNAMO_CPU_ISA", "mmx", 1);
  EXPECT_THAT(HostTarget().status().message(), testing::HasSubstr("unknown instruction set"));
  unsetenv("CDYNAMO_CPU_ISA");
}

TEST(ParallelForTest, GivesEachWorkerOneRangeOnABorrowedPool) {
  const ThreadPool pool{[] { return 4; }, [](int64_t begin, int64_t end, int64_t, ThreadPool::Body body,
                                             void* context) { body(begin, end, context); }};
  SetThreadPool(&pool);
  auto ranges = [](int64_t count, int max_workers) {
    std::vector<int64_t> seen;
    ParallelFor(count, max_workers,
                [&](int64_t begin, int64_t end, int worker) { seen.insert(seen.end(), {worker, begin, end}); });
    return seen;
  };
  EXPECT_THAT(ranges(10, 8), ElementsAre(0, 0, 3, 1, 3, 6, 2, 6, 8, 3, 8, 10));
  EXPECT_THAT(ranges(10, 2), ElementsAre(0, 0, 5, 1, 5, 10));
  EXPECT_THAT(ranges(1, 8), ElementsAre(0, 0, 1));
  EXPECT_THAT(ranges(0, 8), ElementsAre());
  SetThreadPool(nullptr);
}

}  // namespace
}  // namespace dynamo::codegen::cpu
