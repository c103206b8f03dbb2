"""On a machine with a GPU, run `pytest tests/training/test_devices.py`. Tests of missing devices are skipped."""

import math

import pytest
import torch
from small_runs import ONE_STEP, SMALL_SETTINGS, call_before_each_step, run_training

import mammoseg
from mammoseg import MammosegError
from mammoseg.losses import LOSS_NAMES, build_loss
from mammoseg.training.objectives.segmentation import SegmentationObjective

GPU_COUNT = torch.cuda.device_count()
needs_cuda = pytest.mark.skipif(GPU_COUNT < 1, reason="no CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no Apple GPU")
WHOLE_IMAGES = ["preparation.shape=[32,32]", "network.width=2", "network.levels=2", "training.epochs=1"]


@pytest.mark.slow
def test_fp32_checkpoint_resumes_in_fp16_and_back(manifest, tmp_path):
    settings = [*SMALL_SETTINGS, ONE_STEP]
    assert run_training(manifest, tmp_path, settings).state.state_dicts["scaler"] == {}
    assert (
        run_training(manifest, tmp_path, [*settings, "training.precision=fp16"]).state.state_dicts["scaler"]["scale"]
        > 1
    )
    assert run_training(manifest, tmp_path, settings).state.step == 3


@pytest.mark.parametrize(("recipe", "settings"), [("mass", SMALL_SETTINGS), ("asp-inbreast", WHOLE_IMAGES)])
@pytest.mark.slow
def test_batch_has_no_float64_which_mps_lacks(manifest, tmp_path, monkeypatch, recipe, settings):
    types = set()
    call_before_each_step(monkeypatch, lambda _, batch: types.update(field.dtype for field in batch))
    run_training(manifest, tmp_path, [*settings, ONE_STEP], recipe)
    assert types == {torch.float32, torch.int64, torch.bool}


@pytest.mark.slow
def test_mixed_precision_leaves_the_input_in_float32(manifest, tmp_path, monkeypatch):
    types, compute_loss = set(), SegmentationObjective.compute_loss

    def record_input_type(objective, network, batch):
        types.add(batch.pixels.dtype)
        return compute_loss(objective, network, batch)

    monkeypatch.setattr(SegmentationObjective, "compute_loss", record_input_type)
    run_training(manifest, tmp_path, [*SMALL_SETTINGS, ONE_STEP, "training.precision=bf16"])
    assert types == {torch.float32}


def test_missing_device_is_reported(manifest, tmp_path):
    settings = [*SMALL_SETTINGS, "training.accelerator=cuda", f"training.devices={GPU_COUNT + 1}"]
    with pytest.raises(MammosegError, match=f"finds {GPU_COUNT} cuda devices"):
        mammoseg.train(manifest, recipe="mass", out=tmp_path, settings=settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("accelerator", "precision"),
    [
        *(pytest.param("cuda", precision, marks=needs_cuda) for precision in ("fp16", "auto")),
        pytest.param("mps", "auto", marks=needs_mps),
    ],
)
def test_run_resumes_on_a_gpu_and_learns(manifest, tmp_path, capsys, accelerator, precision):
    mammoseg.train(manifest, recipe="mass", out=tmp_path, settings=[*SMALL_SETTINGS, ONE_STEP])
    settings = [*SMALL_SETTINGS, f"training.accelerator={accelerator}", f"training.precision={precision}"]
    card = mammoseg.train(manifest, recipe="mass", out=tmp_path, settings=settings).card
    assert {"cuda": "Training on cuda:0", "mps": "Training on Apple's GPU"}[accelerator] in capsys.readouterr().err
    assert card.results[0].value > 0.6


@pytest.mark.skipif(GPU_COUNT < 2, reason="fewer than two CUDA GPUs")
def test_two_gpus_train_under_one_slurm_task(manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    settings = [*SMALL_SETTINGS, "training.accelerator=cuda", "training.devices=2", "training.batch_size=2"]
    assert mammoseg.train(manifest, recipe="mass", out=tmp_path, settings=settings).card.results[0].value > 0.6


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)])
def test_every_loss_on_a_gpu_equals_its_cpu_value(device):
    logits = torch.randn(2, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    target, ratio = (logits.roll(1, 2) > 1).float(), torch.tensor([0.01, 0.2])
    for name in LOSS_NAMES:
        values = []
        for test_device in ("cpu", device):
            loss = build_loss(name).to(test_device).fit_ratios(ratio.to(test_device))
            device_logits = logits.to(test_device).detach().requires_grad_()
            value = loss(device_logits, target.to(test_device), density=[1, 4], ratio=ratio.to(test_device))
            value.backward()
            assert device_logits.grad.isfinite().all(), name
            values.append(value.item())
        assert math.isclose(*values, abs_tol=1e-3), name
