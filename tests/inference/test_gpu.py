"""The GPU code paths, with a fake CUDA provider that computes on the CPU."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from phantoms import make_breast_phantom, make_disc_mask, save_image

from mammoseg import MammosegError
from mammoseg.inference import gpu
from mammoseg.inference.model import Model

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
PIXELS = np.full((8, 8), 0.72, np.float32)  # the phantom model's logit for these is 4


@pytest.fixture
def fake_gpu(monkeypatch, caplog):
    """The state of a fake GPU. Tests set its first three attributes, and read the others."""
    state = SimpleNamespace(
        provider=CUDA, starts=True, first_failing_run=np.inf, sessions=[], run_count=0, overlap_count=0
    )
    run_lock = threading.Lock()

    class FakeSession(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers):
            super().__init__(path, options, providers=[CPU])
            self.requested_provider, provider_options = providers[0]
            if self.requested_provider != CPU:
                state.sessions.append((provider_options, options.enable_mem_pattern))

        def get_providers(self):
            return [self.requested_provider, CPU] if state.starts else [CPU]

        def run(self, *arguments):
            if self.requested_provider != CPU:
                state.overlap_count += run_lock.locked()
                with run_lock:
                    time.sleep(0.002)
                    state.run_count += 1
                if state.run_count >= state.first_failing_run:
                    raise RuntimeError("out of memory")
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", FakeSession)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [state.provider, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(gpu, "access", gpu.LocalGpu())
    monkeypatch.delenv(gpu.DEVICE_VARIABLE, raising=False)
    caplog.set_level(logging.INFO, "mammoseg.device")
    return state


@pytest.mark.slow
def test_workers_share_one_session_in_their_parent(fake_gpu, analyze, tmp_path, monkeypatch, caplog):
    # The workers must list CUDA as available too. They have no fake session, so they could not run on it themselves.
    site_script = f"import onnxruntime\nonnxruntime.get_available_providers = lambda: {[CUDA, CPU]}\n"
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(site_script)
    monkeypatch.syspath_prepend(tmp_path / "site")
    radii = range(10, 16)
    images = [save_image(tmp_path / f"{radius}.png", make_breast_phantom((100, 50, radius))) for radius in radii]

    results = analyze(images, task="mass", workers=2, report=False)

    expected_areas = [make_disc_mask(100, 50, radius).sum() for radius in radii]
    assert [record.masses[0].area_px for record in results] == expected_areas
    ((options, uses_memory_pattern),) = fake_gpu.sessions
    assert (options["cudnn_conv_algo_search"], options["use_tf32"], uses_memory_pattern) == ("HEURISTIC", "0", False)
    assert (fake_gpu.run_count, fake_gpu.overlap_count) == (7, 0)  # six images and the warm-up
    assert caplog.messages == ["ONNX Runtime runs the networks on the GPU, with CUDA."]


def test_threads_run_one_network_at_a_time(fake_gpu, models):
    served_models = [Model(directory) for directory in models.values()] * 12
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda model: model.session.run(PIXELS), served_models))
    np.testing.assert_allclose(outputs, 4, atol=1e-4)
    assert (len(fake_gpu.sessions), fake_gpu.run_count, fake_gpu.overlap_count) == (2, 26, 0)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"starts": False}, "CUDA did not start"),
        ({"first_failing_run": 1}, "out of memory"),
        ({"first_failing_run": 2}, "a network failed on it: out of memory"),
        ({"provider": CPU}, "onnxruntime has overwritten onnxruntime-gpu"),
    ],
)
def test_failure_falls_back_to_the_cpu_unless_the_gpu_is_required(fault, reason, fake_gpu, models, monkeypatch, caplog):
    vars(fake_gpu).update(fault)
    monkeypatch.setattr(gpu.metadata, "distributions", lambda name: [name] if name == "onnxruntime-gpu" else [])
    np.testing.assert_allclose(Model(models["mass_model"]).session.run(PIXELS), 4, atol=1e-4)
    assert f"the CPU takes over: {reason}" in caplog.text
    monkeypatch.setenv(gpu.DEVICE_VARIABLE, "gpu")
    with pytest.raises(MammosegError, match=f"is gpu, but the GPU cannot be used: {reason}"):
        Model(models["mass_model"]).session.run(PIXELS)


def test_providers_other_than_cuda_are_not_used(fake_gpu, models, caplog):
    fake_gpu.provider = "DmlExecutionProvider"
    Model(models["mass_model"]).session.run(PIXELS)
    assert (fake_gpu.sessions, caplog.messages) == ([], ["ONNX Runtime runs the networks on the CPU."])


def test_device_variable_selects_the_cpu(fake_gpu, models, monkeypatch, caplog):
    monkeypatch.setenv(gpu.DEVICE_VARIABLE, "CPU")
    Model(models["mass_model"]).session.run(PIXELS)
    assert (fake_gpu.sessions, caplog.messages) == ([], ["ONNX Runtime runs the networks on the CPU."])
    monkeypatch.setenv(gpu.DEVICE_VARIABLE, "tpu")
    with pytest.raises(MammosegError, match="must be auto, cpu or gpu"):
        Model(models["mass_model"]).session.run(PIXELS)
