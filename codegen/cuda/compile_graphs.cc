// Compiles the graphs that CDYNAMO_DUMP_GRAPHS has written to CUDA source, and that with NVRTC. It needs no GPU, and
// fails if a graph is refused or a kernel spills registers.
#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <map>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "codegen/cuda/nvidia/compiler.h"
#include "codegen/cuda/nvidia/libraries.h"
#include "codegen/cuda/program.h"
#include "graph/text.h"

ABSL_FLAG(std::vector<std::string>, architectures, std::vector<std::string>({"80", "90"}), "As in sm_80 and sm_90.");
ABSL_FLAG(std::string, listing, "/dev/null", "A file for the launches and the source.");

namespace dynamo::codegen::cuda {
namespace {

// The symbols that a text declares, with the hints of its first line.
Options OptionsFor(std::string_view text) {
  Options options;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    std::vector<int64_t> numbers;
    for (const std::string_view word : absl::StrSplit(line, absl::ByAnyChar(" =s"))) {
      if (int64_t number = 0; absl::SimpleAtoi(word, &number)) numbers.push_back(number);
    }
    if (line.starts_with("# hints:")) {
      options.hints = numbers;
      for (int k = 0; k < std::ssize(numbers); ++k)
        options.symbols.push_back(graph::Size::Symbol(graph::kSizeFamily, k, {}));
    } else if (line.starts_with("symbol ") && numbers.size() == 3 && numbers[0] < std::ssize(options.symbols)) {
      options.symbols[numbers[0]] =
          graph::Size::Symbol(graph::kSizeFamily, static_cast<int>(numbers[0]), {numbers[1], numbers[2]});
    }
  }
  return options;
}

absl::StatusOr<Program> ProgramIn(const char* path) {
  std::stringstream text;
  if (!(text << std::ifstream(path).rdbuf())) return absl::NotFoundError("it cannot be read");
  const absl::StatusOr<graph::Graph> graph = graph::Parse(text.view());
  return graph.ok() ? Generate(*graph, OptionsFor(text.view())) : graph.status();
}

int Fail(std::string_view subject, const absl::Status& status) {
  std::cout << subject << ": " << status.message() << "\n";
  return 1;
}

int CompileAll(std::span<char* const> paths) {
  std::map<std::string, const char*> origins;  // By source.
  std::ofstream listing(absl::GetFlag(FLAGS_listing));
  for (const char* path : paths) {
    const absl::StatusOr<Program> program = ProgramIn(path);
    if (!program.ok()) return Fail(path, program.status());
    listing << "// " << path << "\n" << program->Describe();
    for (const Program::Kernel& kernel : program->kernels) {
      if (origins.emplace(kernel.source, path).second)
        listing << "\n// " << kernel.blocks.ToString() << " blocks\n" << kernel.source;
    }
  }
  const absl::StatusOr<const api::Nvrtc*> nvrtc = Libraries::Shared().nvrtc();
  if (!nvrtc.ok()) return Fail("NVRTC", nvrtc.status());
  std::vector<std::string_view> sources;
  sources.reserve(origins.size());
  for (const auto& [source, path] : origins) sources.emplace_back(source);

  int spilling = 0;
  for (const std::string& architecture : absl::GetFlag(FLAGS_architectures)) {
    int number = 0;
    if (!absl::SimpleAtoi(architecture, &number))
      return Fail(architecture, absl::InvalidArgumentError("expected a number, such as 90"));
    const absl::StatusOr<std::vector<Cubin>> cubins = CompileSources(**nvrtc, sources, number, DiskCache());
    if (!cubins.ok()) return Fail("NVRTC", cubins.status());
    for (size_t k = 0; const auto& [source, path] : origins) {
      const Cubin& cubin = (*cubins)[k++];
      if (!cubin.MaySpill()) continue;
      std::cout << path << ": " << source.substr(0, source.find('\n')) << "\n" << cubin.log;
      ++spilling;
    }
  }
  std::cout << paths.size() << " graphs, " << sources.size() << " kernels, " << spilling << " with spills\n";
  return spilling == 0 ? 0 : 1;
}

}  // namespace

}  // namespace dynamo::codegen::cuda

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("compile_graphs FILE...");
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  return dynamo::codegen::cuda::CompileAll(std::span(arguments).subspan(1));
}
