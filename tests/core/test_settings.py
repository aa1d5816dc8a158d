from dataclasses import dataclass

import pytest

from ranpilot import InputError
from ranpilot.core.settings import CompareSettings, TableSettings, build_settings, option


@dataclass(frozen=True, kw_only=True)
class Example(TableSettings, CompareSettings):
    history: bool = option(True, "")
    speeds_kmh: tuple[float, ...] = option((3.0,), "", low=0)


def test_typed_text_and_python_values_give_the_same_settings():
    typed = {
        "seed": "7",
        "ignore": ["a, b", "c"],
        "where": ["mode=5G"],
        "no-history": True,
        "speeds_kmh": "3,30",
    }
    values = {
        "seed": 7,
        "ignore": ("a", "b", "c"),
        "where": {"mode": "5G"},
        "history": False,
        "speeds_kmh": [3, 30],
    }
    assert build_settings(Example, typed) == build_settings(Example, values)


def test_given_lists_only_what_differs_from_the_defaults():
    assert build_settings(Example, {"seed": 0, "effort": "quick"}).given() == {"effort": "quick"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"seed": -1}, "--seed is -1; give at least 0"),
        ({"seed": "x"}, "--seed is 'x'"),
        ({"speeds_kmh": "3,nan"}, "--speeds-kmh is nan"),
        ({"effort": "hard"}, "'quick', 'standard' or 'thorough'"),
        ({"where": "mode"}, "write it as C=VALUE"),
        ({"sed": 1}, "Did you mean 'seed'"),
        ({"remembered": 1}, "no setting 'remembered'"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(values, message):
    with pytest.raises(InputError, match=message):
        build_settings(Example, values)
