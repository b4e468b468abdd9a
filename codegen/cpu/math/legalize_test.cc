// Checks every scalar operation and conversion, spelled out or not, against the oracle on awkward values.
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include "codegen/cpu/testing/each_isa.h"
#include "codegen/cpu/testing/runner.h"
#include "oracle/arithmetic.h"

namespace dynamo::codegen::cpu {
namespace {

using graph::DType;
using graph::Scalar;
using graph::ScalarOp;
using kernel::Builder;
using kernel::Value;
using kernel::Values;
using Scalars = std::vector<Scalar>;

Scalars AwkwardValues(DType dtype) {
  Scalars values = {Scalar::Lowest(dtype), Scalar::Highest(dtype)};
  for (double x :
       {0.0, 1.0, 2.0, 3.0, 7.0, 8.0, 32.0, 64.0, 0.1, 2.5, 300.7, 1e-40, 0x1p31, 3e9, 0x1p63, std::nan("")}) {
    values.insert(values.end(), {Scalar::FromDouble(x, dtype), Scalar::FromDouble(-x, dtype)});
  }
  return values;
}

oracle::Element Exactly(Scalar value) { return oracle::Element::Exactly(oracle::ToNumber(value)); }

class LegalizeTest : public EachIsa {
 protected:
  // Maps `compute` over the elements of `inputs`, and returns the elements of each of its results.
  static std::vector<Scalars> Map(const std::vector<Scalars>& inputs, int lanes,
                                  const std::function<Values(const Values&)>& compute) {
    const size_t count = inputs.front().size();
    Builder b;
    std::vector<std::vector<std::byte>> memory;
    std::vector<DType> results;
    b.ForVectors(count, lanes, [&](Value i, Value mask) {
      Values operands;
      for (const Scalars& input : inputs) {
        operands.push_back(b.Load(b.Buffer(input[0].dtype(), kernel::Access::kRead) + i, lanes, mask));
        memory.push_back(Encode(input));
      }
      for (Value result : compute(operands)) {
        b.Store(b.Buffer(result.dtype(), kernel::Access::kWrite) + i, result, mask);
        memory.emplace_back(count * graph::ByteSize(result.dtype()));
        results.push_back(result.dtype());
      }
    });
    std::vector<void*> buffers;
    buffers.reserve(memory.size());
    for (std::vector<std::byte>& bytes : memory) buffers.push_back(bytes.data());
    Runner(b, GetParam()).Run(buffers);
    std::vector<Scalars> outputs;
    outputs.reserve(results.size());
    for (DType dtype : results) outputs.push_back(Decode(memory[inputs.size() + outputs.size()], dtype));
    return outputs;
  }

  static std::vector<std::byte> Encode(const Scalars& values) {
    const size_t size = graph::ByteSize(values[0].dtype());
    std::vector<std::byte> bytes(values.size() * size);
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t bits = values[i].Bits();
      std::memcpy(&bytes[i * size], &bits, size);
    }
    return bytes;
  }

  static Scalars Decode(const std::vector<std::byte>& bytes, DType dtype) {
    Scalars values;
    for (size_t at = 0; at < bytes.size(); at += graph::ByteSize(dtype)) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes[at], graph::ByteSize(dtype));
      values.push_back(Scalar::FromBits(bits, dtype));
    }
    return values;
  }

  static void ExpectCasts(const Scalars& inputs, const std::vector<DType>& dtypes, int lanes) {
    const std::vector<Scalars> results = Map({inputs}, lanes, [&](const Values& x) {
      Values casts;
      for (DType dtype : dtypes) casts.push_back(x[0].builder().Cast(x[0], dtype));
      return casts;
    });
    for (const Scalars& result : results) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Scalar want = inputs[i].CastTo(result[i].dtype());
        ASSERT_TRUE(result[i] == want || (std::isnan(want.AsDouble()) && std::isnan(result[i].AsDouble())))
            << Name(inputs[i].dtype()) << " " << inputs[i].ToString() << " became " << Name(want.dtype()) << " "
            << result[i].ToString();
      }
    }
  }

  // With `constant`, the second operand is that rather than each of the awkward values.
  static void ExpectOps(DType dtype, int lanes, std::optional<Scalar> constant) {
    Scalars xs;
    Scalars ys;
    for (Scalar x : AwkwardValues(dtype)) {
      for (Scalar y : constant ? Scalars{*constant} : AwkwardValues(dtype)) {
        xs.push_back(x);
        ys.push_back(y);
      }
    }
    std::vector<ScalarOp> ops;
    const std::vector<Scalars> results = Map({xs, ys}, lanes, [&](const Values& operands) {
      const std::vector<kernel::Operand> both = {operands[0], constant ? kernel::Operand(*constant) : operands[1]};
      Values applied;
      for (const graph::ScalarOpInfo& info : graph::AllScalarOps()) {
        if (info.op <= ScalarOp::kSelect || !graph::Contains(info.operands, dtype) || (constant && info.arity == 1))
          continue;
        ops.push_back(info.op);
        applied.push_back(operands[0].builder().Apply(info.op, absl::MakeSpan(both).first(info.arity)));
      }
      return applied;
    });
    for (size_t op = 0; op < ops.size(); ++op) {
      for (size_t i = 0; i < xs.size(); ++i) {
        const oracle::Bounds allowed = oracle::Apply(ops[op], dtype, Exactly(xs[i]), Exactly(ys[i])).bounds;
        ASSERT_TRUE(allowed.Contains(oracle::ToNumber(results[op][i])))
            << Name(ops[op]) << "(" << Name(dtype) << " " << xs[i].ToString() << ", " << ys[i].ToString() << ") gave "
            << results[op][i].ToString() << ", not " << allowed.ToString();
      }
    }
  }
};
INSTANTIATE_FOR_EACH_ISA(LegalizeTest);

TEST_P(LegalizeTest, OperationsMatchTheOracle) {
  for (DType dtype : graph::kComputableDTypes) {
    if (graph::IsStorageOnly(dtype)) continue;
    for (int lanes : {1, 4}) ExpectOps(dtype, lanes, std::nullopt);
  }
}

TEST_P(LegalizeTest, OperationsWithAConstantMatchTheOracle) {
  for (DType dtype : {DType::kI8, DType::kI64, DType::kF32}) {
    for (int constant : {-1, 0, 3, 64}) ExpectOps(dtype, 2, Scalar::FromInt(constant, dtype));
  }
}

TEST_P(LegalizeTest, EveryPairOfDTypesConverts) {
  const std::vector<DType> all(std::begin(graph::kComputableDTypes), std::end(graph::kComputableDTypes));
  for (DType dtype : all) {
    for (int lanes : {1, 2}) ExpectCasts(AwkwardValues(dtype), all, lanes);
  }
}

TEST_P(LegalizeTest, SixteenBitFloatsRoundToNearestEven) {
  for (DType dtype : {DType::kF16, DType::kBF16}) {
    Scalars all;
    Scalars near_ties;
    for (uint64_t bits = 0; bits <= UINT16_MAX; ++bits) {
      all.push_back(Scalar::FromBits(bits, dtype));
      if (bits % 7 != 0 && bits % 128 < 126) continue;
      // Half a step further from zero, taking the step from below so that the tie with infinity is included.
      const double step = all.back().AsDouble() - Scalar::FromBits(bits == 0 ? 1 : bits - 1, dtype).AsDouble();
      const uint64_t tie = Scalar::FromDouble(all.back().AsDouble() + step / 2, DType::kF32).Bits();
      for (uint64_t near : {tie - 1, tie, tie + 1}) near_ties.push_back(Scalar::FromBits(near, DType::kF32));
    }
    ExpectCasts(all, {DType::kF32}, 16);
    ExpectCasts(near_ties, {dtype}, 16);
  }
}

}  // namespace
}  // namespace dynamo::codegen::cpu
