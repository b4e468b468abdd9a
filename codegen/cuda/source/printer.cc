#include "codegen/cuda/source/printer.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "codegen/cuda/source/expressions.h"
#include "codegen/cuda/source/facts.h"
#include "codegen/cuda/source/helpers.h"
#include "codegen/cuda/target.h"

namespace dynamo::codegen::cuda {
namespace {

using absl::StrCat;
using absl::Substitute;
using graph::DType;
using kernel::Instruction;
using kernel::Opcode;
using kernel::ValueId;
using Lanes = std::vector<std::string>;

class Printer {
 public:
  Printer(const kernel::Kernel& kernel, std::span<const int> alignments, std::span<const graph::Size> symbols)
      : kernel_(kernel),
        alignments_(alignments),
        symbol_count_(symbols.size()),
        facts_(FindFacts(kernel, symbols)),
        parameters_(kernel.buffer_count, "const void*") {}

  absl::StatusOr<std::string> Print() && {
    if (kernel_.scratch_bytes != 0) Line("__shared__ __align__(16) unsigned char shared[", kernel_.scratch_bytes, "];");
    for (const Instruction& instruction : kernel_.instructions) {
      id_ = static_cast<ValueId>(values_.size());
      values_.push_back(Write(instruction));
    }
    if (is_unprintable_) return absl::UnimplementedError("the kernel has an instruction that only a CPU has");
    for (size_t k = 0; k < symbol_count_; ++k) parameters_.push_back(StrCat("long long s", k));
    return StrCat(HelpersFor(body_),
                  Substitute("extern \"C\" __global__ void __launch_bounds__($0) $1(\n    $2) {\n", kernel_.threads,
                             kKernelName, absl::StrJoin(parameters_, ", ")),
                  body_, "}\n");
  }

 private:
  template <typename... Pieces>
  void Line(const Pieces&... pieces) {
    absl::StrAppend(&body_, std::string(2 * (regions_.size() + 1), ' '), pieces..., "\n");
  }

  const Instruction& Definition(ValueId id) const { return kernel_.instructions[id]; }
  Term TermOf(ValueId id, int lane = 0) const {
    return {id < std::ssize(values_) ? values_[id][values_[id].size() > 1 ? lane : 0] : "", Definition(id).type.dtype,
            facts_[id]};
  }
  std::string Text(const Instruction& instruction, int operand, int lane = 0) const {
    return TermOf(instruction.operands[operand], lane).text;
  }

  // The lanes of the current instruction's value, each being `spell(lane)`.
  template <typename Spelling>
  Lanes Each(const Spelling& spell) const {
    Lanes lanes;
    for (int lane = 0; lane < Definition(id_).type.lanes; ++lane) lanes.push_back(spell(lane));
    return lanes;
  }
  // The same, through variables.
  template <typename Spelling>
  Lanes Define(const Spelling& spell) {
    return Each([&](int lane) {
      std::string name = Definition(id_).type.lanes > 1 ? StrCat("v", id_, "_", lane) : StrCat("v", id_);
      Line("const ", TypeName(TermOf(id_).held()), " ", name, " = ", spell(lane), ";");
      return name;
    });
  }

  Lanes Write(const Instruction& instruction) {
    const auto text = [&](int operand, int lane = 0) { return Text(instruction, operand, lane); };
    const std::string_view type = TypeName(instruction.type.dtype);
    switch (instruction.opcode) {
      case Opcode::kConstant:
        return Each([&](int) { return Literal(instruction.constant()); });
      case Opcode::kIota:
        return Each([](int lane) { return StrCat(lane); });
      case Opcode::kBuffer:
        return {Parameter(instruction)};
      case Opcode::kScratch:
        return {Substitute("(($0*)(shared + $1))", type, instruction.immediate)};
      case Opcode::kTaskBegin:
        return Define([](int) { return "blockIdx.x"; });
      case Opcode::kThread:
        return Define([](int) { return "threadIdx.x"; });
      case Opcode::kApply:
        return Define([&](int lane) { return Apply(instruction, lane); });
      case Opcode::kFma:
        return Define([&](int lane) {
          return StrCat(instruction.type.dtype == DType::kF32 ? "fmaf(" : "fma(", text(0, lane), ", ", text(1, lane),
                        ", ", text(2, lane), ")");
        });
      case Opcode::kOffset:
        return {Substitute("($0 + $1)", text(0), text(1))};
      case Opcode::kSplat:
        return Each([&](int) { return text(0); });
      case Opcode::kShuffle:
        return Define([&](int lane) {
          const int width = Definition(instruction.operands[0]).type.lanes;
          const auto source = static_cast<int>(instruction.list[lane]);
          return text(source / width, source % width);
        });
      case Opcode::kExchange:
        return Define(
            [&](int) { return Substitute("__shfl_xor_sync(0xffffffff, $0, $1)", text(0), instruction.immediate); });
      case Opcode::kLoad:
      case Opcode::kGather:
        return Load(instruction);
      case Opcode::kStore:
      case Opcode::kScatter:
        Store(instruction);
        return {};
      case Opcode::kAtomicAdd: {
        const std::string_view native = instruction.type.dtype == DType::kI64 ? "unsigned long long" : type;
        Line(Substitute("atomicAdd(($0*)$1, ($0)$2);", native, text(0), text(1)));
        return {};
      }
      case Opcode::kBarrier:
        Line("__syncthreads();");
        return {};
      case Opcode::kCheck:
        Line("assert(", text(0), " && \"an index or a value is out of range\");");
        return {};
      default:
        return WriteControl(instruction);
    }
  }

  std::string Parameter(const Instruction& buffer) {
    if (buffer.immediate == kernel::kSizesBuffer) return "";
    const bool is_written = buffer.list.front() == static_cast<int64_t>(kernel::Access::kWrite);
    parameters_[buffer.immediate] = Substitute(is_written ? "$0* b$1" : "const $0* __restrict__ b$1",
                                               TypeName(buffer.type.dtype), buffer.immediate);
    return StrCat("b", buffer.immediate);
  }

  std::string Apply(const Instruction& instruction, int lane) {
    is_unprintable_ |= instruction.type.is_pointer;
    std::vector<Term> operands;
    for (ValueId operand : instruction.operands) operands.push_back(TermOf(operand, lane));
    return Spell(instruction.scalar_op(), TermOf(id_), operands);
  }

  // Memory.

  // Absent if every lane is touched.
  static std::optional<ValueId> MaskOf(const Instruction& access) {
    const size_t plain = access.opcode == Opcode::kLoad ? 1 : access.opcode == Opcode::kScatter ? 3 : 2;
    return access.operands.size() > plain ? std::optional(access.operands.back()) : std::nullopt;
  }

  // How many lanes of the access move as one.
  int PackOf(const Instruction& access) const {
    const std::optional<ValueId> mask = MaskOf(access);
    if (access.opcode == Opcode::kGather || access.opcode == Opcode::kScatter ||
        (mask && Definition(*mask).opcode != Opcode::kSplat))
      return 1;
    const Facts& pointer = facts_[access.operands[0]];
    const Instruction& base = Definition(pointer.base);
    const int bytes =
        base.opcode == Opcode::kBuffer ? std::min(alignments_[base.immediate], kBufferAlignment) : kBufferAlignment;
    const int lanes = access.type.lanes;
    return std::max(std::min({bytes / ByteSize(access.type.dtype), static_cast<int>(pointer.multiple), lanes & -lanes}),
                    1);
  }

  // The element of `lane`, or the pack that starts there.
  std::string Place(const Instruction& access, int lane, int pack) const {
    const bool has_offsets = access.opcode == Opcode::kGather || access.opcode == Opcode::kScatter;
    if (pack == 1) return StrCat(Text(access, 0), "[", has_offsets ? Text(access, 1, lane) : StrCat(lane), "]");
    return Substitute("(($0*)$1)[$2]", PackType(access, pack), Text(access, 0), lane / pack);
  }
  static std::string PackType(const Instruction& access, int pack) {
    return Substitute("Pack<$0, $1>", TypeName(access.type.dtype), pack);
  }

  Lanes Load(const Instruction& load) {
    const Facts& pointer = facts_[load.operands[0]];
    if (values_[pointer.base][0].empty()) return Define([&](int) { return StrCat("s", pointer.range.min); });
    const int pack = PackOf(load);
    const std::optional<ValueId> mask = MaskOf(load);
    const auto read = [&](int lane, std::string_view otherwise) {
      return mask ? StrCat(TermOf(*mask, lane).text, " ? ", Place(load, lane, pack), " : ", otherwise)
                  : Place(load, lane, pack);
    };
    if (pack == 1) return Define([&](int lane) { return read(lane, "0"); });
    return Each([&](int lane) {
      const std::string name = StrCat("v", id_, "_", lane / pack);
      if (lane % pack == 0)
        Line("const ", PackType(load, pack), " ", name, " = ", read(lane, PackType(load, pack) + "{}"), ";");
      return StrCat(name, ".at[", lane % pack, "]");
    });
  }

  void Store(const Instruction& store) {
    const int pack = PackOf(store);
    const std::optional<ValueId> mask = MaskOf(store);
    for (int first = 0; first < store.type.lanes; first += pack) {
      Lanes elements;
      for (int lane = first; lane < first + pack; ++lane) {
        elements.push_back(Text(store, store.opcode == Opcode::kStore ? 1 : 2, lane));
        if (pack > 1 && IsInteger(store.type.dtype))
          elements.back() = StrCat("(", TypeName(store.type.dtype), ")", elements.back());
      }
      Line(mask ? StrCat("if (", TermOf(*mask, first).text, ") ") : "", Place(store, first, pack), " = ",
           pack > 1 ? StrCat(PackType(store, pack), "{{", absl::StrJoin(elements, ", "), "}}") : elements[0], ";");
    }
  }

  // Control flow. What a loop carries or a branch gives lives in variables that are declared before it.

  struct Region {
    ValueId opener = 0;
    size_t start = 0;  // In the body.
  };

  Lanes Variables(ValueId opener, int64_t position, int lanes) const {
    Lanes names;
    for (int lane = 0; lane < lanes; ++lane)
      names.push_back(StrCat("r", opener, "_", position, lanes > 1 ? StrCat("_", lane) : ""));
    return names;
  }

  // One statement for each lane of `values`.
  std::string Assignments(ValueId opener, absl::Span<const ValueId> values, bool declares, bool assigns) const {
    std::string text;
    for (int64_t position = 0; const ValueId id : values) {
      const kernel::Type type = Definition(id).type;
      for (int lane = 0; const std::string& name : Variables(opener, position++, type.lanes)) {
        absl::StrAppend(&text, std::string(2 * (regions_.size() + (assigns ? 1 : 0)), ' '),
                        declares ? StrCat(TypeName(type.dtype), " ") : "", name,
                        assigns ? StrCat(" = ", TermOf(id, lane++).text) : "", ";\n");
      }
    }
    return text;
  }

  Lanes WriteControl(const Instruction& instruction) {
    const absl::Span<const ValueId> operands = instruction.operands;
    switch (instruction.opcode) {
      case Opcode::kLoop:
        body_ += Assignments(id_, operands.subspan(2), /*declares=*/true, /*assigns=*/true);
        Line(Substitute("for ($0 v$1 = $2; v$1 < $3; v$1 += $4) {", TypeName(TermOf(id_).held()), id_,
                        Text(instruction, 0), Text(instruction, 1), instruction.immediate));
        regions_.push_back({id_});
        return {StrCat("v", id_)};
      case Opcode::kCarried:
        return Define([&](int lane) {
          return Variables(regions_.back().opener, instruction.immediate, instruction.type.lanes)[lane];
        });
      case Opcode::kIf: {
        const size_t start = body_.size();
        Line("if (", Text(instruction, 0), ") {");
        regions_.push_back({id_, start});
        return {};
      }
      case Opcode::kElse: {
        const Region region = regions_.back();
        body_.insert(region.start, Assignments(region.opener, operands, /*declares=*/true, /*assigns=*/false));
        body_ += Assignments(region.opener, operands, /*declares=*/false, /*assigns=*/true);
        const bool is_empty = operands.empty() && Definition(id_ + 1).opcode == Opcode::kEndIf;
        if (!is_empty) absl::StrAppend(&body_, std::string(2 * regions_.size(), ' '), "} else {\n");
        return {};
      }
      case Opcode::kEndLoop:
      case Opcode::kEndIf:
        closed_ = regions_.back().opener;
        body_ += Assignments(closed_, operands, /*declares=*/false, /*assigns=*/true);
        regions_.pop_back();
        Line("}");
        return {};
      case Opcode::kResult:
        return Variables(closed_, instruction.immediate, instruction.type.lanes);
      default:
        is_unprintable_ = true;
        return Each([](int) { return "0"; });
    }
  }

  const kernel::Kernel& kernel_;
  const std::span<const int> alignments_;
  const size_t symbol_count_;
  const std::vector<Facts> facts_;
  std::vector<std::string> parameters_;
  std::vector<Lanes> values_;  // By instruction: an expression without effects for each lane.
  std::vector<Region> regions_;
  std::string body_;
  ValueId id_ = 0;      // Of the instruction being written.
  ValueId closed_ = 0;  // The opener of the region that ended last.
  bool is_unprintable_ = false;
};

}  // namespace

absl::StatusOr<std::string> PrintKernel(const kernel::Kernel& kernel, std::span<const int> alignments,
                                        std::span<const graph::Size> symbols) {
  return Printer(kernel, alignments, symbols).Print();
}

}  // namespace dynamo::codegen::cuda
