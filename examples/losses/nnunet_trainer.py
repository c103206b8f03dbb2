"""An nnU-Net trainer with the ratio ASP loss in place of Dice + cross-entropy.

    nnUNet_extTrainer=DIRECTORY nnUNetv2_train DATASET 3d_fullres 0 -tr nnUNetTrainerRatioASP

Copy this file to a DIRECTORY of its own, since nnU-Net imports the files there until it finds the class.
docs/losses.md lists the versions of nnunetv2 and PyTorch that work together.
"""

import numpy as np
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import Tensor, nn

from mammoseg.losses import RatioASPLoss, SampleLoss


class CaseRatioLoss(nn.Module):
    """Passes each patch's whole-case class ratios to a loss, since nnU-Net calls it with logits and targets only.

    Args:
        loss: A fitted loss.
        ratios_by_case: For each case identifier, the fraction of the case that each foreground class covers.
    """

    def __init__(self, loss: SampleLoss, ratios_by_case: dict[str, Tensor]) -> None:
        super().__init__()
        self.loss = loss
        self.ratios_by_case = ratios_by_case
        self.batch_cases: list[str] = []

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        ratios = torch.stack([self.ratios_by_case[case] for case in self.batch_cases])
        return self.loss(logits, target, ratio=ratios)


class nnUNetTrainerRatioASP(nnUNetTrainer):
    """Weights Dice and cross-entropy for each patch and class, by the size of that class in the whole case."""

    def _build_loss(self) -> nn.Module:
        if self.label_manager.has_regions:
            raise ValueError("nnUNetTrainerRatioASP needs exclusive labels, but dataset.json defines regions")
        training_cases, validation_cases = self.do_split()
        dataset = self.dataset_class(self.preprocessed_dataset_folder)
        ratios_by_case = {
            case: self._compute_class_ratios(dataset.load_case(case)[1][:])
            for case in {*training_cases, *validation_cases}
        }
        # Initial weights of 1 keep the scale of nnU-Net's own loss, for which its learning rate was chosen.
        loss = RatioASPLoss(
            "median", dice_weight=1.0, bce_weight=1.0, softmax=True, ignore_index=self.label_manager.ignore_label
        )
        loss.fit_ratios(torch.stack([ratios_by_case[case] for case in training_cases]))
        self.case_ratio_loss = CaseRatioLoss(loss, ratios_by_case).to(self.device)
        if not self.enable_deep_supervision:
            return self.case_ratio_loss
        deep_supervision_wrapper = super()._build_loss()  # it has nnU-Net's weight for each resolution
        deep_supervision_wrapper.loss = self.case_ratio_loss
        return deep_supervision_wrapper

    def _compute_class_ratios(self, segmentation: np.ndarray) -> Tensor:
        labels = torch.tensor(segmentation).flatten().clamp(min=0)  # -1 is background outside the image's content
        class_count = self.label_manager.num_segmentation_heads
        counts = torch.bincount(labels, minlength=class_count)[:class_count]  # the ignore label is the highest
        return counts[1:] / counts.sum().clamp(min=1)

    def train_step(self, batch: dict) -> dict:
        self.case_ratio_loss.batch_cases = batch["keys"]
        return super().train_step(batch)

    def validation_step(self, batch: dict) -> dict:
        self.case_ratio_loss.batch_cases = batch["keys"]
        return super().validation_step(batch)
