"""A plugin that fails a run of all the rules' tests if some rule has fired in none of them."""

from pathlib import Path

import pytest

from folder.rules import all_rules
from tests.harness import FIRED
from tests.installed import IS_OLD

_TESTS = Path(__file__).with_name("rules")
_fired, _files = set(), set()


def pytest_runtest_setup():
    FIRED.clear()


def pytest_runtest_teardown(item):
    """Through its report a test speaks to the main process."""
    if item.path.parent == _TESTS:
        item.user_properties.append(("fired", sorted(FIRED)))


def pytest_runtest_logreport(report):
    if (names := dict(report.user_properties).get("fired")) is not None:
        _fired.update(names)
        _files.add(Path(report.fspath).name)


def pytest_sessionfinish(session):
    config = session.config
    is_narrowed = config.option.keyword or config.option.deselect or any("::" in each for each in config.args)
    is_whole = _files == {path.name for path in _TESTS.glob("test_*.py")} and not is_narrowed
    silent = [rule.name for rule in all_rules() if rule.name not in _fired]
    if silent and is_whole and not (IS_OLD or session.testsfailed or hasattr(config, "workerinput")):
        config.get_terminal_writer().line(f"\nthese rules fire in no test: {', '.join(silent)}", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
