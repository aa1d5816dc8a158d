import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import ranpilot
from ranpilot.bundle.folder import save_model
from ranpilot.core.study import Replay


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    result = ranpilot.compare("service", rows=90, effort="quick", policies=["learned"], keep="learned")
    folder = tmp_path_factory.mktemp("saved") / "model"
    result.files["model"](folder)
    return folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def test_the_manifest_describes_the_model(saved):
    manifest = json.loads((saved / "manifest.json").read_text())
    assert (manifest["format"], manifest["task"], manifest["policy"]) == (1, "service", "learned")
    assert manifest["simulated"] and manifest["onnx_runs_alone"]
    latency = manifest["inputs"][0]
    assert (latency["name"], latency["unit"]) == ("latency_ms", "ms") and 1 <= latency["low"] < latency[
        "high"
    ] <= 151
    assert set(manifest["checksums"]) == {path.name for path in saved.iterdir()}


@pytest.mark.parametrize("name", ["manifest.json", "params.npz", "model.onnx"])
@pytest.mark.parametrize("damage", ["cut", "flip", "remove"])
def test_a_damaged_file_is_refused(copy, name, damage):
    content = bytearray((copy / name).read_bytes())
    (copy / name).unlink()
    if damage != "remove":
        content[content.index(b"1", len(content) // 2)] ^= 3
        (copy / name).write_bytes(content[: len(content) // 2] if damage == "cut" else content)
    with pytest.raises(ranpilot.ModelError, match="compare"):
        ranpilot.load(copy)


def test_a_later_format_asks_for_an_upgrade(copy):
    (copy / "manifest.json").write_text('{"format": 2}')
    with pytest.raises(ranpilot.ModelError, match="Upgrade"):
        ranpilot.load(copy)


def test_a_link_out_of_the_folder_is_not_followed(copy, saved):
    (copy / "params.npz").unlink()
    (copy / "params.npz").symlink_to(saved / "params.npz")
    with pytest.raises(ranpilot.ModelError, match="outside the model folder"):
        ranpilot.load(copy)


def test_saving_refuses_a_model_that_differs_from_what_was_scored(saved, tmp_path):
    model = ranpilot.load(saved)
    frame = ranpilot.simulate("service", rows=45)
    replay = Replay(
        rows={spec.name: frame[spec.name].to_numpy() for spec in model.inputs},
        link=np.zeros(45, dtype=int),
        decision=model.decide(frame)["decision"].to_numpy(),
    )
    save_model(model, replay, tmp_path / "same")
    with pytest.raises(ranpilot.ModelError, match="differs from the scored one"):
        save_model(model, replace(replay, decision=replay.decision[::-1]), tmp_path / "other")
