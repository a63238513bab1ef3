"""`OpInfo`: the one description of an operator, for the test suite, `driveops check` and `driveops bench`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum, auto
from types import ModuleType
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

import driveops
from driveops.cli.frames import Camera
from driveops_testing.arguments import Arguments, as_tuple, cast, map_tensors
from driveops_testing.workloads.workload import Workload

Sizes = dict[str, int]

# Where `OpInfo.arguments` puts its tensors. The tests marked `on_device` change it.
DEVICE: torch.device | str = "cpu"
# The tests add the CPU where they hand its tensors to the CUDA kernels.
DEVICES_WITH_CUDA_KERNELS = {"cuda"}


@dataclass(frozen=True)
class Example:
    """A hand-worked case, which operator and reference must both give exactly."""

    name: str
    arguments: Arguments
    result: Tensor | tuple[Tensor, ...]
    # By argument: the gradient of the main result's sum.
    gradients: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class ErrorInput:
    """A call that must raise ValueError."""

    changes: Arguments  # to the sample inputs at the record's `sizes`
    error_regex: str  # what the message says after "<operator>: "


@dataclass(frozen=True)
class CheckCase:
    """One input of `driveops check`, as its differences from the sample inputs. It runs in every dtype."""

    sizes: Sizes = field(default_factory=dict)
    options: Arguments = field(default_factory=dict)
    _: KW_ONLY
    channels_last: bool = False  # the main input's layout
    like_main: tuple[
        str, ...
    ] = ()  # further tensors in the main input's dtype; the rest have 32 bits or more
    edit: Callable[[Arguments], Arguments] = dict  # any other change


@dataclass(frozen=True)
class Extremes:
    """Usual arguments and their extremes: one outlier, all items equal, options at their limits."""

    usual: Arguments  # as the public function takes them
    changes: Mapping[str, Arguments]  # by the extreme's name
    variables: tuple[str, ...] = ()  # the arguments whose gradients are computed


class CudaWork(NamedTuple):
    """What one pass asks of a GPU, as the emulator counts it."""

    launches: int = 1
    fills: int = 0  # memsets
    cub_calls: int = 0  # sorts and scans
    waits: int = 0  # synchronizations with the host
    scratch_bytes: int = 0


@dataclass(frozen=True)
class Copies:
    """The benchmark's workload grows by ten copies of some inputs, so its result predicts the large one."""

    axes: Mapping[int, int]  # from an input's position to the axis along which it is copied
    result: int | Literal["summed", "unchanged"]  # the axis along which the result repeats, or its fate


class Growth(Enum):
    """The other ways to grow tenfold. tests/suite/test_tenfold.py has a test for each."""

    FIRST_SIZE = auto()  # the sample inputs at `large_sizes`, with ten times the first size
    ONE_LARGE_CLOUD = auto()  # ten copies of a sweep, far apart
    MORE_CLOUDS = auto()  # ten times the batch
    MORE_SCENES = auto()  # ten copies of the boxes, far apart
    DENSER_SWEEP = auto()  # ten jittered copies of a sweep
    SPARSE_LAYERS = auto()  # ten times the batch, through a chain of all sparse operators


@dataclass(frozen=True)
class SampleBenchmark:
    """Times the sample inputs beside the reference. The variant "small" has the record's `sizes`."""

    sizes: Sizes = field(default_factory=dict)  # of the variant "model", in place of `large_sizes`
    variants = ("model", "small")


@dataclass(frozen=True)
class RigBenchmark:
    """A custom workload, which may place its data by the cameras of a vehicle."""

    variants: tuple[str, ...]  # from workloads/variants.py, with the model's own first
    build: Callable[[str, Sequence[Camera]], Workload]  # from a variant and the cameras


@dataclass(frozen=True)
class SweepBenchmark:
    """A custom workload on a LiDAR sweep. "small" is the first variant on a few of its points."""

    variants: tuple[str, ...]
    build: Callable[[str, Tensor], Workload]  # from a variant and [N, 3] points


@dataclass(frozen=True, eq=False)
class OpInfo:
    """An operator's inputs and properties. Only the first four fields are required."""

    # Of the function in `driveops` and in `driveops.reference`, and of the record's module.
    name: str
    # From sizes, given by keyword, to random keyword arguments. Tensors are float64 or int64, and the first
    # argument is the main input. It must take any size from 0 on, except as `nonzero_sizes` says.
    sample_inputs_func: Callable[..., Arguments]
    # Small, at least 2, and all different, so that swapped axes fail. A size named "channels" is also tried
    # around each vector width.
    sizes: Sizes
    # Those that change for an input that many threads share.
    large_sizes: Sizes
    _: KW_ONLY

    # --- Arguments ---

    # The tensors that have a gradient.
    variables: tuple[str, ...] = ()
    # Sets of keyword arguments. Between them, each scalar has a value that is not its default.
    options: tuple[Arguments, ...] = ({},)
    # Floating-point tensors that hold positions. NaN or huge values in them must leave the results finite.
    coordinates: tuple[str, ...] = ()
    # Sizes that cannot be 0.
    nonzero_sizes: tuple[str, ...] = ()
    # Tensors in which NaN or infinity is an error on the CPU.
    must_be_finite: tuple[str, ...] = ()
    # Tensors that may be None.
    optional: tuple[str, ...] = ()
    # Tensors that are also valid without their first axis.
    batch_is_optional: tuple[str, ...] = ()
    # Tensors that must have the main input's dtype.
    like_main: tuple[str, ...] = ()
    # The main input's axis of channels.
    channel_axis: int = 1
    # Whether "points" may be a batch of clouds, stacked clouds with their counts, or one cloud.
    takes_clouds: bool = False
    # From the sample inputs, by keyword, to the function's arguments, where that takes tensors in a list.
    adapt: Callable[..., Arguments] = dict

    # --- Results ---

    # Which of several results is differentiated and followed through compile, export and vmap.
    main_result: int = 0
    # That result's axes from outermost to innermost in memory, unless it is contiguous.
    result_order: tuple[int, ...] = ()
    # Whether the result has the widest dtype of the variables, and not the main input's.
    promotes: bool = False
    # Whether it equals the reference bit for bit, with both in the input's precision.
    exact: bool = False
    # Whether an infinite input may give only finite results, as in a clamp.
    saturates: bool = False
    # Whether a result's shape depends on the data. Then it waits for a GPU, and has no meta kernel or vmap.
    sized_by_data: bool = False
    # Whether the gradient is itself differentiable, as that of a linear operator is.
    supports_gradgrad: bool = False

    # --- CUDA kernels ---

    # Whether a pass adds with atomics, unless torch is in deterministic mode.
    atomics: bool = False
    # Whether the schemas of both passes take that mode's flag, and not just one.
    atomics_in_both_passes: bool = False
    # For a kernel that rounds to half before its last step. From the arguments and the upstream gradient to a
    # bound on the error that this adds to each element: of "output", or by argument of a gradient.
    inner_rounding_func: Callable[[Arguments, Tensor], dict[str, Tensor]] | None = None
    # By pass: "forward", "backward", "deterministic forward" and "deterministic backward". One that is left
    # out is a single launch, or in deterministic mode the same as without. tests/cuda/test_work.py prints it.
    cuda_work: Mapping[str, CudaWork] = field(default_factory=dict)

    # --- Further inputs ---

    # Hand-worked values.
    examples: Sequence[Example] = ()
    # One for each of the operator's own checks. The suite tries wrong ranks, dtypes and devices by itself.
    error_inputs: Sequence[ErrorInput] = ()
    # Small inputs that between them reach every kernel. By default: each of `options`, and wider channels.
    check_cases: Sequence[CheckCase] | None = None
    # From an even n of 6 or more to extremes of about n * n items. By default: equal rows, and one outlier.
    extremes_func: Callable[[int], Extremes] | None = None
    # How the test of memory makes its input ten times as large.
    tenfold: Copies | Growth = Growth.FIRST_SIZE
    # What `driveops bench` times.
    benchmark: SampleBenchmark | RigBenchmark | SweepBenchmark = field(default_factory=SampleBenchmark)
    # Set by `variant`.
    variant_test_name: str = ""

    def variant(self, variant_test_name: str, **changes: Any) -> "OpInfo":
        """A second record for a mode that takes other kernels or other shapes.

        It inherits no pinned work, example, error input or check case. Extremes, tenfold growth and the
        benchmark are read from the operator's first record alone.
        """
        own: dict[str, Any] = {"cuda_work": {}, "examples": (), "error_inputs": (), "check_cases": ()}
        return replace(self, variant_test_name=variant_test_name, **own | changes)

    @property
    def full_name(self) -> str:
        return f"{self.name}-{self.variant_test_name}" if self.variant_test_name else self.name

    def arguments(self, dtype: torch.dtype = torch.float32, /, **sizes: int) -> Arguments:
        """Draws sample inputs. Sizes that are not given are the record's."""
        drawn = cast(self.sample_inputs_func(**self.sizes | sizes), dtype)
        return map_tensors(drawn, lambda tensor: tensor.to(DEVICE))

    def with_main_in(self, dtype: torch.dtype, arguments: Arguments) -> Arguments:
        names = next(iter(arguments)), *self.like_main
        return arguments | cast({name: arguments[name] for name in names}, dtype)

    def __call__(self, **arguments: Any) -> Tensor:
        """The operator's main result."""
        return self.all_results(**arguments)[0]

    def reference(self, **arguments: Any) -> Tensor:
        """The reference's main result."""
        return self.all_results(driveops.reference, **arguments)[0]

    def all_results(self, module: ModuleType = driveops, /, **arguments: Any) -> tuple[Tensor, ...]:
        """Rotated so that the main result comes first."""
        results = as_tuple(getattr(module, self.name)(**self.adapt(**arguments)))
        return results[self.main_result :] + results[: self.main_result]

    def inner_rounding(
        self, arguments: Arguments, upstream: Tensor, device: torch.device
    ) -> dict[str, Tensor]:
        """The bounds of `inner_rounding_func` on a device that has them."""
        if self.inner_rounding_func is None or device.type not in DEVICES_WITH_CUDA_KERNELS:
            return {}
        return self.inner_rounding_func(arguments, upstream)
