"""Every config key, with its type and its range. The defaults are the paper's, for RoboNet."""

import dataclasses
import re
from typing import Annotated, Literal, NamedTuple

from cpl_jax.errors import UserError


class Range(NamedTuple):
    """The values that a number may take, both ends included."""

    low: float
    high: float


Count = Annotated[int, Range(1, 2**31 - 1)]
CountOrZero = Annotated[int, Range(0, 2**31 - 1)]
Side = Annotated[int, Range(8, 512)]
Weight = Annotated[float, Range(0, 1e30)]
Fraction = Annotated[float, Range(0, 1)]
ConvPath = Literal["auto", "tuned", "native"]
DType = Literal["auto", "float32", "bfloat16"]
Remat = Literal["none", "light", "full"]


class ConvMode(NamedTuple):
    """How convolutions are computed. It changes the speed and the rounding, and no parameter."""

    path: ConvPath = "auto"
    dtype: DType = "auto"


# These change where things are and what is shown. They change what is learned by rounding at most.
HARMLESS_KEYS = frozenset(
    {
        "data.path",
        "data.cache_dir",
        "model.conv",
        "model.dtype",
        "model.remat",
        "model.unroll",
        "clts.encoder",  # The state has the fingerprint of these two.
        "clts.vgg",
        "train.microbatch",
        "train.profile",
        "train.checkpoint_every",
        "train.log_every",
        "eval.batch_size",
        "eval.previews",
    }
)
# These may take new values for the tasks that are added to a finished run.
NEXT_TASK_KEYS = frozenset(
    {"train.steps_per_task", "train.batch_size", "data.skip_bad", "data.camera"}
    | {"data.max_episodes", "data.max_classes", "data.test_pattern", "data.test_fraction"}
)


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """Where the stream of tasks is, and how it becomes clips."""

    format: str = "videos"
    path: str = ""
    tasks: str = ""
    test_pattern: str = ""
    test_fraction: Fraction = 0.2
    max_episodes: CountOrZero = 0
    skip_bad: bool = False
    cache_dir: str = ""
    height: Side = 64
    width: Side = 64
    channels: Literal[1, 3] = 3
    resize: Literal["antialiased", "linear"] = "antialiased"
    reader_version: Annotated[int, Range(1, 2)] = 2
    context: Annotated[int, Range(2, 1000)] = 10
    horizon: Annotated[int, Range(1, 1000)] = 10
    frame_stride: Annotated[int, Range(1, 100)] = 1
    actions: bool = False
    camera: str = ""
    train_stride: CountOrZero = 0
    label: str = ""
    classes_per_task: Count = 2
    max_classes: CountOrZero = 0

    def __post_init__(self) -> None:
        try:
            re.compile(self.test_pattern)
        except re.error as error:
            raise UserError(
                f"data.test_pattern={self.test_pattern!r} is not a regular expression: {error}"
            ) from None

    @property
    def task_names(self) -> tuple[str, ...]:
        """The tasks that are asked for, in order; none means all that are found."""
        return tuple(name.strip() for name in self.tasks.split(",") if name.strip())

    @property
    def is_images(self) -> bool:
        """Whether the tasks are classes of images, and not videos."""
        return self.format == "images"

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The shape of an image or a frame."""
        return self.height, self.width, self.channels

    @property
    def length(self) -> int:
        """The frames in a clip."""
        return self.context + self.horizon

    @property
    def span(self) -> int:
        """The recorded frames from a clip's first to its last."""
        return (self.length - 1) * self.frame_stride + 1


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """The world model."""

    name: str = "cpl"
    conv: ConvPath = "auto"
    dtype: DType = "auto"
    remat: Remat = "light"
    unroll: Count = 1
    head: Literal["pixels", "change"] = "pixels"
    loss: Literal["squared", "log"] = "squared"
    patch: Count = 4
    layers: Count = 4
    hidden: Count = 64
    kernel: Literal[3, 5, 7] = 5
    latent: Count = 128
    latent_hidden: Count = 256
    action_features: Count = 32
    kl_weight: Weight = 1e-4
    encoder_hidden: Count = 64
    physics_kernel: Literal[3, 5, 7] = 7
    moment_weight: Weight = 1.0

    @property
    def code(self) -> int:
        """The features that the encoder of `svg` or `phydnet` ends in."""
        return 2 * self.encoder_hidden

    @property
    def mode(self) -> ConvMode:
        return ConvMode(self.conv, self.dtype)


@dataclasses.dataclass(frozen=True)
class GeneratorConfig:
    """The VAE that draws a replayed clip's first frames."""

    frames: CountOrZero = 1
    layers: Count = 5
    hidden: Count = 32
    latent: Count = 128
    kl_weight: Weight = 1e-4
    steps_factor: Count = 1


@dataclasses.dataclass(frozen=True)
class CPLConfig:
    """Predictive experience replay."""

    replay: bool = True
    replay_every: Count = 3
    action_fraction: Fraction = 0.07
    action_capacity: CountOrZero = 0


@dataclasses.dataclass(frozen=True)
class EWCConfig:
    """Elastic weight consolidation."""

    weight: Weight = 100.0
    clips: Count = 256


@dataclasses.dataclass(frozen=True)
class LwFConfig:
    """Learning without forgetting."""

    weight: Weight = 1.0


@dataclasses.dataclass(frozen=True)
class SpecialistsConfig:
    """Which specialists predict a clip."""

    shortlist: Count = 6
    blend: Count = 3
    symmetric: bool = False


@dataclasses.dataclass(frozen=True)
class CLTSConfig:
    """Task specialists for images, and what chooses among them."""

    variant: Literal["captions", "decoders", "features"] = "captions"
    labelled: Count = 64
    clusters: Annotated[int, Range(2, 20)] = 20
    vae_layers: Annotated[int, Range(1, 9)] = 3
    vae_hidden: Count = 32
    latent: Count = 32
    kl_weight: Weight = 0.1
    cluster_weight: Weight = 0.1
    replay_images: Count = 256
    predictor_hidden: Count = 256
    predictor_steps: Count = 1000
    captioner: str = "Salesforce/blip-image-captioning-base"
    painter: str = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    painter_steps: Count = 25
    vgg: str = "timm/vgg19.tv_in1k"
    encoder: str = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
    encoder_side: Annotated[int, Range(8, 518)] = 140


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The optimiser and the loop."""

    steps_per_task: Count = 30_000
    batch_size: CountOrZero = 16
    reference_batch: CountOrZero = 0
    microbatch: CountOrZero = 0
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: Weight = 1e-4
    schedule: Literal["constant", "linear"] = "constant"
    clip_norm: Weight = 0.0
    sampling_fraction: Fraction = 2 / 3
    augment: bool = False
    checkpoint_every: Count = 1000
    log_every: Count = 100
    profile: bool = False

    def __post_init__(self) -> None:
        if not self.batch_size and not self.reference_batch:
            raise UserError("train.batch_size=0 is out of range, without a train.reference_batch")

    @property
    def rate(self) -> float:
        """The learning rate for this batch, by the square-root rule for Adam."""
        ratio = self.batch_size / self.reference_batch if self.reference_batch else 1
        return self.learning_rate * ratio**0.5


@dataclasses.dataclass(frozen=True)
class EvalConfig:
    """Scoring, task inference and test-time adaptation."""

    split: Literal["test", "validation"] = "test"
    max_clips: CountOrZero = 0
    batch_size: Count = 8
    task: Literal["inferred", "given", "random"] = "inferred"
    adapt: bool = True
    adapt_steps: Count = 5
    adapt_rate: Weight = 1e-4
    previews: bool = True


@dataclasses.dataclass(frozen=True)
class Config:
    """All that decides a run, besides its data."""

    seed: CountOrZero = 0
    method: str = "cpl"
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    generator: GeneratorConfig = GeneratorConfig()
    cpl: CPLConfig = CPLConfig()
    ewc: EWCConfig = EWCConfig()
    lwf: LwFConfig = LwFConfig()
    specialists: SpecialistsConfig = SpecialistsConfig()
    clts: CLTSConfig = CLTSConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()

    def __post_init__(self) -> None:
        data, multiple = self.data, 2**self.clts.vae_layers
        has_vae = data.is_images and self.clts.variant != "features"
        if has_vae and (data.height % multiple or data.width % multiple):
            raise UserError(
                f"data.height={data.height} and data.width={data.width} must be multiples of "
                f"{multiple}, which is 2 to the power of clts.vae_layers"
            )

    @property
    def drawn_frames(self) -> int:
        """The frames of a replayed clip that the generator draws."""
        return min(self.generator.frames or self.data.context, self.data.context)
