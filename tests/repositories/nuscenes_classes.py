"""Class-balanced sampling divides by each class's count, and the real frame lacks two of the ten."""

import json
from pathlib import Path

from repositories.nuscenes_map import token

_DONOR, _ABSENT = "movable_object.barrier", ("vehicle.trailer", "vehicle.motorcycle")


def relabel_for_all_classes(folder):
    """Some of the barriers of a written set become trailers and motorcycles."""
    for file in Path(folder).glob("v1.0-*/instance.json"):
        instances = json.loads(file.read_text())
        barriers = [each for each in instances if each["category_token"] == token("category", _DONOR)]
        for offset, category in enumerate(_ABSENT):
            for instance in barriers[offset::4]:
                instance["category_token"] = token("category", category)
        file.write_text(json.dumps(instances))
