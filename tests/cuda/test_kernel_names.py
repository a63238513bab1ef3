"""A CUDA kernel's name identifies it in a profile: `<operator>_<pass>[_<step>]_kernel`.

Kernels that several operators share are named for what they do, as `scatter_add_rows_atomic_kernel` is.
"""

import re
from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.cpu

SOURCES = Path(__file__).parents[2] / "cpp/driveops"

# Both passes of their operator launch these, so they name only their step.
OF_BOTH_PASSES = {
    "bev_pool_weighted_indices_kernel",
    "deform_conv2d_amax_kernel",
    "group_points_indices_kernel",
    "roi_align_prepare_rois_kernel",
    "sparse_conv_pack_weight_kernel",
    "sparse_conv_pad_rows_kernel",
}


def code_of(path):
    return re.sub(r"//.*", "", path.read_text())


def kernels_in(path):
    code = re.sub(r"__launch_bounds__\((?:[^()]|\([^()]*\))*\)", "", code_of(path))
    names = re.findall(r"__global__\s+void\s+(\w+)\s*\(", code)
    assert len(names) == code.count("__global__"), f"a kernel of {path} is declared in another form"
    return names


def operators_of(folder):
    """The folder's name and the functions of its header, or none if it is not an operator's."""
    header = folder / f"{folder.name}.h"
    if not header.with_suffix(".cpp").exists() or folder.name == "stale_rules":  # as in public_headers.cmake
        return []
    functions = re.findall(r"(\w+)\(\s*(?:const )?Context&", code_of(header))
    return [folder.name, *(name.removesuffix("_backward") for name in functions)]


@pytest.fixture(scope="module")
def kernels():
    found = [(path.parent, name) for path in sorted(SOURCES.rglob("*.cu*")) for name in kernels_in(path)]
    assert found
    return found


@pytest.fixture(scope="module")
def kernels_of_operators(kernels):
    found = [(operators, name) for folder, name in kernels if (operators := operators_of(folder))]
    assert found
    return found


def test_every_name_ends_in_kernel(kernels):
    assert [name for _, name in kernels if not name.endswith("_kernel")] == []


def test_every_name_is_unique(kernels):
    counts = Counter(name for _, name in kernels)
    assert [name for name, count in counts.items() if count > 1] == []


def test_a_kernel_in_an_operators_folder_starts_with_the_operator(kernels_of_operators):
    strangers = [
        name
        for operators, name in kernels_of_operators
        if not any(name.startswith(f"{operator}_") for operator in operators)
    ]
    assert strangers == []


def test_a_kernel_of_an_operator_names_its_pass(kernels_of_operators):
    without = {name for _, name in kernels_of_operators if not re.search("_(forward|backward)_", name)}
    assert without == OF_BOTH_PASSES
