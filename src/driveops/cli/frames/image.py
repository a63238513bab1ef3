"""Reads a camera's image."""

import torch
from torch import Tensor

from driveops.cli.frames.extra import require_demo_extra
from driveops.cli.frames.manifest import Entry


def read_image(file: Entry) -> Tensor:
    """[3, height, width] uint8, RGB."""
    require_demo_extra("numpy", "PIL")
    import numpy as np
    from PIL import ExifTags, Image

    path = file.path()
    try:
        with Image.open(path) as image:
            is_deep_grey, is_deep = image.mode.startswith(("I", "F")), ";16" in str(image.tile)
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            pixels = np.array(image.convert("RGBA"))[..., :3]
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise file.content_error(f"is not a readable image: {error}") from None
    # Pillow clips deep grey to white. Of deep colour it keeps the high byte, which 12 bits leave dark.
    if is_deep_grey or (is_deep and pixels.max() < 64):
        raise file.content_error("has more than 8 bits a channel; save it with 8")
    if orientation in range(2, 9):
        raise file.content_error(
            f"has the EXIF orientation {orientation}, so cam2img could be for the stored pixels or the "
            "turned ones; save it as cam2img sees it, without that tag"
        )
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
