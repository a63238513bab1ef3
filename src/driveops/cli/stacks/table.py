"""What each stack consists of."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Library:
    """One whose version decides whether driveops serves it.

    Attributes:
        served: the beginnings of the versions that work in this stack.
        release: what is installed if it is absent, without its dependencies, which pin old packages. A
            library without one is run from its checkout.
        is_source: the release has no wheel, and its setup would compile or fail.
    """

    module: str
    served: tuple[str, ...]
    release: str = ""
    is_source: bool = False


@dataclass(frozen=True)
class Stack:
    """Libraries in versions that work together.

    Attributes:
        libraries: the one that names the stack comes last.
        packages: what the libraries and the repositories import, between spaces.
        kits: the same, but to be installed without their dependencies.
    """

    summary: str
    libraries: Sequence[Library]
    packages: str
    kits: str = ""


_OPENCV, _OPEN3D = "opencv-python-headless", "open3d-cpu"
# Other distributions, such as opencv-python and open3d, write the same folder, and pip would overwrite it.
SHARED_FOLDERS = {_OPENCV: "cv2", _OPEN3D: "open3d"}
_OPENMMLAB = (
    f"addict cachetools descartes einops fire matplotlib numba {_OPENCV} packaging pandas plyfile "
    "prettytable pycocotools pyquaternion pyyaml scikit-image scikit-learn scipy shapely six tensorboard "
    "terminaltables torchvision tqdm trimesh yapf"
)
_DATA_SET_KITS = "lyft-dataset-sdk nuscenes-devkit"  # which pin NumPy 1
_ON_MMCV_1 = f"{_OPENMMLAB} fvcore ipython motmetrics seaborn similaritymeasures"


_MMCV_1 = (
    Library("mmcv", ("1.7.",), "mmcv==1.7.2", is_source=True),
    Library("mmdet", ("2.28.",), "mmdet==2.28.2"),
    Library("mmseg", ("0.30.",), "mmsegmentation==0.30.0"),
)

STACKS = {
    "mmdet3d-1.0": Stack(
        "mmcv 1.7, for Sparse4D, SparseDrive, StreamPETR, SparseBEV, UniAD and FlashOCC",
        [*_MMCV_1, Library("mmdet3d", ("1.0.0rc",), "mmdet3d==1.0.0rc6", is_source=True)],
        f"{_ON_MMCV_1} casadi",
        f"{_DATA_SET_KITS} pytorch-lightning==1.2.5 torchmetrics==0.2.0",  # for UniAD's metrics
    ),
    "mmdet3d-0.17": Stack(
        "mmcv 1.7, for BEVFormer, MapTR, VAD, BEVDet and MIT's BEVFusion",
        [*_MMCV_1, Library("mmdet3d", ("0.17.",), "mmdet3d==0.17.1", is_source=True)],
        f"{_ON_MMCV_1} loguru mpi4py multimethod toml",
        f"{_DATA_SET_KITS} torchpack",  # BEVFusion's launcher
    ),
    "mmdet3d-1.4": Stack(
        "mmcv 2, for mmdetection3d 1.4 and GaussianFormer",
        [
            Library("mmcv", ("2.1.", "2.2."), "mmcv-lite==2.2.0"),
            Library("mmengine", ("0.10.",), "mmengine==0.10.7"),
            Library("mmdet", ("3.2.", "3.3."), "mmdet==3.3.0"),
            Library("mmseg", ("1.2.",), "mmsegmentation==1.2.2"),
            Library("mmdet3d", ("1.4.",), "mmdet3d==1.4.0"),
        ],
        f"{_OPENMMLAB} ftfy jaxtyping regex rich termcolor timm",
        _DATA_SET_KITS,
    ),
    "openpcdet": Stack(
        "what a checkout of OpenPCDet imports",
        [Library("pcdet", ("0.6.",))],
        f"easydict numba {_OPENCV} pyquaternion pyyaml scikit-image SharedArray tensorboardX "
        "torchvision tqdm",
    ),
    "pointcept": Stack(
        "what a checkout of Pointcept imports",
        [],
        # Any model imports all models, hooks and data sets. A later Open3D needs the system's libusb.
        f"addict einops h5py {_OPEN3D}==0.19.0 peft scipy tensorboardX termcolor timm torch_geometric "
        "torchvision transformers wandb yapf",
    ),
}
