import pytest

from oracle.campaign.driver import Campaign, run_campaign

NUMBERS = "oracle.campaign.testing.numbers"


def test_tallies_add_up_and_discarded_cases_are_replaced():
    result = Campaign({NUMBERS: 1}, cases=6, jobs=2).run()[NUMBERS]
    assert (result.passed, result.failures, result.tallies) == (6, [], {"sum": 0 + 1 + 2 + 4 + 5 + 6, "discarded": 1})


@pytest.mark.parametrize("seed, kind, details", [(112, "ValueError", "7 is too large"), (212, "SIGSEGV", "in run")])
def test_a_failure_is_survived_and_shrunk(seed, kind, details):
    result = run_campaign(NUMBERS, seed=seed, cases=5, max_failures=2)
    assert [failure.seed for failure in result.failures] == [seed, seed + 1]
    for failure in result.failures:
        assert (failure.outcome.failure, failure.outcome.text) == (kind, str(seed - 5))
        assert details in str(failure) and str(failure).splitlines()[-1] == failure.outcome.text


def test_a_hang_is_a_failure_and_the_campaign_goes_on():
    result = Campaign({NUMBERS: 1}, seed=399, cases=2, seconds_per_case=1, shrink_seconds=0).run()[NUMBERS]
    assert ([failure.outcome.failure for failure in result.failures], result.passed) == (["a hang"], 1)


def test_a_subject_that_cannot_start_fails():
    (failure,) = run_campaign("oracle.no_such_subject", cases=3, shrink_seconds=0).failures
    assert "ModuleNotFoundError" in str(failure)


def test_graphs_of_primitives_run():
    result = run_campaign("oracle.campaign.primitives", cases=3)
    assert (result.passed, result.failures) == (3, [])
