import threading

import pytest

from ranpilot.core.parallel import listening, run_all, using_jobs


@pytest.mark.parametrize("jobs", [1, 2, 5])
def test_nested_work_comes_back_in_order(jobs):
    with using_jobs(jobs):
        table = run_all(lambda row: run_all(lambda column: row * column, range(7)), range(9))
    assert table == [[row * column for column in range(7)] for row in range(9)]


def test_two_jobs_run_two_pieces_at_once():
    barrier = threading.Barrier(2, timeout=30)
    with using_jobs(2):
        assert sorted(run_all(lambda _: barrier.wait(), range(2))) == [0, 1]


def test_one_job_stays_on_the_calling_thread():
    with using_jobs(1):
        assert set(run_all(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}


def test_an_error_in_any_piece_reaches_the_caller():
    with using_jobs(2), pytest.raises(ZeroDivisionError):
        run_all(lambda value: 1 / value, [3, 2, 1, 0, 5])


def test_a_listener_hears_labelled_work_only():
    heard = []
    with listening(lambda *progress: heard.append(progress)):
        run_all(str, range(2), label="Counting")
        run_all(str, range(2))
    assert heard == [("Counting", done, 2) for done in range(3)]
