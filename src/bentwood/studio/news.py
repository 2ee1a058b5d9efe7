"""What the page's scripts ask for again and again: the state of the work and of the shelf."""

from typing import Any

from bentwood.studio.studio import Studio
from bentwood.studio.wording import on_page
from bentwood.workflows.jobs import DONE, ENDED, Job

MOST_LISTED = 40  # of the finished jobs; a training is always listed
SECONDS_WHEN_BUSY, SECONDS_WHEN_IDLE = 0.5, 10


def _job(studio: Studio, job: Job) -> dict[str, Any]:
    ahead, notes = studio.jobs.ahead_of(job), list(map(on_page, job.result.get("notes", ())))
    return {
        **{name: getattr(job, name) for name in ("id", "kind", "title", "state", "preview")},
        "status": on_page(job.status) if job.state in ENDED else "",
        "result": job.result | {"notes": notes},
        "ahead": ahead and ahead.id,
    }


def _shelf(studio: Studio) -> list[dict[str, Any]]:
    return [
        {name: getattr(shelved, name) for name in ("file", "name", "detail", "subjects")}
        | {"thumbnail": file.exists() and studio.link(file)}
        for shelved in studio.shelf.bends.values()
        for file in [studio.shelf.thumbnail(shelved)]
    ]


def news(studio: Studio, seen: str | None, shown: list[str]) -> dict[str, Any]:
    """It waits a while for a version after `seen`, and without one tells only the progress."""
    jobs = studio.jobs
    is_busy = any(job.state not in ENDED for job in jobs.listed()[:1])
    jobs.wait(seen, SECONDS_WHEN_BUSY if is_busy else SECONDS_WHEN_IDLE)
    version, listed = jobs.version, jobs.listed()
    progress = {job.id: (job.share, job.status) for job in listed if job.state not in ENDED}
    if version == seen:
        return {"progress": progress}
    old = {
        job.id
        for job in [j for j in listed if j.state == DONE and j.kind != "training"][MOST_LISTED:]
    }
    listed = [job for job in listed if job.id not in old]
    wanted = [*listed, *filter(None, map(jobs.get, shown))]
    return {
        "version": version,
        "progress": progress,
        "jobs": {job.id: _job(studio, job) for job in wanted},
        "listed": [job.id for job in listed],
        "older": len(old),
        "folder": str(studio.folder),
        "bends": _shelf(studio),
        "loras": studio.loras,
    }
