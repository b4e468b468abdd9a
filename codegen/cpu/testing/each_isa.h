#pragma once

#include <gtest/gtest.h>

#include <string>

#include "codegen/cpu/target.h"

namespace dynamo::codegen::cpu {

// A fixture whose tests run once for each instruction set that this machine has:
//
//   using SumTest = EachIsa;
//   INSTANTIATE_FOR_EACH_ISA(SumTest);
//   TEST_P(SumTest, ...) { ... target() ... }
class EachIsa : public testing::TestWithParam<Isa> {
 protected:
  static Target target() { return *HostTarget(GetParam()); }
};

#define INSTANTIATE_FOR_EACH_ISA(suite)                            \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(HostIsas()), \
                           [](const auto& each) { return std::string(Name(each.param)); })

}  // namespace dynamo::codegen::cpu
