"""The result of one step of an adaptation."""

from dataclasses import dataclass, field

from mammoseg.metrics.bootstrap import Estimate, Metrics

# The released values of the column `step` in adaptation.csv.
NETWORK_STEP, OPERATING_POINT_STEP, GRADE_THRESHOLDS_STEP = "network", "rule", "bands"
_STEP_TITLES = {
    NETWORK_STEP: "network weights",
    OPERATING_POINT_STEP: "operating point",
    GRADE_THRESHOLDS_STEP: "grade thresholds",
}


@dataclass(frozen=True)
class StepResult:
    """Whether a change was adopted, and its metrics on held-out patients.

    Attributes:
        name: The step.
        adopted: Whether the adapted model has the change.
        message: The change, or the reason for making none.
        patient_count: The number of held-out patients.
        before: The metrics without the change.
        after: The metrics with it.
        gain: The difference in the one metric that decides.
    """

    name: str
    adopted: bool
    message: str
    patient_count: int = 0
    before: Metrics = field(default_factory=dict)
    after: Metrics = field(default_factory=dict)
    gain: Metrics = field(default_factory=dict)

    @property
    def title(self) -> str:
        """What the step fits, in words."""
        return _STEP_TITLES[self.name]

    def format_summary(self) -> str:
        """Format the decision and the metrics for the terminal."""
        lines = [f"{self.title.capitalize()}: {'changed' if self.adopted else 'unchanged'}: {self.message}."]
        if self.before:
            heading = f"{self.patient_count} held-out patients"
            lines.append(f"  {heading:<26}{'before':<26}after")
            for name, estimate in self.before.items():
                lines.append(f"  {name:<26}{format(estimate, '.3f'):<26}{self.after[name]:.3f}")
            lines += [f"  gain in {name}: {estimate:+.3f}" for name, estimate in self.gain.items()]
        return "\n".join(lines)


def decide_adoption(gain: Estimate, change: str) -> tuple[bool, str]:
    """Adopt a change only if the whole interval of its gain is above zero.

    Args:
        gain: The gain on held-out patients.
        change: A description of the change, which is blank if the fit changed nothing.

    Returns:
        `StepResult.adopted` and `StepResult.message`.
    """
    if change and gain.low > 0:
        return True, change
    return False, "no change gives a significant gain"
