"""The flags that describe a job, which `train` and `plan` share."""

import dataclasses
from typing import Any

from hpcstruct.core import notes
from hpcstruct.core.options import flag_of
from hpcstruct.training.job import catalogue
from hpcstruct.training.job.job import Job, is_job_file, resolve_job


def add_job_arguments(parser: Any) -> None:
    parser.add_argument("job", nargs="?", metavar="JOB.toml", help="settings; flags override them")
    parser.add_options(catalogue.JOB_OPTIONS, "the job")
    add_part_arguments(parser)


def add_part_arguments(parser: Any) -> None:
    merged = []
    for declarations in catalogue.part_options().values():
        owners = ", ".join(name for name, _ in declarations)
        first = declarations[0][1]
        choices = dict.fromkeys(choice for _, option in declarations for choice in option.choices)
        text = f"{owners}: {first.help}"
        merged.append(dataclasses.replace(first, help=text, choices=tuple(choices)))
    parser.add_options(merged, "models, learners and strategies (the defaults are tuned per model)")


def job_of(flags: dict[str, Any]) -> Job:
    return resolve_job(*job_flags(flags))


def job_flags(flags: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The job file and the keys. In parsed arguments, a flag has a list for each of its uses."""
    flags = dict(flags)
    job_file = flags.pop("job")
    options = [*catalogue.JOB_OPTIONS, *(each[0][1] for each in catalogue.part_options().values())]
    for key in [each.name for each in options if each.takes_list and each.name in flags]:
        for names in flags[key]:
            if job_file is None and len(names) > 1 and is_job_file(names[-1]):
                job_file = names.pop()
        if len(flags[key]) > 1:
            flag = flag_of(key)
            notes.warn(f"only the last {flag} counts. List several files after one {flag}.")
        flags[key] = flags[key][-1]
    return job_file, flags
