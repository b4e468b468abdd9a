// Expressions that give tensors. Data are small whole numbers, so most results are exact.
// A changing `alpha` or exponent becomes a tensor, which may round differently, so what it applies to is made whole.

#include <span>
#include <string_view>
#include <vector>

#include "absl/base/no_destructor.h"
#include "oracle/programs/grammar.h"

namespace dynamo::oracle::programs {

std::span<const Group> TensorGroups() {
  static const absl::NoDestructor<std::vector<Group>> kGroups({
      // A floating-point tensor.
      {"T", 8, {"x", "x", "x", "y", "y", "z"}},
      {"T",
       8,
       {"($T + $T)", "($T - $T)", "($T * $T).clamp(-9, 9)", "(-$T)", "$T.relu()", "abs($T)", "($T + $Row)",
        "($T - $Scalar)", "torch.maximum($T, $T)", "torch.where($Mask, $T, $T)", "$T.masked_fill($Mask, $K)",
        "torch.add($T, $T, alpha=2)", "$T.clone()"}},
      {"T",
       8,
       {"($T + $I)", "($T * ($I % 3))", "($I - $T)", "($T * $F).floor()", "($T + $F)", "($T + $B)", "$T.clamp(max=$I)",
        "torch.full_like($T, $I)", "torch.where($Mask, $T, $F)", "($T // 2)", "($T % ($I % 3 + 2))",
        "$T.add($T.round(), alpha=$I)", "$T.roll($I, -1)", "F.leaky_relu($T, $F)", "($T / 2).round()",
        "$T.new_full((3,), $F)", "($T.round() ** ($I % 3))"}},
      {"T",
       3,
       {"$T[...]", "$T.flip(-1)", "$T.detach()", "$T.contiguous()", "$T.float()", "$T.unsqueeze(0)[0]",
        "$T.unsqueeze(-1).squeeze(-1)", "$T.reshape(-1, 3)[:1]", "$T.reshape(-1, 3)[-1]",
        "$T.transpose(0, -1).transpose(0, -1)", "$T.to(y.dtype)", "$T.type_as($T)", "$T.data", "$T.double().float()",
        "$T.long().float()", "$T.split(3, -1)[0]"}},
      {"T",
       2,
       {"$T[..., [2, 0, 1]]", "$T[..., index]", "$T.index_select(-1, index)", "$T.cumsum(-1)", "$T.sort(-1).values",
        "torch.cat($T.chunk(3, -1)[::-1], -1)", "torch.stack($T.unbind(-1), -1)", "F.pad($T, (1, 0))[..., :3]",
        "torch.stack([t.reshape(-1, 3)[0] for t in $TS]).sum(0)", "F.embedding(index, weight)[$I % 3]",
        "$T.topk(3)[0]"}},
      {"T",
       2,
       {"($T.float().clamp(-4, 4) @ weight)", "F.linear($T.float().clamp(-4, 4), weight)", "(weight @ weight.T)[0]"}},
      {"T",
       1,
       {"torch.ones(3)", "torch.zeros_like($T)", "torch.arange(3.0)", "torch.tensor([$I, $F, 2.0])",
        "torch.full((2, 3), $F)"}},
      {"T",
       1,
       {"torch.randint(4, (3,)).float()", "torch.randint_like($T, 3)", "(torch.rand(3) < 0.5).float()",
        "F.dropout($T, 0.5, $B)", "$T[..., torch.randperm(3)]"}},
      {"T",
       1,
       {"$T.sin()", "$T.softmax(-1)", "F.layer_norm($T, (3,))", "($T / 3)", "torch.randn_like($T)", "F.gelu($T)",
        "($T - $T.mean())"},
       kMayRound},
      {"T",
       4,
       {"ts[0]", "ts[-1]", "$TS[0]", "sum($TS)", "ts[$I % len(ts)]", "table['a']", "table.get($Key, $T)",
        "sum(table.values())", "pair.first", "functools.reduce(torch.add, $TS)", "nested['rows'][0][1]"}},
      {"T",
       4,
       {"$O.data", "$O.apply($T)", "$O($T)", "($O @ $T)", "$O.shift($T)", "Base.apply($O, $T)", "slot.data",
        "$O.make($I).data"}},
      {"T",
       4,
       {"net($T)", "net($T)", "net.forward($T)", "net.linear($T.float())", "(net.linear.weight[0] + net.count)",
        "stack($T)", "stack[-1]($T)", "sum(w.sum() for w in net.parameters()).expand(3).clone()"}},
      {"T",
       4,
       {"$Fn($T)", "$Fn($T)", "affine($T)", "affine($T, $I)", "affine($T, bias=$I)",
        "affine(*[$T, $I], **{'bias': $I})", "affine($T, **kwargs)"}},
      {"T",
       2,
       {"($T if $B else $T)", "(lambda x, n=$I: $T)($T)", "($T if maybe is None else $T + maybe)", "power($T, $I % 3)",
        "Double.apply($T)"}},
      {"T", 3, {"leaf($T)", "leaf($T, $I)", "leaf(n=$I, x=$T)"}, kMayCallLeaf},
      {"T",
       5,
       {"helper($T, $T)", "helper($T, $T, flag=$B)", "block($T)", "worker.step($T)", "next(produce($T))",
        "sum(produce($T))"},
       kMayCallHelpers},
      {"T",
       2,
       {"opaque($T)", "interrupt($T)", "torch.tensor($T.tolist())", "($T + $T[$T.sum() > -99].numel())"},
       kMayBreak},

      // A new tensor of shape (3,), and one of shape ().
      {"Row", 2, {"torch.ones(3)", "x.reshape(-1, 3).sum(0)", "y.reshape(-1, 3)[0].clone()"}},
      {"Row", 3, {"$T.reshape(-1, 3).sum(0)", "$T.reshape(-1, 3).amax(0)", "$T.flatten()[:3].clone()"}},
      {"Scalar", 1, {"x.sum()", "y.max()"}},
      {"Scalar", 3, {"$T.sum()", "$T.min()", "$Mask.sum()", "$T.flatten()[$I % 3].clone()", "torch.tensor($I)"}},
      {"Mask", 1, {"(x > 0)", "(y == 1)"}},
      {"Mask", 3, {"($T > $T)", "($T <= $I)", "($T < $F)", "(~$Mask)", "($Mask & $Mask)", "$T.bool()"}},

      // What may be assigned a tensor, and what may be written in place.
      {"X", 1, {"x", "x", "y", "z"}},
      {"Place", 4, {"x", "x", "y", "z"}},
      {"Place",
       3,
       {"$X[...]", "$X.detach()", "$X.unsqueeze(0)", "$X.data", "$X.reshape(-1, 3)[0]", "$X.contiguous()",
        "$X.float()"}},
      {"Place", 2, {"ts[0]", "ts[-1]", "$O.data", "table['a']", "net.count", "pair.first", "slot.data"}},

      // A list of tensors.
      {"TS", 3, {"ts", "ts", "[x, y]"}},
      {"TS",
       4,
       {"[$T, $T]", "[$T for x in $TS[:3]]", "[$T for n in range(2)]", "($TS + $TS)[:3]", "$TS[::-1]",
        "list(map($Fn, $TS[:3]))", "list(table.values())", "[*$TS[:2], $T]", "list($T.reshape(-1, 3))[:2]",
        "[x + y for x, y in zip($TS[:3], $TS)]", "([$T] * 2)"}},

      // A function from a tensor to a tensor.
      {"Fn", 3, {"fn", "fn", "torch.neg", "scaled", "affine"}},
      {"Fn",
       4,
       {"(lambda x: $T)", "(lambda y, m=$I: $T)", "functools.partial(affine, bias=$I)", "partial", "$O.apply", "net",
        "make_scaled($I)", "decorated", "logged($Fn)", "operator.methodcaller('add', $I)", "registry[$I % 2]",
        "torch.Tensor.abs"}},
  });
  return *kGroups;
}

}  // namespace dynamo::oracle::programs
