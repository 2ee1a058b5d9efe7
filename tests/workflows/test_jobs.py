"""The list of work, with tasks that wait for the test."""

from threading import Event, Thread

import pytest

from bentwood import BentwoodError
from bentwood.core.runs import paced
from bentwood.workflows.jobs import MODELS, MOST_PREVIEWS, Jobs, Order


@pytest.fixture
def jobs(tmp_path):
    jobs = Jobs(tmp_path / "work", tmp_path / "scratch")
    (worker := Thread(target=jobs.work, args=[MODELS])).start()
    yield jobs
    jobs.close()
    worker.join()


def order(title, task, **options):
    return Order("test", title, {"text": title}, {"title": title}, task, **options)


def reaches(jobs, job, state):
    for _ in range(300):
        version = jobs.version
        if job.state == state:
            return job
        jobs.wait(version, 0.2)
    raise AssertionError(job)


def endless(run):
    for _ in paced(iter(int, 1), 10, "Counting"):
        run.stop.wait(0.01)


def write(run):
    run.folder.mkdir(parents=True, exist_ok=True)
    with (run.folder / "runs.txt").open("a") as file:
        file.write("x")
    run.show(notes=["written"])


def test_a_job_runs_once_until_its_file_is_gone(jobs):
    job = reaches(jobs, jobs.submit(order("../a", write)), "done")
    assert jobs.submit(order("../a", write)).state == "done"
    file = jobs.folder_of(job) / "runs.txt"
    assert file.read_text() == "x"
    file.unlink()
    reaches(jobs, jobs.submit(order("../a", write)), "done")
    assert file.read_text() == "x"


def test_jobs_wait_in_turn_and_a_waiting_one_never_runs(jobs):
    first = reaches(jobs, jobs.submit(order("first", endless)), "running")
    second, third = (jobs.submit(order(title, write)) for title in ("second", "third"))
    assert jobs.listed() == [first, second, third]
    assert [jobs.ahead_of(job) for job in (first, third)] == [None, first]
    jobs.stop(second.id)
    jobs.stop(first.id)
    reaches(jobs, third, "done")
    assert (first.state, second.state, second.result) == ("stopped", "stopped", {})


def test_a_job_that_is_ordered_as_it_stops_runs_again(jobs):
    release = Event()

    def slow_to_stop(run):
        release.wait()
        run.advance(0, "")

    job = reaches(jobs, jobs.submit(order("a", slow_to_stop)), "running")
    jobs.stop(job.id)
    jobs.submit(order("a", write))
    release.set()
    assert reaches(jobs, job, "done").result == {"notes": ["written"]}


def test_a_replaced_job_leaves_no_trace_unless_it_has_run_long(jobs, tmp_path, monkeypatch):
    monkeypatch.setattr("bentwood.workflows.jobs.SECONDS_WORTH_KEEPING", 1000)
    first = reaches(jobs, jobs.submit(order("first", endless)), "running")
    second = reaches(jobs, jobs.submit(order("second", endless), first.id), "running")
    assert jobs.listed() == [second]
    assert [folder.name for folder in (tmp_path / "work").iterdir()] == [second.id]
    monkeypatch.setattr("bentwood.workflows.jobs.SECONDS_WORTH_KEEPING", 0)
    third = jobs.submit(order("third", write), second.id)
    assert (second.state, third.state) == ("running", "waiting")


@pytest.mark.parametrize(
    ("error", "words"), [(BentwoodError("Do so."), "Do so."), (KeyError(), "terminal")]
)
def test_a_failure_is_told_and_the_next_job_runs(jobs, error, words):
    def fail(_):
        raise error

    failed = jobs.submit(order("bad", fail))
    reaches(jobs, jobs.submit(order("good", write)), "done")
    assert failed.state == "failed"
    assert words in failed.status


def test_a_killed_studios_list_opens_and_damage_is_passed_over(jobs, tmp_path):
    reaches(jobs, jobs.submit(order("done", write)), "done")
    reaches(jobs, jobs.submit(order("preview", write, preview=True)), "done")
    reaches(jobs, jobs.submit(order("running", endless)), "running")
    for number, text in enumerate(["", "[]", '{"version": 2}', '{"version": 1, "id": "3"}']):
        (folder := tmp_path / "work" / str(number)).mkdir()
        (folder / "job.json").write_text(text)
    later = Jobs(tmp_path / "work", tmp_path / "other")
    assert [(job.form["text"], job.state, job.result) for job in later.listed()] == [
        ("running", "stopped", {}),
        ("done", "done", {"notes": ["written"]}),
    ]


def test_old_previews_are_forgotten(jobs, tmp_path):
    for number in range(MOST_PREVIEWS + 5):
        reaches(jobs, jobs.submit(order(str(number), write, preview=True)), "done")
    assert len([*(tmp_path / "scratch").iterdir()]) <= MOST_PREVIEWS + 1
    assert jobs.listed() == []
