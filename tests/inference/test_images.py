import csv
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import cpl_jax
import tiny_models
from cpl_jax import UserError, cli
from cpl_jax.inference.export import export
from cpl_jax.inference.rescoring import evaluate
from cpl_jax.training.launch import train
from image_support import config, pictures, write

pytestmark = pytest.mark.usefixtures("command_line")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """An export of a run whose encoder is gone, and one of whose classes looks like a formula."""
    root = tmp_path_factory.mktemp("colours")
    images = {(s, name.replace("blue", "=blue"), n): x for (s, name, n), x in pictures().items()}
    tiny_models.dinov2(root / "encoder")
    settings = config(write(root / "data", images), "fast", clts__encoder=root / "encoder")
    train(settings, root / "whole")
    shutil.rmtree(root / "encoder")
    export(root / "whole", root / "run")
    return root


def test_images_of_any_size_get_their_class_and_task(root):
    model, images = cpl_jax.load(root / "run"), pictures(train=0, test=10, side=23)
    out = model.predict(np.stack(list(images.values())))
    assert [label.lstrip("=") for label in out.labels] == [name for _, name, _ in images]
    assert out.task == ["=blue+green"] * 20 + ["red+yellow"] * 20
    assert [min(errors, key=errors.get) for errors in out.errors] == out.task
    with jax.no_tracing():
        forced = model.predict(images["test", "red", 0][None], task="=blue+green")
    assert forced.labels[0] in ("=blue", "green")
    assert forced.errors[0] == pytest.approx(out.errors[20], rel=1e-3)
    with pytest.raises(UserError, match="the shape is"):
        model.predict(images["test", "red", 0])


def test_the_command_writes_a_row_of_text_for_each_image(root, tmp_path, capsys):
    folder = write(tmp_path / "new", pictures(train=0, test=1), "{1}, @home.PNG")
    Image.new("RGB", (40, 9), (215, 40, 40)).save(folder / "-1.jpg")
    command = ["predict", str(root / "run"), "new", "--output=labels.csv"]
    assert cli.main(command) == 0
    with open("labels.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["image", "label", "task", "error =blue+green", "error red+yellow"]
    assert [row[:2] for row in rows[:2]] == [["'-1.jpg", "red"], ["blue, @home.PNG", "'=blue"]]
    assert len(rows) == 5
    for name in ("a.png", "b.jpg"):
        (folder / name).write_text("<html>")
    assert cli.main(command) == 1
    assert capsys.readouterr().err.count("an HTML page") == 2


def test_evaluate_needs_only_the_test_images(root, tmp_path):
    shutil.copytree(root / "data/test", tmp_path / "data/test")
    expected = json.loads((root / "run/results.json").read_text())
    assert evaluate(root / "run", {"data.path": tmp_path / "data"}) == expected


def test_inspect_counts_the_images(root, tmp_path, capsys):
    assert cli.main(["inspect", "--config=images", f"--config.data.path={root / 'data'}"]) == 0
    assert capsys.readouterr().out.splitlines()[2].split() == ["red+yellow", "24", "24", "8"]
    assert [path.name for path in tmp_path.iterdir()] == ["contact_sheet.png"]
