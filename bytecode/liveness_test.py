import bytecode_module

from bytecode.testing.code_objects import parts


def live_at(function, opname):
    """The locals that are live at the first instruction with this name."""
    code = function.__code__
    index = [text.split()[0] for text, *_ in bytecode_module.decode(parts(code))].index(opname)
    return {
        name
        for name, live in zip(code.co_varnames, bytecode_module.live_slots(parts(code), index), strict=True)
        if live
    }


def test_a_store_kills_and_a_load_or_deletion_revives():
    def function(overwritten, loaded, deleted, unused):
        overwritten = 1
        del deleted
        return overwritten + loaded

    assert live_at(function, "RESUME") == {"loaded", "deleted"}
    assert live_at(function, "BINARY_OP") == set()


def test_the_next_iteration_keeps_a_variable_live():
    def function(items, previous):
        for item in items:
            print(previous)
            -item  # noqa: B018

    assert live_at(function, "UNARY_NEGATIVE") == {"previous"}


def test_a_handler_keeps_a_variable_live_across_its_store():
    def function(value):
        try:
            value = print()
        except ValueError:
            return value

    assert live_at(function, "CALL") == {"value"}


def test_writing_to_a_cell_needs_the_cell():
    def function(captured):
        inner = lambda: captured  # noqa: E731
        captured = ~inner

    assert live_at(function, "UNARY_INVERT") == {"captured"}


def test_more_slots_than_bits_in_a_word():
    function = eval(f"lambda {', '.join(f'v{i}' for i in range(200))}: v1 + v64 + v199")
    assert live_at(function, "RESUME") == {"v1", "v64", "v199"}
