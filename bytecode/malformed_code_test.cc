#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <initializer_list>
#include <string>
#include <utility>

#include "bytecode/assembler.h"
#include "bytecode/builder.h"
#include "bytecode/continuation.h"
#include "bytecode/decoder.h"
#include "bytecode/liveness.h"

namespace dynamo::bytecode {
namespace {

using ::testing::HasSubstr;

CodeInfo Info() { return {.arg_count = 1, .constant_count = 1, .names = {"name"}, .local_names = {"x"}}; }

std::string Bytes(std::initializer_list<int> bytes) { return {bytes.begin(), bytes.end()}; }

std::string DecodeError(CodeParts parts) {
  parts.info = Info();
  return std::string(Decode(parts).status().message());
}

std::string AssembleError(std::vector<Instruction> instructions) {
  return std::string(Assemble({Info(), std::move(instructions)}).status().message());
}

constexpr int kReturnConst = 121;
constexpr int kJumpForward = 110;
constexpr int kExtendedArg = 144;
constexpr int kKwNames = 172;
constexpr int kLoadAttr = 106;
constexpr Instruction kReturn = {.op = Op::kReturnConst};

TEST(DecodeTest, RejectsMalformedInstructions) {
  EXPECT_EQ(DecodeError({.code = Bytes({kReturnConst, 0})}), "");
  EXPECT_THAT(DecodeError({}), HasSubstr("no instructions"));
  EXPECT_THAT(DecodeError({.code = Bytes({kReturnConst})}), HasSubstr("1 bytes long"));
  EXPECT_THAT(DecodeError({.code = Bytes({255, 0})}), HasSubstr("unknown instruction 255"));
  EXPECT_THAT(DecodeError({.code = Bytes({kExtendedArg, 1})}), HasSubstr("prefixes"));
  EXPECT_THAT(DecodeError({.code = Bytes({kLoadAttr, 0, 0, 0})}), HasSubstr("inline cache"));
  EXPECT_THAT(DecodeError({.code = Bytes({kReturnConst, 1})}), HasSubstr("operand"));
  EXPECT_THAT(DecodeError({.code = Bytes({kKwNames, 0, kReturnConst, 0})}), HasSubstr("prefixes"));
  EXPECT_THAT(DecodeError({.code = Bytes({kJumpForward, 1, kExtendedArg, 0, kReturnConst, 0})}),
              HasSubstr("no instruction starts"));
}

TEST(DecodeTest, RejectsMalformedTables) {
  const std::string code = Bytes({kReturnConst, 0});
  EXPECT_THAT(DecodeError({.code = code, .exception_table = Bytes({0x80, 1})}), HasSubstr("exception table"));
  EXPECT_THAT(DecodeError({.code = code, .exception_table = Bytes({0x80, 2, 0, 0})}), HasSubstr("exception table"));
  EXPECT_THAT(DecodeError({.code = code, .exception_table = Bytes({0x80, 1, 1, 0})}), HasSubstr("no instruction"));
  EXPECT_THAT(DecodeError({.code = code, .line_table = Bytes({0x80})}), HasSubstr("line table"));
  EXPECT_THAT(DecodeError({.code = code, .line_table = Bytes({0, 0})}), HasSubstr("line table"));
}

TEST(AssembleTest, RejectsMalformedFlow) {
  EXPECT_EQ(AssembleError({{.op = Op::kNop}}), "instruction 0 (NOP) runs off the end of the code");
  EXPECT_THAT(AssembleError({{.op = Op::kJumpForward, .target = 1}}), HasSubstr("out of the code"));
  EXPECT_THAT(AssembleError({{.op = Op::kJumpForward, .target = 0}}), HasSubstr("wrong direction"));
  EXPECT_THAT(AssembleError({{.op = Op::kForIter, .target = 1}, kReturn}), HasSubstr("END_FOR"));
  EXPECT_THAT(AssembleError({{.op = Op::kLoadDeref}, kReturn}), HasSubstr("operand"));
}

TEST(AssembleTest, RejectsMisuseOfTheStack) {
  EXPECT_THAT(AssembleError({{.op = Op::kReturnValue}}), HasSubstr("underflows"));
  EXPECT_THAT(AssembleError({{.op = Op::kPushNull}, {.op = Op::kReturnValue}}), HasSubstr("NULL"));
  EXPECT_THAT(AssembleError({{.op = Op::kLoadConst}, {.op = Op::kJumpBackward, .target = 0}}), HasSubstr("two stack"));
  EXPECT_THAT(AssembleError({{.op = Op::kLoadConst}, {.op = Op::kUnpackSequence, .arg = 1 << 20}, kReturn}),
              HasSubstr("overflows"));
  EXPECT_THAT(AssembleError({{.op = Op::kNop, .handler = Handler{.target = 1, .depth = 1}}, kReturn}),
              HasSubstr("deeper than the stack"));
}

TEST(AssembleTest, RejectsWhatTheVersionLacks) {
  EXPECT_THAT(AssembleError({{.op = Op::kLoadSmallInt}, {.op = Op::kReturnValue}}), HasSubstr("does not exist"));
}

TEST(CodeBuilderTest, LabelsMustBeBoundExactlyOnce) {
  CodeBuilder builder;
  const CodeBuilder::Label label = builder.NewLabel();
  builder.EmitJump(Op::kJumpForward, label);
  EXPECT_FALSE(builder.Finish().ok());
  EXPECT_TRUE(builder.Bind(label).Finish().ok());
  EXPECT_FALSE(builder.Bind(label).Finish().ok());
}

// for x in x: x.name(), with a handler around the call.
CodeParts ValidParts(Version version) {
  const bool has_no_end = version == Version::k311;
  CodeBuilder builder;
  const auto loop = builder.NewLabel();
  const auto done = builder.NewLabel();
  const auto raised = builder.NewLabel();
  builder.SetPosition({1, 1, 0, 4}).Emit(Op::kResume).Emit(Op::kLoadFast).Emit(Op::kGetIter);
  builder.Bind(loop).EmitJump({.op = Op::kForIter, .has_no_end = has_no_end}, done).Emit(Op::kStoreFast);
  builder.SetPosition({200, 300, 4, 400}).SetHandler(raised, 1, false);
  builder.Emit(Op::kLoadFast).Emit({.op = Op::kLoadAttr, .is_method = true}).Emit(Op::kCall).ClearHandler();
  builder.Bind(raised).Emit(Op::kPopTop).EmitJump(Op::kJumpBackward, loop);
  builder.Bind(done).Emit(has_no_end ? Op::kNop : Op::kEndFor).Emit(Op::kReturnConst);
  CodeInfo info = Info();
  info.version = version;
  return Assemble({info, builder.Finish().value()}).value();
}

RC_GTEST_PROP(DecodeTest, CorruptCodeIsRefusedOrSurvivesEveryPass, ()) {
  for (int round = 0; round < 50; ++round) {
    CodeParts parts = ValidParts(*rc::gen::element(Version::k311, Version::k312, Version::k313, Version::k314));
    std::string& victim = **rc::gen::element(&parts.code, &parts.exception_table, &parts.line_table);
    const size_t at = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, victim.size()));
    victim[at] = *rc::gen::arbitrary<char>();

    const absl::StatusOr<Code> code = Decode(parts);
    if (!code.ok()) continue;
    const Liveness liveness(*code);
    const absl::StatusOr<CodeParts> assembled = Assemble(*code);
    if (!assembled.ok()) continue;
    RC_ASSERT(Assemble(Decode(*assembled).value()).value().code == assembled->code);
    if (code->instructions[0].op == Op::kResume) RC_ASSERT(MakeSingleStep(*code, {.null_slots = {false}}).ok());
  }
}

}  // namespace
}  // namespace dynamo::bytecode
