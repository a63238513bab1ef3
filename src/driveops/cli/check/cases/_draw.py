from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

Arguments = dict[str, Any]
Cases = dict[str, Callable[[], Iterator[Arguments]]]


def uniform(low: Any, high: Any, *sizes: int) -> Tensor:
    return torch.lerp(torch.tensor(low).float(), torch.tensor(high).float(), torch.rand(sizes))
