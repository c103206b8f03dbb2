import pytest
import torch


@pytest.fixture
def discs():
    """Logits and targets, in float64, of a small mass, a large mass and an empty mask on a 64×64 grid."""
    row, column = torch.meshgrid(*[torch.arange(64, dtype=torch.float64)] * 2, indexing="ij")
    ripple = 0.5 * torch.sin(0.7 * row) * torch.cos(0.4 * column)
    logits, targets = [], []
    for radius, row_offset, column_offset in [(4, 1, 2), (18, 3, -2), (-1, 0, 0)]:
        shifted = torch.hypot(row - 30 - row_offset, column - 34 - column_offset)
        logits.append((0.8 * (radius - shifted)).clamp(-6, 6) + ripple)
        targets.append(torch.hypot(row - 30, column - 34) <= radius)
    return torch.stack(logits)[:, None], torch.stack(targets)[:, None].double()


@pytest.fixture
def reference():
    """Each term on ``discs``, from PyTorch, MONAI, scikit-image and the RMI authors' code."""
    table = {
        "bce": [0.02075986, 0.12859844, 0.00356472],
        "dice": [0.51310851, 0.15722592, 0.99999930],
        "focal 0.5": [0.01224227, 0.09736177, 0.00047412],
        "focal 0.25": [0.01522410, 0.11015785, 0.00115653],
        "ssim": [0.15901790, 0.46469347, 0.09520497],
        "rmi": [-1.146419, -0.045891, -3.800451],
    }
    return {name: torch.tensor(values, dtype=torch.float64) for name, values in table.items()}
