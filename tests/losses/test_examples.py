"""The examples in examples/losses/. Those for MONAI and nnU-Net skip where the library is not installed."""

import json
import math
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from mammoseg.losses import build_loss

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "losses"
IGNORE_LABEL = 3


@pytest.fixture(autouse=True)
def importable_examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE_DIRECTORY)


@pytest.mark.parametrize("loss_name", ["cr-asp", "lr-asp", "d-asp"])
def test_plain_loop_learns_to_segment_discs(loss_name):
    assert import_module("plain_loop").train_network(build_loss(loss_name)) > 0.85


@pytest.mark.slow
def test_monai_loop_lowers_the_loss(monkeypatch):
    if not hasattr(torch.jit, "interface"):  # the workaround in docs/losses.md
        monkeypatch.setattr(torch.jit, "interface", lambda decorated: decorated, raising=False)
    monai = pytest.importorskip("monai")
    try:
        mean_losses = import_module("monai_loop").train_network()
    finally:
        monai.utils.set_determinism(seed=None)
    assert mean_losses[-1] < 0.8 * mean_losses[0]


def write_nnunet_dataset(directory):
    """Write six synthetic volumes whose first slice is ignored, and return each case's label map."""
    import nibabel

    make_case = import_module("synthetic_data").make_case
    torch.manual_seed(0)
    labels_by_case = {}
    for name in ("imagesTr", "labelsTr"):
        (directory / name).mkdir(parents=True)
    for index in range(6):
        image, labels = make_case(side=16, spatial_dims=3)
        labels[:, 0] = IGNORE_LABEL
        labels_by_case[f"case{index}"] = labels
        for path, volume in ((f"imagesTr/case{index}_0000", image), (f"labelsTr/case{index}", labels.byte())):
            nibabel.Nifti1Image(volume[0].numpy(), torch.eye(4).numpy()).to_filename(directory / f"{path}.nii.gz")
    description = {
        "channel_names": {"0": "synthetic"},
        "labels": {"background": 0, "rim": 1, "core": 2, "ignore": IGNORE_LABEL},
        "numTraining": len(labels_by_case),
        "file_ending": ".nii.gz",
    }
    (directory / "dataset.json").write_text(json.dumps(description))
    return labels_by_case


@pytest.mark.slow
def test_nnunet_trainer_fits_on_training_cases_and_trains(tmp_path, monkeypatch):
    pytest.importorskip("nnunetv2")
    for variable in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results", "nnUNet_extTrainer"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("nnUNet_n_proc_DA", "0")
    shutil.copy(EXAMPLE_DIRECTORY / "nnunet_trainer.py", tmp_path / "nnUNet_extTrainer")
    labels_by_case = write_nnunet_dataset(tmp_path / "nnUNet_raw/Dataset001_Balls")
    planning = import_module("nnunetv2.experiment_planning.plan_and_preprocess_api")
    planning.extract_fingerprints([1], num_processes=1)
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["3d_fullres"], num_processes=[1])

    get_trainer = import_module("nnunetv2.run.run_training").get_trainer_from_args
    trainer = get_trainer("1", "3d_fullres", 0, "nnUNetTrainerRatioASP", device=torch.device("cpu"))
    trainer.on_train_start()
    training_cases, _ = trainer.do_split()
    expected = build_loss("qr-asp", softmax=True, ignore_index=IGNORE_LABEL)
    expected.fit([labels_by_case[case] for case in training_cases], spatial_dims=3)
    assert_close(trainer.case_ratio_loss.loss.signal.cut, expected.signal.cut)

    batch = next(trainer.dataloader_train)
    losses = [float(trainer.train_step(batch)["loss"]) for _ in range(3)]
    assert losses[-1] < losses[0]
    assert math.isfinite(trainer.validation_step(next(trainer.dataloader_val))["loss"])
