"""Training several models in turn, each as a run of its own, so that a job resumes in any."""

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path

from hpcstruct.core.errors import InputError
from hpcstruct.core.notes import withheld
from hpcstruct.core.types import Tree
from hpcstruct.models.blocks import BlockModel
from hpcstruct.models.lessons import Lesson
from hpcstruct.runs.progress import Progress
from hpcstruct.training.caller import IN_MEMORY, Caller
from hpcstruct.training.job.job import Job, resolve_job


class Stages:
    """Rank 0's side. `saved` has `done`, the number of finished lessons, and what they left.

    The lesson under way has its checkpoints in a folder within `work`, which is named after
    `saved["digest"]`, so that another job's are not used. `save` stores `saved`.
    """

    def __init__(
        self,
        lessons: list[Lesson],
        saved: Tree,
        work: Path | None,
        save: Callable[[], None],
        progress: Progress,
        heading: str,
    ) -> None:
        self._lessons, self._saved, self._work, self._save = lessons, saved, work, save
        self._progress, self._heading = progress, heading
        self._jobs = list(map(_job_of, lessons))  # A mistyped key is refused before any training.

    def check_files(self) -> None:
        """Read the files that the lessons name, so that a bad one is refused before training."""
        for lesson, job in zip(self._lessons, self._jobs, strict=True):
            has_file = any(job.options[key].kind is Path for key in job.given - {"train"})
            if has_file and not lesson.is_quiet and issubclass(job.model_class, BlockModel):
                with withheld():
                    job.model_class.choose_reading(lesson.data()[0], job.settings, None)

    def next_job(self, caller: Caller) -> Job | None:
        """`caller` holds the model just trained, if any, and receives the next lesson's data."""
        saved = self._saved
        if caller.model is not None:
            lesson = self._lessons[saved["done"]]
            lesson.learn(caller.model)
            if not lesson.is_quiet:
                saved["metrics"] += [{"stage": lesson.stage, **line} for line in caller.metrics]
            saved["done"], caller.model = saved["done"] + 1, None
            self._save()
            if self._work is not None:
                shutil.rmtree(self._work, ignore_errors=True)
        if saved["done"] == len(self._lessons):
            return None
        lesson, job = self._lessons[saved["done"]], self._jobs[saved["done"]]
        place = f"{saved['done'] + 1}/{len(self._lessons)}"
        self._progress.say(f"{self._heading}: training {lesson.title} (stage {place})")
        train, dev = lesson.data()
        caller.data = {"train": train} | ({} if dev is None else {"dev": dev})
        out = self._work and str(self._work / f"{saved['digest']}-{saved['done']}")
        own = {"out": out, "dev": None if dev is None else IN_MEMORY}
        if dev is None:
            own["patience"] = 0  # type: ignore[assignment]
        if lesson.is_quiet:
            own["progress"] = "none"
        return dataclasses.replace(job, settings=job.settings | own)


def _job_of(lesson: Lesson) -> Job:
    try:
        return resolve_job(None, lesson.keys | {"train": IN_MEMORY})
    except InputError as error:
        raise InputError(f"In the stage {lesson.stage}: {error}") from None
