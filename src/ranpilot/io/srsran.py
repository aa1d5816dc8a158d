"""srsRAN's JSON metrics, in the current shape and that of release 24.10, as a row for each UE and report."""

from collections.abc import Iterator
from typing import Any


def is_report(message: dict[str, Any]) -> bool:
    """Return whether a JSON object is a scheduler report."""
    return "timestamp" in message and any(isinstance(message.get(key), list) for key in ("cells", "ue_list"))


def ue_rows(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a flat row for each UE of a message; other kinds of message yield none."""
    if not is_report(message):
        return
    for cell in _objects(message.get("cells", [message])):
        for entry in _objects(cell.get("ue_list")):
            for ue in _objects([entry.get("ue_container", entry)]):
                fields = {"dl_ri" if key == "ri" else key: value for key, value in ue.items()}
                yield {"timestamp": message["timestamp"], **fields}


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
