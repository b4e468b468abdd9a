// The module-level code that programs use.

#include <array>
#include <span>
#include <string_view>

#include "oracle/programs/grammar.h"

namespace dynamo::oracle::programs {

std::span<const Definition> Definitions() {
  static constexpr auto kDefinitions = std::to_array<Definition>({
      {"data", R"(def data(start, *shape):
    return (torch.arange(start, start + math.prod(shape or (2, 3))) % 5 - 2.0).reshape(shape or (2, 3)))"},
      {"log", "log = []"},
      {"x", "x = data(0)"},
      {"y", "y = data(2)"},
      {"z", "z = data(1, 3)"},
      {"n", "n = 2"},
      {"m", "m = 3"},
      {"s", "s = 1.5"},
      {"flag", "flag = True"},
      {"word", "word = 'b'"},
      {"maybe", "maybe = None"},
      {"LIMIT", "LIMIT = 4"},
      {"ns", "ns = [3, 1, 2]"},
      {"ms", "ms = [0, 4]"},
      {"ts", "ts = [data(3), data(4, 3)]"},
      {"d", "d = {'a': 1, 'b': 2}"},
      {"e", "e = {'c': 0, 'a': 3}"},
      {"args", "args = (1, 2)"},
      {"kwargs", "kwargs = {'bias': 1}"},
      {"table", "table = {'a': data(1), 'b': data(3, 3)}"},
      {"nested", "nested = {'rows': [[1, data(2)]]}"},
      {"ordered", "ordered = collections.OrderedDict(a=1, b=2)"},
      {"counts", "counts = collections.defaultdict(int, a=1)"},
      {"groups", "groups = collections.defaultdict(list)"},
      {"seen", "seen = {1, 2}"},
      {"queue", "queue = collections.deque([1, 2], 3)"},
      {"cursor", "cursor = iter([4, 3, 2, 1, 0, 1, 2])"},
      {"ticket", "ticket = itertools.count()"},
      {"stream", "stream = (k % 3 for k in itertools.count())"},
      {"rng", "rng = random.Random(1)"},
      {"index", "index = torch.tensor([1, 2, 0])"},
      {"weight", "weight = data(0, 3, 3)"},
      {"scratch", "scratch = torch.zeros(3)"},
      {"Pair", "Pair = collections.namedtuple('Pair', 'first second')"},
      {"pair", "pair = Pair(data(4), 2)"},
      {"Mode", "Mode = enum.Enum('Mode', 'FAST SLOW')"},
      {"mode", "mode = Mode.FAST"},
      {"settings", R"(settings = types.ModuleType('settings')
settings.size = 2)"},
      {"Failure", R"(class Failure(Exception):
    def __init__(self, code):
        super().__init__(f'failed with {code}')
        self.code = code)"},
      {"fail", R"(def fail(code):
    log.append(code)
    if code % 2:
        raise Failure(code))"},
      {"opaque", R"(@cdynamo.disable
def opaque(value):
    print(type(value).__name__, repr(sys.exception()), torch.is_grad_enabled(), len(log))
    return value)"},
      {"interrupt", R"(def interrupt(value):
    log.append('before')
    cdynamo.graph_break()
    log.append('after')
    return value)"},
      {"bump", R"(def bump(step):
    global LIMIT
    LIMIT = (LIMIT + step) % 5
    return LIMIT)"},
      {"affine", R"(def affine(value, factor=2, *, bias=0):
    return value * (factor % 3) + bias)"},
      {"power", R"(def power(value, times):
    return power(value + value, times - 1) if times else value)"},
      {"make_scaled", R"(def make_scaled(factor):
    return lambda value: value * (factor % 3))"},
      {"scaled", "scaled = make_scaled(2)"},
      {"counter", R"(def make_counter(total):
    def count():
        nonlocal total
        total += 1
        return total % 4
    return count

counter = make_counter(0))"},
      {"logged", R"(def logged(function):
    @functools.wraps(function)
    def wrapper(*values, **options):
        log.append(len(values))
        return function(*values, **options)
    return wrapper)"},
      {"decorated", "decorated = logged(affine)"},
      {"partial", "partial = functools.partial(affine, bias=1)"},
      {"registry", "registry = [torch.relu, lambda value: value + 1]"},
      {"fn", "fn = lambda value: value - 1"},
      {"countdown", R"(def countdown(start):
    while start > 0:
        yield start
        start -= 1)"},
      {"Steps", R"(class Steps:
    def __init__(self, left):
        self.left = left
    def __iter__(self):
        return self
    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.left)"},
      {"Manager", R"(class Manager:
    def __init__(self, record, swallow):
        self.record, self.swallow = record, swallow
    def __enter__(self):
        self.record.append('enter')
        return 1
    def __exit__(self, kind, error, traceback):
        self.record.append(repr(error))
        return self.swallow)"},
      {"manager", "manager = Manager(log, False)"},
      {"section", R"(@contextlib.contextmanager
def section(record):
    record.append('begin')
    try:
        yield
    finally:
        record.append('end'))"},
      {"override", R"(@contextlib.contextmanager
def override(target, size):
    saved, target.size = target.size, size
    try:
        yield
    finally:
        target.size = saved)"},
      {"Base", R"(class Field:
    def __get__(self, instance, owner):
        return self if instance is None else vars(instance).get('stored', owner.scale)
    def __set__(self, instance, value):
        instance.stored = value

class Base:
    scale, field = 2, Field()
    def __init__(self, size):
        self.size, self.data, self.items, self.link = size, torch.ones(3), [1, 2], self
    def apply(self, value):
        return value + self.size
    shift = staticmethod(lambda value: value + 1)
    make = classmethod(lambda cls, size: cls(size + cls.scale))
    double = property(lambda self: self.size * 2, lambda self, value: setattr(self, 'size', value // 2))
    cached = functools.cached_property(lambda self: self.size + 1)
    __call__ = __matmul__ = lambda self, value: self.apply(value)
    __len__ = lambda self: self.size % 3
    __iter__ = lambda self: iter(self.items[:3])
    __add__ = lambda self, other: type(self)(self.size + other)
    __getitem__ = lambda self, at: self.items[at % len(self.items)]
    __setitem__ = lambda self, at, value: self.items.__setitem__(at % len(self.items), value))"},
      {"Child", R"(class Child(Base):
    def apply(self, value):
        return super().apply(value) - self.scale)"},
      {"o", "o = Base(1)"},
      {"p", "p = Child(2)"},
      {"Slotted", R"(class Slotted:
    __slots__ = ('data', 'size', 'extra')
    def __init__(self, value, size):
        self.data, self.size = value, size)"},
      {"slot", "slot = Slotted(data(1), 1)"},
      {"Config", R"(@dataclasses.dataclass
class Config:
    size: int = 1
    rate: float = 0.5
    items: list = dataclasses.field(default_factory=lambda: [2]))"},
      {"config", "config = Config()"},
      {"dynamic", R"(class Dynamic:
    def __getattr__(self, name):
        return len(name)
    def __setattr__(self, name, value):
        super().__setattr__(name, value % 4)

dynamic = Dynamic())"},
      {"Double", R"(class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        ctx.factor = LIMIT
        return value * 2
    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor)"},
      {"Net", R"(class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout, self.offset = nn.Linear(3, 3), nn.Dropout(0.5), 1
        self.linear.weight.data, self.linear.bias.data = data(1, 3, 3), data(0, 3)
        self.register_buffer('count', torch.zeros(3))
        self.requires_grad_(False)
    def forward(self, value):
        if self.training:
            self.count.add_(1)
        return self.dropout(self.linear(value.float().clamp(-4, 4))) + self.offset)"},
      {"net", "net = Net()"},
      {"stack", "stack = nn.Sequential(nn.ReLU(), nn.Hardtanh(-2, 3))"},
      {"cache", "cache = torch.zeros(4, 3)"},
      {"generator", "generator = torch.Generator().manual_seed(1)"},
      {"heads", "heads = nn.ModuleDict({'a': nn.ReLU(), 'b': nn.Identity(), 'c': nn.Hardtanh()})"},
      {"norm", "norm = nn.BatchNorm1d(3).requires_grad_(False)"},
      {"inlined", "inlined = compile(lambda value: value + LIMIT)"},
      {"skipped", R"(def skipped(value):
    cdynamo.skip_frame()
    return affine(value))"},
      {"Output", R"(class Output(collections.OrderedDict):
    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)
    def __setattr__(self, name, value):
        if value is not None:
            super().__setitem__(name, value)
        super().__setattr__(name, value)
    def to_tuple(self):
        return tuple(self[name] for name in self.keys()))"},
      {"noisy", R"(def noisy(values):
    for value in values:
        log.append(value)
        yield value)"},
      {"failing", R"(def failing(values):
    yield from values
    raise ValueError('exhausted'))"},
      {"Indexed", R"(class Indexed:
    def __init__(self, size):
        self.size = size
    def __getitem__(self, at):
        return range(self.size)[at])"},
      {"Tagged", R"(class Tagged(list):
    def append(self, value):
        self.last = value
        super().append(value % 5))"},
      {"tagged", "tagged = Tagged([1, 2])"},
      {"Lookup", R"(class Lookup(dict):
    def __missing__(self, key):
        self[key] = len(self)
        return -1)"},
      {"lookup", "lookup = Lookup(a=2)"},
      {"Frozen", R"(@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    size: int)"},
      {"frozen", "frozen = Frozen(1)"},
      {"Level", "Level = enum.IntFlag('Level', 'LOW HIGH')"},
      {"memoized", "memoized = functools.cache(lambda value: value + 1)"},
      {"dispatch", R"(dispatch = functools.singledispatch(lambda value: 0)
dispatch.register(list, len)
dispatch.register(torch.Tensor, lambda value: value.dim()))"},
      {"accumulate", R"(def accumulate(value, values=[0]):
    values[:] = [value, values[0]]
    return values)"},
      {"variable", "variable = contextvars.ContextVar('variable', default=1)"},
      {"local", R"(local = threading.local()
local.size = 1)"},
      {"proxy", "proxy = types.MappingProxyType(d)"},
      {"keys", "keys = d.keys()"},
      {"by_object", "by_object = {o: 1}"},
      {"reference", R"(target = Base(3)
reference = weakref.ref(target))"},
      {"leaf", R"(def leaf(x, n=1):
    $Body
    return $T)"},
      {"helper", R"(def helper(x, y, *, flag=False):
    $Body
    return $T)",
       kMayCallLeaf},
      {"produce", R"(def produce(x):
    $Gen
    yield $T)",
       kMayCallLeaf},
      {"worker", R"(class Worker:
    def step(self, x):
        $Body
        self.last = $T
        return self.last

worker = Worker())",
       kMayCallLeaf},
      {"block", R"(class Block(nn.Module):
    def forward(self, x):
        $Body
        return $T

block = Block())",
       kMayCallLeaf},
  });
  return kDefinitions;
}

std::span<const std::string_view> Variables() {
  static constexpr auto kVariables = std::to_array<std::string_view>(
      {"x",    "y",    "z", "n",     "m",      "s",       "flag",   "word", "maybe", "ns",     "ms",
       "ts",   "d",    "e", "table", "nested", "ordered", "counts", "seen", "queue", "cursor", "index",
       "pair", "mode", "o", "p",     "slot",   "config",  "net",    "fn",   "args",  "kwargs"});
  return kVariables;
}

}  // namespace dynamo::oracle::programs
