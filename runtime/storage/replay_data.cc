#include "runtime/storage/replay_data.h"

#include <array>
#include <limits>

namespace dynamo::runtime::storage {
namespace {

using side_effects::Replay;
using Register = Replay::Register;

// In the order of the enums. A stored name never changes.
constexpr std::array kBanks = {"constant", "loaded", "output", "computed"};
constexpr std::array kOps = {"tuple", "list", "new_dict", "call", "set_item", "delete_item"};
static_assert(kBanks.size() == static_cast<size_t>(Register::Bank::kLast) + 1);
static_assert(kOps.size() == static_cast<size_t>(Replay::Op::kLast) + 1);

Datum WriteRegister(Register value) {
  return Datum::Dict({{"bank", kBanks[static_cast<size_t>(value.bank)]}, {"index", value.index}});
}

Register ReadRegister(const Datum& data) {
  return {static_cast<Register::Bank>(data["bank"].Among(kBanks, "register bank")),
          data["index"].Index(std::numeric_limits<int32_t>::max())};
}

}  // namespace

Datum WriteReplay(const Replay& replay) {
  const Replay::Parts& parts = replay.parts();
  const auto write_step = [&parts](const Replay::Step& step) {
    return Datum::Dict(
        {{"op", kOps[static_cast<size_t>(step.op)]}, {"operands", Datum::List(parts.OperandsOf(step), WriteRegister)}});
  };
  return Datum::Dict({{"constants", Datum::List(parts.constants)},
                      {"steps", Datum::List(parts.steps, write_step)},
                      {"result", WriteRegister(parts.result)}});
}

Replay ReadReplay(const Datum& data, size_t loaded_count, size_t output_count) {
  Replay::Parts parts{.constants = data["constants"].Objects(), .result = ReadRegister(data["result"])};
  for (const Datum& step : data["steps"].Items()) {
    const std::vector<Register> operands = step["operands"].Map(ReadRegister);
    parts.steps.push_back({.op = static_cast<Replay::Op>(step["op"].Among(kOps, "replay step")),
                           .first = static_cast<int32_t>(parts.operands.size()),
                           .count = static_cast<int32_t>(operands.size())});
    parts.operands.insert(parts.operands.end(), operands.begin(), operands.end());
  }
  return OrRefuse(Replay::FromParts(std::move(parts), loaded_count, output_count));
}

}  // namespace dynamo::runtime::storage
