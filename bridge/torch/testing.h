#pragma once

#include <Python.h>
#include <gtest/gtest.h>

#include <string>

#include "bridge/python/ref.h"
#include "bridge/torch/torch.h"

namespace dynamo::bridge {

// A fixture with a namespace of its own in which torch is imported. Python errors fail the test.
class TorchTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(InitializeTorch(), absl::OkStatus());
    Exec("import torch");
  }
  void TearDown() override { EXPECT_EQ(PyErr_Occurred(), nullptr) << TakeExceptionText(); }

  void Exec(const std::string& statements) { RunSource(statements, Py_file_input); }
  Ref Eval(const std::string& expression) { return RunSource(expression, Py_eval_input); }
  bool Holds(const std::string& condition) { return Eval(condition).get() == Py_True; }
  void Set(const char* name, const Ref& value) { PyDict_SetItemString(globals_.get(), name, value.get()); }

 private:
  Ref RunSource(const std::string& source, int start) {
    Ref result = Ref::Steal(PyRun_String(source.c_str(), start, globals_.get(), globals_.get()));
    if (result) return result;
    ADD_FAILURE() << source << " raised " << TakeExceptionText();
    return Ref::Borrow(Py_None);
  }

  Ref globals_ = Ref::Steal(PyDict_New());
};

}  // namespace dynamo::bridge
