"""The pytest plugin: the `specguard` fixture, and a flag and a marker that guard the buffers of a test.

pytest loads this module in every run, so whatever costs time is imported only once it is asked for.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Generator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from specguard.running.run_log import RunLog
    from specguard.running.session import Session

_MARKER = (
    "specguard(spec=None, on_violation='raise', classes=(), enabled=True, strict=False, ignore=(), "
    "discover=True, envs=False, trace_samples=False): guard the buffers of the test."
)
_RUNNING: pytest.StashKey[tuple[Session, RunLog]] = pytest.StashKey()
_DEFAULTS: pytest.StashKey[dict[str, Any]] = pytest.StashKey()
#: An attribute of a test's teardown report. Under xdist, reports are what reaches the controller.
_ROWS = "specguard_buffers"
_MOST_TESTS = 20


@pytest.fixture(scope="session")
def specguard() -> ModuleType:
    """assert_conforms, assert_violates, assert_buffer_conforms and assert_round_trip."""
    from specguard import testing

    return testing


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("specguard", "guarding replay buffers")
    group.addoption("--specguard", action="store_true", help="guard the buffers of every test")
    group.addoption("--specguard-spec", metavar="FILE", help="the same, holding every buffer to this spec")
    group.addoption("--specguard-warn", action="store_true", help="the same, but warn instead of raising")
    group.addoption("--specguard-strict", action="store_true", help="the same, and treat warnings as faults")
    group.addoption(
        "--specguard-ignore",
        action="append",
        default=[],
        metavar="CODE_OR_RULE[:FIELD]",
        help="the same, and silence one cause; may be repeated",
    )
    group.addoption(
        "--specguard-class",
        action="append",
        default=[],
        metavar="MODULE.CLASS:INSERT[,SAMPLE]",
        help="the same, and guard a hand-written class too; may be repeated",
    )
    for flag, effect in (
        ("no-discover", "but do not look for hand-written buffers"),
        ("envs", "and guard Gymnasium and PettingZoo envs too"),
        ("trace-samples", "and check that each sampled row went in"),
    ):
        group.addoption(f"--specguard-{flag}", action="store_true", help=f"the same, {effect}")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    config.pluginmanager.register(_Summary(), "specguard-summary")
    option = config.option
    flags = ("spec", "warn", "class", "strict", "ignore", "no_discover", "envs", "trace_samples")
    if not (option.specguard or any(getattr(option, f"specguard_{flag}") for flag in flags)):
        return
    spec = option.specguard_spec and config.invocation_params.dir / option.specguard_spec
    try:
        config.stash[_DEFAULTS] = _options(
            {},
            spec=spec,
            on_violation="warn" if option.specguard_warn else "raise",
            classes=option.specguard_class,
            strict=option.specguard_strict,
            ignore=option.specguard_ignore,
            discover=not option.specguard_no_discover,
            envs=option.specguard_envs,
            trace_samples=option.specguard_trace_samples,
        )
    except ValueError as error:
        raise pytest.UsageError(f"specguard: {error}") from None


def _options(
    outer: dict[str, Any],
    /,
    spec: Any = None,
    on_violation: Any = None,
    classes: Any = (),
    enabled: bool = True,
    strict: bool | None = None,
    ignore: Any = (),
    discover: bool | None = None,
    envs: bool | None = None,
    trace_samples: bool | None = None,
) -> dict[str, Any]:
    """The arguments of the flags or of a marker, checked, on top of those that hold further out."""
    from specguard.checking import Levels
    from specguard.conversion import as_spec
    from specguard.report.text import unknown
    from specguard.running.options import Switches, parse_class

    if on_violation not in (None, "raise", "warn"):
        raise ValueError(unknown("on_violation", on_violation, ("raise", "warn")))
    named = [parse_class(str(text)) for text in ([classes] if isinstance(classes, str) else classes)]
    for one in named:
        if one.module == "__main__":
            raise ValueError(f"name the module of {one} too, as in memory.{one}:{one.insert}")
    given = {"discover": discover, "envs": envs, "trace_samples": trace_samples}
    switches = {name: value for name, value in given.items() if value is not None}
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise TypeError(f"{name} is True or False, got {type(value).__name__}")
    return {
        "switches": outer.get("switches", Switches())._replace(**switches),
        "spec": outer.get("spec") if spec is None else as_spec(spec),
        "on_violation": on_violation or outer.get("on_violation", "raise"),
        "classes": [*outer.get("classes", ()), *named],
        "enabled": enabled,
        "strict": outer.get("strict", False) if strict is None else Levels.parse(strict).strict,
        "ignore": [*outer.get("ignore", ()), *Levels.parse(ignore=ignore).ignore],
    }


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    options, problem = item.config.stash.get(_DEFAULTS, {}), None
    try:
        for marker in reversed(list(item.iter_markers("specguard"))):
            options = _options(options, *marker.args, **marker.kwargs)
    except (TypeError, ValueError) as error:
        problem = str(error).removeprefix("_options() ")
    if problem is not None:
        pytest.fail(f"the specguard marker: {problem}", pytrace=False)
    if options.get("enabled"):
        from specguard.guarding.library import libraries
        from specguard.running.run_log import RunLog
        from specguard.running.session import Session

        log = RunLog()
        session = Session(
            log,
            libraries(),
            options["spec"],
            options["on_violation"],
            options["classes"],
            "--specguard-spec",
            options["strict"],
            options["ignore"],
            switches=options["switches"],
        )
        item.config.stash[_RUNNING] = session, log
        session.start()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    hiding = _RUNNING in item.config.stash and not item.config.getoption("fulltrace", False)
    if hiding and call.excinfo is not None and call.excinfo.type.__module__ == "specguard":
        from specguard.running.tracebacks import remove_own_frames

        remove_own_frames(call.excinfo.value, set())  # a fault is shown at the line that inserted it
        call.excinfo = pytest.ExceptionInfo.from_exception(call.excinfo.value)
    outcome = yield
    if call.when == "teardown" and _RUNNING in item.config.stash:
        session, log = item.config.stash[_RUNNING]
        del item.config.stash[_RUNNING]
        session.stop()
        seen = {
            "rows": [dataclasses.asdict(row) for row in log.close()],
            "missing": list(map(str, missing := session.missing())),
            "found": [str(named) for named in session.named if named not in missing],
        }
        setattr(outcome.get_result(), _ROWS, seen)


def pytest_unconfigure(config: pytest.Config) -> None:
    if _RUNNING in config.stash:  # a test was interrupted
        config.stash[_RUNNING][0].stop()


class _Summary:
    def __init__(self) -> None:
        self._tests: list[tuple[str, dict[str, Any]]] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, _ROWS):
            self._tests.append((report.nodeid, getattr(report, _ROWS)))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._tests:
            return
        from specguard.report.text import escape, plural
        from specguard.running import summary
        from specguard.running.log_file import Row, merged

        tests = [(test, merged([Row(**row) for row in seen["rows"]])) for test, seen in self._tests]
        # A suite builds its buffers on hundreds of lines, so they are listed by class.
        rows = merged([dataclasses.replace(row, place="") for _, own in tests for row in own])
        missed, rows = list(summary.near_misses(rows)), summary.buffers(rows)
        found = {name for _, seen in self._tests for name in seen["found"]}
        missing = {name for _, seen in self._tests for name in seen["missing"]} - found
        rows += [Row(escape(name), refusal="no test imported such a class") for name in missing]
        rows.sort(key=lambda row: row.name)
        faulty = sorted(test for test, own in tests if any(map(summary.has_faults, own)))
        terminalreporter.section("specguard")
        lines = [f"{summary.heading(rows)} in {plural(len(tests), 'test')}", *summary.table(rows), *missed]
        if faulty:
            lines += [
                f"faults in {plural(len(faulty), 'test')}",
                *(f"  {escape(t)}" for t in faulty[:_MOST_TESTS]),
            ]
            lines += [f"  ... and {len(faulty) - _MOST_TESTS:,} more"] * (len(faulty) > _MOST_TESTS)
        for line in lines:
            terminalreporter.line(line)
