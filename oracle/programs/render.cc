#include "oracle/programs/render.h"

#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "oracle/programs/grammar.h"
#include "oracle/programs/syntax_tree.h"

namespace dynamo::oracle::programs {
namespace {

std::string_view LastLine(std::string_view text) { return text.substr(text.rfind('\n') + 1); }

// `text` with `margin` before each line but the first.
std::string Indent(std::string_view text, std::string_view margin) {
  return absl::StrReplaceAll(text, {{"\n", absl::StrCat("\n", margin)}});
}

// At least the names that `statements` bind.
Names AssignedIn(std::string_view statements) {
  Names names;
  for (std::string_view line : absl::StrSplit(statements, '\n')) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (absl::StartsWith(line, "for ")) {
      names.merge(NamesIn(line.substr(0, line.find(" in "))));
    } else if (absl::StartsWith(line, "case ") || absl::StartsWith(line, "del ")) {
      names.merge(NamesIn(line));
    } else if (absl::StartsWith(line, "with ") && absl::StrContains(line, " as ")) {
      names.merge(NamesIn(line.substr(line.find(" as "))));
    } else if (absl::StrContains(line, "= ")) {
      names.merge(NamesIn(line.substr(0, line.rfind("= "))));
    }
  }
  return names;
}

class Renderer {
 public:
  explicit Renderer(const Program& program) : program_(program) {
    const Names mentioned = NamesIn(program.function);
    for (const std::string_view variable : Variables()) {
      if (!mentioned.contains(variable)) continue;
      const auto found = program.bindings.find(variable);
      const Binding binding = found == program.bindings.end() ? Binding::kParameter : found->second;
      if (binding == Binding::kParameter) parameters_.emplace_back(variable);
      if (binding == Binding::kCell) cells_.emplace_back(variable);
    }
  }

  std::string Source() const {
    std::string source = absl::StrCat(Function(), "\n\ncompiled = compile(f)\n", History(), "\n");
    Names mentioned = NamesIn(source);
    for (const Definition& definition : Definitions() | std::views::reverse) {
      if (!mentioned.contains(definition.name)) continue;
      const std::string text = Text(program_.definitions.at(definition.name), {});
      mentioned.merge(NamesIn(text));
      source.insert(0, absl::StrCat(text, absl::StrContains(text, '\n') ? "\n\n" : "\n"));
    }
    return source;
  }

 private:
  struct Scope {
    Names bound;  // By the enclosing functions.
    int depth = 0;
  };

  std::string Function() const {
    const std::string text = Text(program_.function, {.bound = {cells_.begin(), cells_.end()}});
    if (cells_.empty()) return absl::StrCat("\n", text);
    const std::string cells = absl::StrJoin(cells_, ", ");
    return absl::StrCat("\ndef enclose(", cells, "):\n    ", Indent(text, "    "), "\n    return f\n\nf = enclose(",
                        cells, ")");
  }

  // An assignment to a variable also goes to the cell that hides it.
  std::string History() const {
    std::vector<std::string> lines;
    for (const std::string_view line : absl::StrSplit(Text(program_.history, {}), '\n')) {
      lines.emplace_back(line);
      for (const std::string& cell : cells_) {
        if (absl::StartsWith(line, cell + " = "))
          lines.push_back(absl::StrCat("set_cell(f, '", cell, "', ", cell, ")"));
      }
    }
    return absl::StrJoin(lines, "\n");
  }

  std::string Parameters() const {
    return absl::StrJoin(parameters_, ", ", [](std::string* out, const std::string& name) {
      absl::StrAppend(out, name == "args" ? "*" : "", name == "kwargs" ? "**" : "", name);
    });
  }

  std::string Text(const Node& node, const Scope& scope) const {
    if (IsBlock(node.sort)) return Statements(node, scope);
    std::string text;
    std::string literal;  // The form so far, without its holes.
    auto child = node.children.begin();
    for (const Piece& piece : Pieces(node.form)) {
      text += piece.text;
      literal += piece.text;
      if (piece.hole == "#") absl::StrAppend(&text, scope.depth);
      if (piece.hole == "Locals") absl::StrAppend(&text, "[", absl::StrJoin(parameters_, ", "), "]");
      if (piece.hole == "Call")
        absl::StrAppend(&text, "call(compiled", parameters_.empty() ? "" : ", ", Parameters(), ")");
      if (piece.hole == "Parameters") {
        text += Parameters();
        literal += Parameters();
      }
      if (!HasChild(piece.hole)) continue;
      const bool is_body = piece.hole == "Body" || piece.hole == "Gen";
      const std::string filling =
          is_body ? Body(*child++, NamesIn(literal.substr(literal.rfind("def "))), scope) : Text(*child++, scope);
      text += Indent(filling, std::string(LastLine(text).size(), ' '));
    }
    return text;
  }

  std::string Statements(const Node& block, Scope scope) const {
    ++scope.depth;
    std::vector<std::string> statements;
    statements.reserve(block.children.size());
    for (const Node& statement : block.children) statements.push_back(Text(statement, scope));
    return statements.empty() ? "pass" : absl::StrJoin(statements, "\n");
  }

  // The statements of a function, after the declarations of the outer variables that they assign.
  std::string Body(const Node& block, const Names& parameters, Scope scope) const {
    scope.bound.insert(parameters.begin(), parameters.end());
    const std::string statements = Statements(block, scope);
    const Names assigned = AssignedIn(statements);
    std::string declarations;
    for (const std::string_view variable : Variables()) {
      if (!assigned.contains(variable) || parameters.contains(variable)) continue;
      absl::StrAppend(&declarations, scope.bound.contains(variable) ? "nonlocal " : "global ", variable, "\n");
    }
    return declarations + statements;
  }

  const Program& program_;
  std::vector<std::string> parameters_;
  std::vector<std::string> cells_;
};

}  // namespace

std::string Render(const Program& program) {
  return absl::StrCat("from oracle.programs.differential import check\n\nSOURCE = r\"\"\"\n",
                      Renderer(program).Source(), "\"\"\"\n\n\ndef test_program():\n    check(SOURCE",
                      program.native ? ", native=True" : "", program.fullgraph ? ", fullgraph=True" : "", ")\n");
}

}  // namespace dynamo::oracle::programs
