"""The sections of a recipe. A field's alias, where it has one, is its key in TOML files and in `--set`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mammoseg.core.schema import Schema

Probability = Annotated[float, Field(ge=0, le=1)]
Range = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(lambda bounds: tuple(sorted(bounds)))]


class RecipeSection(Schema):
    """Base of the sections. Attribute docstrings become the descriptions in the generated reference."""

    model_config = ConfigDict(serialize_by_alias=True, use_attribute_docstrings=True)


class ComponentChoice(RecipeSection):
    """A network or a loss. Other keys are its options; a sub-table holds options that apply to that name only."""

    model_config = ConfigDict(extra="allow")

    name: str
    """A built-in name, or the import path of your own class, such as `my_package.losses.MyLoss`."""

    @property
    def options(self) -> dict[str, Any]:
        """The options for `name`. A top-level key overrides the same key in the sub-table."""
        extra = self.model_extra or {}
        top_level = {key: value for key, value in extra.items() if not isinstance(value, dict)}
        sub_table = extra.get(self.name)  # the network `pretrained` also has a boolean option of that name
        if isinstance(sub_table, dict):
            return sub_table | top_level
        return top_level

    def flatten(self) -> "ComponentChoice":
        """Return the same choice with its options at the top level, and without sub-tables."""
        return ComponentChoice(name=self.name, **self.options)


class DataConfig(RecipeSection):
    """Which rows of the manifest are used, and how they are split."""

    only: dict[str, str | int] = {}
    """Use only the rows with these column values, as in `data.only.site=A`."""
    ignore: dict[str, str | int] = {}
    """In rows with these column values, `mask` is treated as an `ignore_mask`."""
    skip_empty: bool = False
    """Exclude images whose mask is empty."""
    validation_fraction: float = Field(default=0.1, gt=0, lt=1, alias="validation_share")
    """Fraction of the training patients held out for validation, if the manifest has no `val` rows."""
    split_seed: NonNegativeInt = 0
    """Seed of that split."""
    split_by: Literal["patient", "image"] = "patient"
    """Unit of that split. `image` leaks patients between splits, and exists for comparison with the ASP paper."""
    density_source: Literal["label", "predicted", "score"] = "label"
    """Density passed to D-ASP and SD-ASP: the manifest's category (predicted where it is blank), the predicted
    category, or the predicted continuous score."""


class Oversampling(RecipeSection):
    """Rows that are sampled more often than others."""

    where: dict[str, str | int]
    """Column values that select the rows. The first matching entry applies."""
    times: PositiveInt
    """Sampling frequency relative to other rows."""


class SamplingConfig(RecipeSection):
    """How training samples are drawn from the images."""

    patch: int | None = Field(default=None, ge=32)
    """Side of a square patch in pixels. Unset trains on whole images."""
    per_image: PositiveInt = 1
    """Samples from each image in an epoch."""
    repeat: tuple[Oversampling, ...] = ()
    """Oversampling rules."""
    foreground_fraction: Probability = Field(default=0.5, alias="on_target")
    """Fraction of the patches that are positioned on a pixel of the mask."""
    hard_negative_fraction: Probability = Field(default=0.0, alias="on_false_mark")
    """Fraction of the patches that are positioned on a mined false positive."""
    mine_every: PositiveInt = 10
    """Epochs between rounds of hard-negative mining on the training images."""
    mine_above: float = Field(default=0.25, gt=0, lt=1)
    """Probability threshold for mined false positives."""
    mine_positive_images: bool = Field(default=True, alias="mine_outlined")
    """Also mine images that have a finding. Set it to false where masks may omit true findings."""


class AugmentationConfig(RecipeSection):
    """Random spatial and intensity transforms. The defaults change nothing."""

    flips: bool = False
    """Flip horizontally and vertically at random."""
    rotation: float = Field(default=0.0, ge=0, le=180)
    """Maximum rotation in degrees, in either direction."""
    scale: Range = (1.0, 1.0)
    """Range of the zoom factor."""
    gamma: Range = (1.0, 1.0)
    """Range of the gamma exponent."""
    gain: Range = (1.0, 1.0)
    """Range of the contrast gain."""
    equalize: Probability = 0.0
    """Probability of flattening large-scale brightness, as digital post-processing does."""
    enhance: Probability = 0.0
    """Probability of imitating the strongest vendor post-processing, instead of `equalize`."""
    sharpen: Probability = 0.0
    """Probability of unsharp masking."""
    blur: Probability = 0.0
    """Probability of a Gaussian blur."""
    noise: NonNegativeFloat = 0.0
    """Maximum standard deviation of added noise."""
    resample: Probability = 0.0
    """Probability of resampling through pixels up to 1.7 times as large."""
    jpeg: Probability = 0.0
    """Probability of JPEG compression."""


class CopyPasteConfig(RecipeSection):
    """Copy-paste augmentation."""

    erase_probability: Probability = Field(default=0.0, alias="erase")
    """Probability of covering a sample's masses with background tissue of the same breast."""
    paste_probability: Probability = Field(default=0.0, alias="add")
    """Probability of pasting a mass from any training image."""
    negative_paste_probability: Probability = Field(default=0.0, alias="decoy")
    """Probability of pasting background tissue, so that a seam is no evidence of a mass."""
    scale: Range = (1.0, 1.0)
    """Range of the zoom factor for tissue from another image."""


class SimulationConfig(RecipeSection):
    """Calcified arteries and their mimics, added to training patches. All zero trains on real masks only."""

    arteries: Probability = 0.0
    """Probability of adding a simulated calcified artery."""
    mimics: Probability = Field(default=0.0, alias="look_alikes")
    """Probability of adding simulated non-arterial structures."""
    pasted_mimics: Probability = 0.0
    """Probability of pasting real non-arterial calcium from an image with an empty mask."""
    moved_segments: Probability = Field(default=0.0, alias="stretches")
    """Probability of pasting a short segment of a real artery from another training image."""
    negative_segments: Probability = Field(default=0.0, alias="decoys")
    """Probability of pasting background tissue in the shape of such a segment."""
    validation_patches: NonNegativeInt = 200
    """Number of fixed patches simulated on the validation images."""

    @property
    def is_active(self) -> bool:
        """Whether any patch is changed."""
        return any((self.arteries, self.mimics, self.pasted_mimics, self.moved_segments, self.negative_segments))


class TrainingConfig(RecipeSection):
    """Optimisation, model selection and hardware."""

    epochs: PositiveInt = 50
    """Number of epochs. It may be raised when a run is resumed."""
    batch_size: PositiveInt = 8
    """Samples in a step, on each device."""
    learning_rate: PositiveFloat = 1e-4
    """Peak learning rate of AdamW."""
    betas: tuple[Probability, Probability] = (0.9, 0.999)
    """AdamW's decay rates."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay. With 0 the optimiser is Adam."""
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    """Learning-rate decay."""
    warmup_steps: NonNegativeInt = 0
    """Steps of linear warm-up."""
    warmup_fraction: Probability | None = Field(default=None, alias="warmup_share")
    """Upper limit of the warm-up, as a fraction of the run's steps."""
    decay_after: NonNegativeInt = 0
    """Epochs before the decay starts."""
    clip_gradient: PositiveFloat | None = None
    """Maximum gradient norm."""
    consistency: NonNegativeFloat = 0.0
    """Weight of the disagreement between two differently augmented copies of each sample."""
    peak_weight: NonNegativeFloat = 0.0
    """Weight of the cross-entropy on each sample's highest-scoring background and foreground pixels, which decide
    how detections rank."""
    teacher: str | None = None
    """A model directory to distil. Its preprocessing must be this recipe's."""
    teacher_weight: PositiveFloat = 1.0
    """Weight of the distillation loss."""
    averaging: float = Field(default=0.0, ge=0, lt=1)
    """Decay of an exponential moving average of the weights, which is then validated and exported."""
    selection_metric: Literal["dice_pooled", "dice_mean", "dice+jaccard", "kappa", "last"] = Field(
        default="dice_pooled", alias="keep"
    )
    """Validation metric that selects the exported epoch: a Dice for masks, `kappa` for categories, or `last`."""
    patience: PositiveInt | None = None
    """Early stopping: epochs without a better validation metric."""
    calibrate: bool = False
    """Fit the operating point, or a category's thresholds, on the validation images."""
    seed: NonNegativeInt = 0
    """Seed of the initial weights, the sampling and the augmentation."""
    start_from: str | None = None
    """A model directory, or a bundled model's name, to fine-tune."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """Arithmetic. `auto` takes bfloat16 where the hardware has it."""
    max_minutes: PositiveFloat | None = None
    """Time budget of this call. A model is still exported when it runs out."""
    accelerator: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Device type. `auto` takes CUDA if it is available, and otherwise the CPU."""
    devices: PositiveInt = 1
    """Number of devices of this machine."""
    workers: NonNegativeInt | None = None
    """Data-loader processes for each device. Unset takes none on a CPU, and the spare cores with a GPU."""
    tensorboard: bool = False
    """Log each epoch's metrics to `tensorboard/` in the output directory. Needs the package `tensorboard`."""


class OperatingPointSelection(RecipeSection):
    """Constraints on the operating point that `training.calibrate` selects by validation Dice."""

    calibrate_confidence: bool = Field(default=False, alias="chance")
    """Fit a logistic model, so that a detection's confidence is the probability that it is a true positive.
    It needs 10 true and 10 false positives on the validation images."""
    max_false_positives: NonNegativeFloat | None = Field(default=None, alias="marks_per_empty_image")
    """Maximum false positives per validation image without a finding."""


class ExportConfig(RecipeSection):
    """ONNX export."""

    int8: bool = False
    """Store large weights as int8, which halves the ONNX file. Linear layers, as in ConvNeXt-Tiny, also compute in
    int8, which is faster on a CPU. On a GPU, ONNX Runtime runs those layers on the CPU."""


class CardText(RecipeSection):
    """Text for the model card."""

    training_data: str = ""
    """Description of the training data. Empty takes the manifest's name and counts."""
    terms: str = "Those of the training data."
    """Terms of use of the weights."""
    caveat: str = "Checked only on validation images from its own training data."
    """One sentence that accompanies every result of the model."""
    limits: tuple[str, ...] = ()
    """Known limitations."""
