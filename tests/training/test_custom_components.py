"""A user's own loss and network by import path, TensorBoard, and classification."""

import sys

import numpy as np
import pytest
import torch
from phantoms import make_breast_phantom, read_csv_rows, save_image
from small_runs import SMALL_SETTINGS, run_training

import mammoseg
from mammoseg import MammosegError

USER_MODULE = """
from torch import nn

class TinyNetwork(nn.Sequential):
    def __init__(self, channels):
        super().__init__(nn.Conv2d(1, channels, 3, padding=1), nn.ReLU(), nn.Conv2d(channels, 1, 1))

class ConstantOffsetLoss(nn.BCEWithLogitsLoss):
    def __init__(self, offset):
        super().__init__()
        self.offset = offset

    def forward(self, logits, target):
        return super().forward(logits, target) + self.offset
"""


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    (tmp_path / "user_methods.py").write_text(USER_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("user_methods", None)


@pytest.mark.slow
@pytest.mark.usefixtures("user_module")
def test_user_classes_train_and_a_card_alone_never_imports_them(manifest, tmp_path):
    settings = [*SMALL_SETTINGS, "training.epochs=1", "network=unset", "loss=unset"]
    settings += ["network={name='user_methods.TinyNetwork',channels=3}"]
    settings += ["loss={name='user_methods.ConstantOffsetLoss',offset=100}"]
    directory = mammoseg.train(manifest, recipe="mass", out=tmp_path / "model", settings=settings).directory
    assert 100 < float(read_csv_rows(directory / "history.csv")[0]["loss"]) < 102

    del sys.modules["user_methods"]
    assert mammoseg.predict(manifest.parent / "images/0.png", model=directory).mask.ndim == 2
    with pytest.raises(MammosegError, match="imported only if you name it"):
        mammoseg.load_network(directory)
    with pytest.raises(MammosegError, match="imported only if you name it"):
        mammoseg.train(manifest, recipe="mass", out=tmp_path / "tuned", start_from=directory)
    assert "user_methods" not in sys.modules
    network = mammoseg.load_network(directory, network_class="user_methods.TinyNetwork")
    assert network(torch.zeros(1, 1, 37, 21)).shape == (1, 1, 37, 21)


def test_missing_import_path_is_named(manifest, tmp_path):
    with pytest.raises(MammosegError, match=r"no_such_module\.Loss cannot be imported"):
        mammoseg.train(manifest, recipe="mass", out=tmp_path, settings=["loss.name=no_such_module.Loss"])


@pytest.mark.slow
def test_tensorboard_log_equals_the_history(manifest, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    state = run_training(manifest, tmp_path, [*SMALL_SETTINGS, "training.epochs=2", "training.tensorboard=true"]).state
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/loss")
    assert [event.value for event in events] == pytest.approx([row["loss"] for row in state.history])


@pytest.mark.slow
def test_density_recipe_learns_ordered_categories(tmp_path):
    rows = ["image,patient,density,split"]
    for index in range(24):
        class_index = index % 4
        pixels = make_breast_phantom(seed=index)
        save_image(tmp_path / f"{index}.png", (pixels * (0.4 + 0.2 * class_index)).astype(pixels.dtype))
        rows.append(f"{index}.png,p{index},{'ABCD'[class_index]},{'val' if index < 8 else 'train'}")
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("\n".join(rows))
    settings = [
        "network.classifier={encoder='test_resnet',pretrained=false,levels=3,drop_path=0,frozen=[]}",
        "augmentation=unset",
    ]
    settings += ["preparation={shape=[32,24],intensity='display'}", "grafts=unset", "export.int8=false"]
    settings += [
        "training={epochs=8,batch_size=16,learning_rate=0.02,warmup_steps=2,averaging=0}",
        "sampling.per_image=8",
    ]
    result = mammoseg.train(manifest, recipe="density", out=tmp_path / "model", settings=settings)

    assert float(read_csv_rows(result.directory / "history.csv")[-1]["kappa"]) > 0.8
    assert np.all(np.diff(result.card.bands) > 0)
    assert max(metric.value for metric in result.card.results if "kappa" in metric.metric) > 0.9
