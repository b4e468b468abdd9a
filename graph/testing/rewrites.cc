#include "graph/testing/rewrites.h"

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "graph/verifier.h"
#include "oracle/element.h"
#include "oracle/input_data.h"
#include "oracle/interpreter.h"

namespace dynamo::graph {
namespace {

using oracle::Element;

absl::Status Compare(std::string_view what, std::size_t index, std::span<const Element> allowed,
                     std::span<const Element> found) {
  if (allowed.size() != found.size()) return absl::InternalError(absl::StrCat(what, index, " has another size"));
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (allowed[i].bounds.Contains(found[i].value)) continue;
    return absl::InternalError(absl::StrCat(what, index, " has ", static_cast<double>(found[i].value), " at ", i,
                                            ", outside ", allowed[i].bounds.ToString()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckRewrite(const Graph& before, const Graph& after, std::uint64_t data_seed) {
  if (absl::Status valid = Verify(after); !valid.ok()) return valid;
  if (after.inputs().size() != before.inputs().size() || after.outputs().size() != before.outputs().size()) {
    return absl::InternalError("the border has changed");
  }
  const std::vector<oracle::Storage> inputs = oracle::RandomInputs(before, data_seed);
  const absl::StatusOr<oracle::Reference> allowed = oracle::Interpret(before, inputs);
  if (!allowed.ok()) return allowed.status();
  const absl::StatusOr<oracle::Reference> found = oracle::Interpret(after, inputs);
  if (!found.ok()) return found.status();
  if (!allowed->may_pass) return found->may_fail ? absl::OkStatus() : absl::InternalError("a check is lost");
  if (!found->may_pass) return allowed->may_fail ? absl::OkStatus() : absl::InternalError("a check now fails");

  absl::Status status =
      found->effects == allowed->effects ? absl::OkStatus() : absl::InternalError("an effect is lost");
  for (std::size_t i = 0; i < found->outputs.size(); ++i) {
    status.Update(Compare("output ", i, allowed->outputs[i].elements(), found->outputs[i].elements()));
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    status.Update(Compare("input ", i, allowed->inputs[i], found->inputs[i]));
  }
  return status;
}

}  // namespace dynamo::graph
