import pytest

from leakbench.model.judgement import ProcessNames
from leakbench.model.series import Process, Series
from leakbench.text.processes import with_parents, with_scripts


def workers(*numbers, parent=None):
    return {f"worker {number}": parent for number in numbers}


@pytest.mark.parametrize(
    ("parents", "text"),
    [
        (workers(1, 2, 3), "worker 1, worker 2, worker 3"),
        ({"main": None} | workers(*range(1, 50)), "main, workers 1 to 49"),
        (workers(1, 2, 3, 4, 6, 8, 9, 10, 11), "workers 1 to 4, worker 6, workers 8 to 11"),
        (workers(1) | workers(2, 3, 4, 5, parent="worker 1"), "worker 1, workers 2 to 5 (child of worker 1)"),
    ],
)
def test_workers_in_a_row_are_given_as_a_range(parents, text):
    assert with_parents(ProcessNames(parents), roles={}) == text


def test_a_range_has_one_program():
    commands = {1: "python", 2: "python", 3: "python", 4: "python", 5: "ffmpeg"}
    series = Series(processes=[Process(f"worker {number}", "main", commands[number]) for number in commands])

    text = with_scripts(ProcessNames(workers(*commands)), series)

    assert text == "workers 1 to 4 (python), worker 5 (ffmpeg)"


def test_processes_are_named_by_rank_or_role_and_in_that_order():
    roles = {f"worker {5 - rank}": f"rank {rank}" for rank in range(5)} | {"worker 9": "DataLoader worker 9"}
    names = ProcessNames(dict.fromkeys(roles) | {"worker 9": "worker 5"})
    assert with_parents(names, roles) == "DataLoader worker 9 (child of rank 0), ranks 0 to 4"
