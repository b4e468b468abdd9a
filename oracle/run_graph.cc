// Runs one graph from a text file both ways. It does so in this process, so that a debugger sees a crash.

#include <fstream>
#include <iostream>
#include <sstream>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "codegen/cuda/testing/double.h"
#include "oracle/trial.h"

int main(int argc, char** argv) {
  dynamo::codegen::cuda::testing::UseDoubleByDefault();
  if (argc != 2) {
    std::cerr << "Usage: run_graph FILE\n";
    return 2;
  }
  const std::ifstream file(argv[1]);
  if (!file) {
    std::cerr << "Cannot read " << argv[1] << "\n";
    return 2;
  }
  std::stringstream text;
  text << file.rdbuf();
  const absl::StatusOr<dynamo::oracle::Trial> trial = dynamo::oracle::ParseTrial(text.str());
  const absl::Status status = trial.ok() ? RunTrial(*trial) : trial.status();
  if (status.ok()) {
    std::cout << "The generated code agrees with the interpreter.\n";
    return 0;
  }
  std::cerr << status.message() << "\n";
  return dynamo::oracle::IsFailure(status) ? 1 : 2;
}
