"""The benchmark harness: choosing rows, checking agreement, surviving failures and reporting. No time is judged."""

import json
import os
import time
from contextlib import closing

import numpy as np
import pytest

from bench import catalog, harness, libraries, plot, report, worker
from bench.__main__ import main, parse
from bench.footprint import Footprint
from bench.process import Process, WorkerError
from bench.results import SAMPLE, Result, digests, disagreement
from bench.row import Row, Timed

HOST = {"cpu": "a CPU", "cores": 2, "versions": {"numpy": "2.0"}, "absent": ["jax"]}
ONES = np.ones(3, np.float32)


def names(rows):
    return [row.name for row in rows]


def test_row_names_are_unique():
    assert len(catalog.ROWS) == sum(map(len, catalog.SUITES.values()))


def test_every_bar_has_a_subject_and_a_rival():
    for row in catalog.ROWS.values():
        if isinstance(row, Row) and row.bar:
            assert row.cases[row.subject].library == "eagercy", row.name
            assert set(row.rivals) & set(row.cases), row.name


def test_rows_are_chosen_by_suite_and_pattern():
    assert parse([]).rows == catalog.SUITES["main"]
    assert names(parse(["all"]).rows) == list(catalog.ROWS)
    assert names(parse(["--rows", "kalman,add"]).rows) == ["add", "kalman"]
    assert names(parse(["programs", "--rows", "gru*"]).rows) == ["gru", "gru_module"]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--rows", "add,nope"], "no row matches 'nope'"),
        (["sweep", "--rows", "add"], "no row matches 'add'"),
        (["nope"], "no suite is called 'nope'"),
        (["--libraries", "nope"], "'nope' is not among the installed"),
        (["--rounds", "0"], "must be positive"),
        (["--json", "no/such/folder/out.json"], "cannot write"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(argv, message, capsys):
    with pytest.raises(SystemExit):
        parse(argv)
    assert message in capsys.readouterr().err


def test_results_agree_within_rounding_however_they_nest():
    assert disagreement(digests((ONES, [ONES + 1e-6])), digests([ONES, ONES]), 1e-4) is None


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (ONES * 1.01, "off by"),
        (-ONES, "off by"),
        (ONES.astype(np.float64), "float64[3], not float32[3]"),
        (ONES[None], "float32[1, 3]"),
        (ONES * np.nan, "not finite"),
        ([ONES, ONES], "2 results, not 1"),
    ],
)
def test_a_wrong_result_is_described(found, message):
    assert message in disagreement(digests(found), digests(ONES), 1e-4)


def test_an_error_between_the_sampled_elements_is_found():
    right = np.ones(4 * SAMPLE, np.float32)
    wrong = right.copy()
    wrong[1::5] = 0
    assert "add up to" in disagreement(digests(wrong), digests(right), 1e-4)


@pytest.mark.parametrize(
    ("fields", "ratio", "verdict"),
    [
        ({"values": {"eagercy": 2, "a": 30, "b": 10, "numpy": 1}, "bar": 5}, 5, "met"),
        ({"values": {"eagercy": 2, "a": 30, "b": 9}, "bar": 5}, 4.5, "missed"),
        ({"values": {"eagercy": 2, "numpy": 1}, "bar": 5}, None, None),
        ({"values": {"a": 1}, "errors": {"eagercy": "boom"}, "bar": 5}, None, "failed"),
        ({"values": {"eagercy": 200}, "limit": 200}, None, "met"),
        ({"values": {"eagercy": 201}, "limit": 200}, None, "missed"),
    ],
)
def test_the_verdict_is_against_the_fastest_rival_or_the_limit(fields, ratio, verdict):
    result = Result("row", "eager", rivals=("a", "b"), **fields)
    assert (result.ratio, result.verdict) == (ratio, verdict)


class Scripted:
    """Stands in for a worker process: gives a set result, then set turns."""

    def __init__(self, log, result, turns=()):
        self.log, self.result, self.turns = log, result, iter(turns)

    def call(self, function, *args):
        if function is worker.release:
            return None
        answer = self.result if function is worker.prepare else next(self.turns)
        if isinstance(answer, Exception):
            raise answer
        if function is worker.prepare:
            return digests(answer), 0.0
        self.log.append(args[0])
        return answer


def test_contenders_alternate_and_keep_their_best_turn():
    log = []
    processes = {
        "eagercy": Scripted(log, ONES, [(3, False), (2, True)]),
        "numpy": Scripted(log, ONES, [(8, False), (9, False)]),
    }
    result = harness.measure(catalog.ROWS["add"], processes, rounds=2, seconds=1)
    assert log == ["eagercy", "numpy", "numpy", "eagercy"]
    assert result.values == {"eagercy": 2e6, "numpy": 8e6}
    assert result.disturbed == ["numpy"]


def test_a_contender_that_fails_or_disagrees_gets_no_time_and_the_rest_go_on():
    processes = {
        "eagercy": Scripted([], 2 * ONES),
        "numpy": Scripted([], WorkerError("at set-up")),
        "torch": Scripted([], ONES, [(1, True), WorkerError("later")]),
        "jax": Scripted([], ONES, [(1, True), (1, True)]),
    }
    result = harness.measure(catalog.ROWS["add"], processes, rounds=2, seconds=1)
    assert list(result.values) == ["jax"]
    assert result.errors.pop("eagercy").startswith("disagrees with torch")
    assert result.errors == {"numpy": "at set-up", "torch": "later"}


def test_a_process_reports_an_exception_a_crash_and_a_hang_and_serves_again():
    with closing(Process()) as process:
        first = process.call(os.getpid)
        with pytest.raises(WorkerError, match="ValueError: invalid literal"):
            process.call(int, "x")
        assert process.call(os.getpid) == first != os.getpid()
        with pytest.raises(WorkerError, match="status 7"):
            process.call(os._exit, 7)
        assert process.call(abs, -1) == 1
        process.timeout = 0.05
        with pytest.raises(WorkerError, match="no answer"):
            process.call(time.sleep, 60)


@pytest.mark.parametrize("cost", [2.0**-24, 2.0**-12, 0.25])
def test_the_stopwatch_counts_every_evaluation(cost, monkeypatch):
    now = 0.0

    def tick():
        nonlocal now
        now += cost

    real_timer = worker.timeit.Timer
    monkeypatch.setattr(worker.timeit, "Timer", lambda *args, **kwargs: real_timer(*args, lambda: now, **kwargs))
    assert worker.Stopwatch(Timed("tick()", {"tick": tick})).best(0) == pytest.approx(cost)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_a_turn_that_is_short_of_cores_is_taken_again_and_leaves_the_affinity_as_it_was(monkeypatch):
    cores, seen, turns = os.sched_getaffinity(0), [], iter([(9, False), (2, True)])
    stopwatch = worker.Stopwatch(Timed("seen.append(os.sched_getaffinity(0))", {"seen": seen, "os": os}))
    monkeypatch.setitem(worker._stopwatches, "numpy", stopwatch)
    monkeypatch.setattr(worker, "watched_best", lambda *args: next(turns))
    assert worker.take_turn("numpy", 0) == (2, True)
    assert seen[0] == {min(cores)}
    assert os.sched_getaffinity(0) == cores


def test_a_failed_footprint_is_reported():
    def read(library):
        if library == "torch":
            raise WorkerError("boom")
        return 7

    result = Footprint("size", "MB", 5, ("eagercy", "torch", "jax"), read).measure(["eagercy", "torch"])
    assert (result.values, result.errors, result.verdict) == ({"eagercy": 7}, {"torch": "boom"}, "missed")


def test_the_report_shows_misses_failures_and_disturbed_times():
    result = Result("add", "eager", rivals=("numpy",), bar=3, contenders=("eagercy", "numpy", "torch"))
    result.values, result.errors, result.disturbed = {"eagercy": 0.5, "numpy": 1.0}, {"torch": "boom"}, ["numpy"]
    lines = report.render([result], HOST, markdown=True).splitlines()
    assert "| row | eagercy | numpy | torch | rival | ratio | bar | verdict |" in lines
    assert "| add | 0.500 | 1.00? | failed | numpy | 2.00 | 3 | missed |" in lines
    assert {"Not run: jax.", "- add failed in torch: boom", "- 0 of 1 bars met.", "- Not met: add."} <= set(lines)


def test_the_sweep_is_plotted_as_throughput(tmp_path):
    results = [Result(f"sweep_{op}_1024", "sweep", values={"numpy": 1.024}) for op in ("add", "copy")]
    assert plot.rates(results, "add", "numpy") == {1024: pytest.approx(12)}
    plot.draw(results, HOST, tmp_path / "new" / "sweep.png")
    assert (tmp_path / "new" / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_a_whole_run_writes_json(capsys, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    assert main(["-r", "add,sum", "-l", "eagercy,numpy", "--rounds", "1", "--seconds", "0.001", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["name"] for row in rows] == ["add", "sum"]
    assert all(row["ratio"] == row["values"]["numpy"] / row["values"]["eagercy"] for row in rows)


@pytest.mark.parametrize(
    "row",
    [r for suite in ("main", "programs", "unchanged") for r in catalog.SUITES[suite] if isinstance(r, Row)],
    ids=lambda row: row.name,
)
def test_eagercy_runs_each_row_and_agrees_with_numpy_and_itself(row):
    outputs = []
    for contender, case in row.cases.items():
        if case.library in ("eagercy", "numpy"):
            timed = row.prepare(contender, libraries.load(case.library))
            outputs.append(digests(timed.view(eval(timed.expression, dict(timed.names)))))
    # The last is compared with itself too, which fails for a result that is not finite.
    assert [disagreement(output, outputs[-1], row.tolerance) for output in outputs] == [None] * len(outputs)
