"""Places the boxes that a file gives on the images as they really are."""

from collections import Counter

import numpy as np
import pyarrow as pa

from evenshard.common import columns
from evenshard.common.notes import Notes, Reject
from evenshard.errors import DataError
from evenshard.format.image_keys import CORNERS

_FAR = 0.05  # of an image's side, past its edge
_FEW = 5  # so many odd boxes show nothing about their file
_ROUNDING = 1e-5  # YOLO's rounded centres and sizes often pass the edge in their last digit


def flat(table: pa.Table, column: str) -> np.ndarray:
    return columns.unlist(table[column])[0].to_numpy(zero_copy_only=False)


class PlacedBoxes:
    """`given` has a row for each image: `name`, `split` and the `box_*` columns as they were read.

    `sizes` has the width and height of each image's file, before its EXIF turn.
    """

    def __init__(self, given: pa.Table, sizes: np.ndarray, orientation: np.ndarray) -> None:
        self.given, self.orientation = given, orientation
        self.classes, self.counts = columns.unlist(given["box_class"])
        self.owner = np.repeat(np.arange(len(given)), self.counts)
        self.corners = np.stack([flat(given, f"box_{corner}") for corner in CORNERS], axis=1)

        stated = np.stack([given["box_width"].to_numpy(), given["box_height"].to_numpy()], axis=1)
        upright = np.where((orientation >= 5)[:, None], sizes[:, ::-1], sizes)
        as_upright = _same_proportions(stated, upright)
        # Only a size that fits the unturned picture alone shows that the labelling tool ignored EXIF.
        as_stored = (stated == sizes).all(axis=1) & (stated != upright).any(axis=1)
        self.turns = as_stored | (_same_proportions(stated, sizes) & ~as_upright)
        trusted = as_upright | self.turns
        self.misstated = (stated > 0).all(axis=1) & ~trusted
        self.frame = np.where(trusted[:, None], stated, upright)  # the size that the boxes were drawn at
        relative = given["box_relative"].to_numpy()
        self.rescaled = trusted & ~relative & (stated.prod(axis=1) != sizes.prod(axis=1))
        self.shares = self.corners / np.tile(np.where(relative[:, None], 1, self.frame), 2)[self.owner]

    def signs_of_misreading(self) -> Counter[str]:
        """Counts for `check_not_misread`."""
        first, second = self.shares[:, :2], self.shares[:, 2:]
        inside = first >= -_FAR
        signs = {
            "far outside": (abs(self.shares - 0.5) > 0.5 + _FAR).any(axis=1),
            "exchanged": (first > second).any(axis=1),
            "sound as corners": (inside & (second - first > first) & (second - first <= 1 + _FAR)).all(
                axis=1
            ),
            "sound as a size": (inside & (second > 0) & (first + second <= 1 + _FAR)).all(axis=1),
        }
        return Counter({"boxes": len(first)} | {sign: int(which.sum()) for sign, which in signs.items()})

    def fitted(self, rows: np.ndarray, stored_area: np.ndarray, notes: Notes) -> dict[str, pa.Array]:
        """For these images, `classes` and the final `box_*` columns: from 0 to 1, upright, in order and clipped."""
        area = np.zeros(len(self.given))
        area[rows] = stored_area
        wanted = area[self.owner] > 0
        turn = np.where(self.turns, self.orientation, 1)[self.owner]
        first, second = _upright(self.shares[:, :2], turn), _upright(self.shares[:, 2:], turn)
        exact = np.hstack([np.minimum(first, second), np.maximum(first, second)])
        boxes = exact.clip(0, 1).astype(np.float32)
        kept = wanted & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        self._count_repairs(area > 0, kept, (abs(exact - boxes) > _ROUNDING).any(axis=1), notes)
        self._note_dropped(wanted & ~kept, notes)

        values = {f"box_{corner}": boxes[:, i] for i, corner in enumerate(CORNERS)}
        names = self.given.column_names
        values |= {key: flat(self.given, key) for key in ("box_difficult", "box_is_crowd") if key in names}
        if "box_area" in names:
            stated = flat(self.given, "box_area") * (area / self.frame.prod(axis=1))[self.owner]
            own = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * area[self.owner]
            values["box_area"] = np.where(np.isnan(stated), own, stated).astype(np.float32)
        left = np.bincount(self.owner[kept], minlength=len(self.given))[rows]
        lists = {key: columns.lists(value[kept], left) for key, value in values.items()}
        return {"classes": columns.lists(self.classes.filter(pa.array(kept)), left), **lists}

    def _count_repairs(self, images: np.ndarray, kept: np.ndarray, clipped: np.ndarray, notes: Notes) -> None:
        boxed = images & (self.counts > 0)
        repairs = {
            "images whose boxes were turned upright with them": boxed & self.turns,
            "turned images whose boxes were taken as drawn upright": boxed
            & (self.orientation > 1)
            & ~self.turns,
            "images whose annotation states another size than they have": boxed & self.misstated,
            "images whose boxes were scaled from the size that their annotation states": boxed
            & self.rescaled,
            "boxes with their corners put in order": kept
            & (self.shares[:, :2] > self.shares[:, 2:]).any(axis=1),
            "boxes clipped to their image": kept & clipped,
            "boxes dropped for having no area in their image": images[self.owner] & ~kept,
        }
        notes.add(
            Notes(repairs={repair: int(which.sum()) for repair, which in repairs.items() if which.any()})
        )

    def _note_dropped(self, dropped: np.ndarray, notes: Notes) -> None:
        places = flat(self.given, "box_place")
        for box in np.flatnonzero(dropped).tolist():
            row, corners = int(self.owner[box]), self.corners[box]
            name, split, source = (self.given[key][row].as_py() for key in ("name", "split", "box_source"))
            fault = "has no area" if (corners[:2] == corners[2:]).any() else "lies outside the image"
            where = "from ({:g}, {:g}) to ({:g}, {:g})".format(*corners)
            reason = f'{source} {places[box]}: the "{self.classes[box]}" box {where} {fault}, and is left out'
            notes.rejects.append(Reject(name, reason, split, "note"))


def check_not_misread(counts: Counter[str]) -> None:
    """A few boxes need repair in any set. Where many do, their numbers mean something else."""
    boxes, outside, exchanged = counts["boxes"], counts["far outside"], counts["exchanged"]
    as_corners, as_size = (counts[sign] >= 0.95 * boxes for sign in ("sound as corners", "sound as a size"))
    if outside >= _FEW and outside > boxes / (4 if as_corners else 2):
        fault = f"{outside:,} of {boxes:,} boxes reach far outside their images"
        cause = (
            "give a second corner for a size" if as_corners else "be for larger images, or in another form"
        )
    elif exchanged >= _FEW and boxes / 4 < exchanged < boxes and as_size:
        fault, cause = (
            f"{exchanged:,} of {boxes:,} boxes end before they start",
            "give a size for a second corner",
        )
    else:
        return
    raise DataError(
        f"{fault}: the annotations seem to {cause}. Mend them, or pass --clip-boxes if they are right"
    )


def _same_proportions(stated: np.ndarray, real: np.ndarray) -> np.ndarray:
    """To within the pixel that resizing rounds away."""
    skew = abs(stated[:, 0] * real[:, 1] - stated[:, 1] * real[:, 0])
    return (stated > 1).all(axis=1) & (skew < np.maximum(stated, real).max(axis=1))


def _upright(points: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    """Points (x, y) from 0 to 1, after an EXIF turn."""
    points = np.where((orientation >= 5)[:, None], points[:, ::-1], points)
    mirrored = np.stack([np.isin(orientation, (2, 3, 6, 7)), np.isin(orientation, (3, 4, 7, 8))], axis=1)
    return np.where(mirrored, 1 - points, points)
