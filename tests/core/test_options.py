import math

import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import Option
from hpcstruct.training.job import catalogue

PARTS = [option for each in catalogue.part_options().values() for _, option in each]
NUMBERS = [each for each in {*catalogue.JOB_OPTIONS, *PARTS} if each.kind in (int, float)]


def wanted(option, value):
    with pytest.raises(InputError) as caught:
        option.check(value, option.flag)
    return str(caught.value).partition(", but must be ")[2].removesuffix(".")


@pytest.mark.parametrize(
    ("bounds", "value", "words"),
    [
        ({"minimum": 0}, 1e30, "less than 2^63 (9.2e+18)"),
        ({"minimum": 0}, 10**400, "less than 2^63 (9.2e+18)"),
        ({}, -1e30, "more than -2^63 (-9.2e+18)"),
        ({"minimum": 1e-9}, 0, "at least 1e-09"),
        ({"maximum": 5}, 6, "at most 5"),
        ({"minimum": 0, "maximum": 1e6}, 1e30, "between 0 and 1,000,000"),
        ({"minimum": 0}, math.inf, "finite"),
        ({"minimum": 0, "maximum": 1}, math.nan, "finite"),
    ],
)
def test_the_message_names_the_broken_bound(bounds, value, words):
    assert wanted(Option("x", float, 0.0, "", **bounds), value) == words


def test_no_option_calls_a_huge_number_too_small():
    for option in (each for each in NUMBERS if not each.choices):
        assert wanted(option, option.kind(1e30)).startswith(("less than", "between", "at most"))
