"""Turns settings classes into command options, and merges what was typed with a TOML file."""

from collections.abc import Callable, Sequence
from dataclasses import Field
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from ranpilot.core.errors import InputError
from ranpilot.core.settings import Settings, collection_of, flag, options_of

Values = dict[str, Any]


def parameter(name: str, annotation: Any, declared: Any) -> Parameter:
    """Return one argument or option of a command."""
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=declared)


def output(text: str, metavar: str) -> Parameter:
    """Return the option that names where results go."""
    return parameter("output", str | None, typer.Option(None, "--output", "-o", help=text, metavar=metavar))


FORCE = parameter("force", bool, typer.Option(False, "--force", help="Replace earlier results there."))
JSON = parameter("json", bool, typer.Option(False, "--json", help="Print results.json and nothing else."))
_CONFIG = parameter(
    "config", str | None, typer.Option(None, help="Read options from a file.", metavar="F.toml")
)


def command(kind: type[Settings], leading: Sequence[Parameter], action: Callable[[Values], None]) -> Any:
    """Return a function for Typer that calls `action` with whatever was typed or stands in `--config`.

    Settings stay text here: `build_settings` checks them in the same way for every interface.
    """

    def run(**typed: Any) -> None:
        config = typed.pop("config")
        switches = {part.name for part in leading if part.annotation is bool}
        given = {name: value for name, value in typed.items() if value not in (None, [], ())}
        given = {name: value for name, value in given.items() if value or name not in switches}
        action((read_toml(config) if config else {}) | given)

    parameters = [*leading, *map(_option, _common_last(kind)), _CONFIG]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in parameters}
    return run


def _common_last(kind: type[Settings]) -> list[Field[Any]]:
    """Return the options with those that every command has last."""
    common = {setting.name for setting in options_of(Settings)}
    return sorted(options_of(kind), key=lambda setting: setting.name in common)


def read_toml(path: str) -> Values:
    """Return the keys of a TOML file, spelled with underscores."""
    import tomllib

    try:
        content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    return {key.replace("-", "_"): value for key, value in content.items()}


def _option(setting: Field[Any]) -> Parameter:
    name, text = flag(setting.name), setting.metadata["help"]
    if setting.type is bool:
        declared = typer.Option(None, f"{name}/{flag('no_' + setting.name)}", help=text)
        return parameter(setting.name, bool | None, declared)
    kinds = (setting.type, *get_args(setting.type))
    words = [str(word) for kind in kinds if get_origin(kind) is Literal for word in get_args(kind)]
    metavar = setting.metadata["metavar"] or "|".join(words) or "N"
    default = setting.default
    if isinstance(default, int | float | str) or (isinstance(default, tuple) and default):
        text += f"  [default: {','.join(map(_shown, default)) if isinstance(default, tuple) else _shown(default)}]"
    annotation = list[str] | None if collection_of(setting) else str | None
    return parameter(setting.name, annotation, typer.Option(None, name, help=text, metavar=metavar))


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
