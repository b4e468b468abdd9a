#include <Python.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace {

TEST(EmbeddingTest, RunsPyTorchOnMkl) {
  EXPECT_EQ(PyRun_SimpleString("import torch; assert (torch.ones(64, 64) @ torch.ones(64, 64))[0, 0] == 64"), 0);
}

TEST(EmbeddingTest, ImportsPythonDependencies) { EXPECT_EQ(PyRun_SimpleString("import sample_extension"), 0); }

// Picking a value inside a property works only if the program and RapidCheck's shared library agree on their state.
RC_GTEST_PROP(RapidCheckTest, SharesStateDespiteHiddenVisibility, ()) { RC_ASSERT(*rc::gen::inRange(0, 10) < 10); }

}  // namespace
