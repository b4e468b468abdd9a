from pathlib import Path

from tools.checks.clang_tidy import fingerprint
from tools.checks.run_tests import count_cases


def run_event(report, status, cases):
    report.write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
    outputs = [{"name": "test.xml", "uri": report.as_uri()}]
    return {"id": {}, "testResult": {"status": status, "testActionOutput": outputs}}


def test_cases_are_counted_one_by_one(tmp_path):
    cases = "<testcase/><testcase/><testcase><failure/><failure/></testcase><testcase><skipped/></testcase>"
    counts = count_cases([run_event(tmp_path / "a report.xml", "FAILED", cases)])
    assert counts == {"passed": 2, "failed": 1, "skipped": 1}


def test_a_crash_is_a_failure_whatever_the_report_says(tmp_path):
    assert count_cases([run_event(tmp_path / "whole.xml", "FAILED", "<testcase/>")])["failed"] == 1
    assert count_cases([run_event(tmp_path / "cut.xml", "TIMEOUT", "<testcase")])["failed"] == 1


def test_a_target_that_does_not_build_is_one_failure():
    broken = {"id": {"targetCompleted": {"label": "//a"}}, "completed": {}}
    built = {"id": {"targetCompleted": {"label": "//b"}}, "completed": {"success": True}}
    assert count_cases([broken, broken, built])["failed"] == 1


def test_a_fingerprint_follows_includes_and_settings(tmp_path):
    def fingerprint_with(name, text):
        root = tmp_path / name.replace(".", "_")
        root.mkdir()
        for file, content in {"a.cc": '#include "b.h"', "b.h": '#include "b.h"\n#include "c.h"', name: text}.items():
            (root / file).write_text(content)
        return fingerprint(root, Path("a.cc"), [])

    unchanged = fingerprint_with("unrelated.h", "int x;")
    assert fingerprint_with("other.h", "int y;") == unchanged
    assert fingerprint_with("c.h", "int x;") != unchanged
    assert fingerprint_with(".clang-tidy", "Checks: '*'") != unchanged
