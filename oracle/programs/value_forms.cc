// Expressions that give Python's own values.

#include <span>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "oracle/programs/grammar.h"

namespace dynamo::oracle::programs {

std::span<const Group> ValueGroups() {
  static const absl::NoDestructor<std::vector<Group>> kGroups({
      // Literals.
      {"K", 1, {"1", "0", "2", "3", "4", "5"}},
      {"Key", 1, {"'a'", "'b'", "'c'", "word"}},
      {"Spare", 1, {"'b'", "'c'", "'e'"}},  // A key that may be missing.
      {"Data", 1, {"data(1)", "data($K)", "data($K) + $K"}},

      // An int.
      {"N", 1, {"n", "n", "m"}},
      {"I", 8, {"1", "n", "n", "n", "m", "m", "2", "(-3)"}},
      {"I",
       5,
       {"($I + $I)", "($I - $I)", "($I * $I % 7)", "($I // 2)", "(-$I)", "abs($I)", "max($I, $I)", "min($I, 2)",
        "($I & 3)", "int($F)", "($I or $I)", "($I if $B else $I)", "divmod($I, 3)[1]", "int($B)", "round($F)",
        "math.ceil($F)", "($I % 3 << 1)", "($I).bit_length()"}},
      {"I",
       3,
       {"len($NS)", "ns[0]", "ns[-1]", "sum($Ints)", "max($NS)", "$NS[$I % 1]", "ns[$I % len(ns)]", "$NS.count($I)",
        "len(ts)", "len(args)", "sum(args)"}},
      {"I",
       3,
       {"d['a']", "$D.get($Key, $I)", "len($D)", "sum($D.values())", "next(iter($D.values()))", "kwargs.get('bias', 0)",
        "counts[$Key]", "ordered[next(reversed(ordered))]", "len(seen)", "len(queue)", "queue[0]", "pair.second",
        "pair[1]", "nested['rows'][0][0]", "len($S)"}},
      {"I",
       4,
       {"$O.size", "$O.scale", "$O.double", "getattr($O, 'extra', $I)", "type($O).scale", "Base.scale", "len($O)",
        "$O[$I]", "slot.size", "config.size", "vars($O)['size']", "$O.cached", "dynamic.size", "dynamic.other",
        "settings.size", "mode.value", "net.offset", "$O.field"}},
      {"I",
       2,
       {"$T.dim()", "$T.shape[0]", "$T.numel()", "len($T)", "$X.stride(-1)", "$X.storage_offset()", "$T.size(-1)",
        "$T.element_size()"}},
      {"I",
       2,
       {"counter()", "next(ticket)", "next(cursor, 0)", "bump($I)", "LIMIT", "(ns.pop() if len(ns) > 1 else 0)"}},
      {"I", 1, {"random.randint(0, 3)", "random.choice($NS)", "random.randrange(4)"}},
      {"I",
       2,
       {"opaque($I)", "interrupt($I)", "int($Scalar.clamp(-3, 3).nan_to_num())", "$Mask.sum().item()", "next(stream)",
        "rng.randrange(3)"},
       kMayBreak},

      // A float.
      {"F", 5, {"0.5", "s", "s", "2.0"}},
      {"F",
       3,
       {"($F + $I)", "($I / 2)", "(-$F)", "float($I)", "max($F, 1.0)", "config.rate", "math.copysign(1, $F)",
        "($F * 2)"}},
      {"F", 1, {"random.random()", "math.sqrt(abs($I))", "($F / 3)", "random.uniform(0, $F)"}, kMayRound},

      // A bool.
      {"B", 4, {"flag", "flag", "(n > 1)", "(m % 2 == 0)"}},
      {"B",
       5,
       {"($I < $I)", "($I == $I)", "(not $B)", "($B and $B)", "($B or $B)", "($F > $F)", "(0 < $I <= 3)", "bool($I)",
        "($S == $S)", "$S.startswith('a')"}},
      {"B",
       3,
       {"($I in $NS)", "($Key in $D)", "($I in seen)", "any($B for n in $Ints)", "all([$B, $B])", "($NS == $NS)",
        "bool(kwargs)", "($D == $D)", "($Key in table)"}},
      {"B",
       3,
       {"(x is y)", "($T is $T)", "(o is p)", "($NS is $NS)", "($O.items is ns)", "(ts[0] is $X)", "(maybe is None)",
        "($Fn is $Fn)", "(d is e)", "(id(o) == id(p))"}},
      {"B",
       3,
       {"isinstance($O, Child)", "hasattr($O, 'extra')", "bool($O)", "(type($N) is int)",
        "isinstance($Any, (int, list))", "callable($Any)", "($O == $O)", "(mode is Mode.FAST)", "net.training",
        "issubclass(type($O), Child)", "hasattr($X, 'tag')", "hasattr(slot, 'extra')", "(config == Config())"}},
      {"B",
       2,
       {"$T.requires_grad", "torch.is_grad_enabled()", "($T.dtype == torch.float32)", "$T.is_contiguous()",
        "torch.is_autocast_enabled('cpu')", "torch.is_inference_mode_enabled()", "($T.shape == $T.shape)",
        "isinstance($T, nn.Parameter)", "($X.grad is None)", "$T.is_leaf"}},
      {"B", 3, {"bool($Scalar > 0)", "bool($Mask.any())", "torch.equal($T, $T)", "opaque($B)"}, kMayBreak},

      // A string.
      {"S", 3, {"'a'", "word", "word"}},
      {"S",
       3,
       {"f'{ $I}:{ $S}'[:9]", "str($I)", "($S + $S)[:4]", "$S.upper()", "''.join($D)[:9]", "type($Any).__name__",
        "f'{ $F:.1f}'", "('%d' % $I)", "repr($NS)[:20]", "'{}{k}'.format($B, k=$I)", "str($T.dtype)", "mode.name",
        "repr(config)", "repr(sys.exception())[:20]", "next(iter($D))"}},

      // A list of ints, and an iterable of them that is short and may be empty.
      {"NS", 4, {"ns", "ns", "ms", "[1, 2]"}},
      {"NS",
       4,
       {"[$I, $I]", "[$I, *$Ints]", "[$I for n in $NS[:3]]", "([$I for m in $Ints if $B] or [0])", "($NS + $NS)[:4]",
        "sorted($NS)", "$NS[::-1]", "$NS.copy()", "$O.items", "list($D.values())", "sorted($NS[:3], key=lambda n: $I)",
        "list($T.shape)", "[n + m for n in $NS[:2] for m in $NS[:2]]", "copy.copy($NS)", "config.items"}},
      {"Ints", 3, {"range(2)", "ns[:3]", "range(n % 3)", "(1, 2)"}},
      {"Ints",
       5,
       {"$NS[:3]", "range($I % 4)", "itertools.islice($NS, 3)", "reversed($NS[:3])", "($I for n in $Ints)",
        "map(abs, $Ints)", "filter(None, $Ints)", "args", "list($D.values())[:3]", "sorted(seen)[:3]", "list(queue)",
        "itertools.chain($Ints, [$I])", "countdown($I % 3)", "iter($O)", "itertools.accumulate($Ints)",
        "(n * m % 5 for n, m in enumerate($Ints))", "itertools.islice(cursor, 2)", "Steps($I % 3)"}},

      // A dict of ints that has the key 'a'.
      {"D", 4, {"d", "d", "e", "{'a': 1}"}},
      {"D",
       3,
       {"{$Key: $I, 'a': $I}", "{**$D, $Key: $I}", "($D | $D)", "dict($D, c=$I)", "$D.copy()",
        "{word: $I for word, n in list($D.items())}", "ordered", "dict(sorted($D.items()))", "dict(zip('abc', $NS))",
        "dict.fromkeys('ba', $I)", "collections.OrderedDict($D)", "{**kwargs, 'a': 0}"}},

      // An instance of Base.
      {"O", 8, {"o", "o", "p"}},
      {"O", 2, {"Base($I)", "Child($I)", "copy.copy($O)", "$O.link", "($O if $B else $O)", "($O + $I)"}},

      {"Any", 3, {"x", "n", "None", "y"}},
      {"Any", 8, {"$T", "$T", "$T", "$I", "$I", "$B", "$F", "$S", "$NS", "$TS", "$D", "$O", "$Scalar", "$Mask"}},
      {"Any",
       3,
       {"($Any, $Any)",
        "[$Any, $Any]",
        "{$Key: $Any, $I: $Any}",
        "Pair($T, $I)",
        "Config($I, items=$NS)",
        "Slotted($T, $I)",
        "{*$Ints}",
        "$Fn",
        "$T.shape",
        "pair._replace(second=$I)",
        "dataclasses.replace(config, size=$I)",
        "dataclasses.asdict(config)",
        "types.SimpleNamespace(value=$Any)",
        "$T.max(-1)",
        "collections.deque($Ints, 2)",
        "iter($NS)",
        "$D.items()",
        "slice($I, $I)",
        "copy.deepcopy([$NS, $D])",
        "collections.Counter($Ints)",
        "args",
        "kwargs",
        "list(vars($O))",
        "$X[..., 1:]",
        "$T.unbind(-1)",
        "$NS.append",
        "KeyError($I)",
        "$T.expand(2, 2, 3)",
        "$X.grad",
        "pair"}},

      {"Error", 1, {"ValueError($I)", "KeyError($S)", "Failure($I)", "IndexError"}},
      {"Caught",
       1,
       {"Exception", "Exception",
        "(ValueError, LookupError, Failure, RuntimeError, ArithmeticError, AttributeError, TypeError)"}},
      {"Manager", 1, {"torch.no_grad()", "Manager(log, $B)", "section(log)"}},
      {"Manager",
       2,
       {"torch.enable_grad()", "torch.set_grad_enabled($B)", "contextlib.nullcontext()",
        "contextlib.suppress(LookupError)", "torch.autocast('cpu', enabled=$B)", "override($O, $I)", "manager"}},
  });
  return *kGroups;
}

}  // namespace dynamo::oracle::programs
