"""Pixel moments and histograms, sizes and formats."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenshard.common import columns
from evenshard.common.hashing import content_hash, hash_texts
from evenshard.format.record_schema import Pixels
from evenshard.imaging.thumbnails import thumbnail
from evenshard.stats.accumulators import Moments

SAMPLE_IMAGES = 1024  # at most about so many of the whole input give pixels to the histograms
_SAMPLE_VALUES = 4096  # from each
_BINS = 64


def moments(image: np.ndarray, nodata: float | None) -> tuple[Any, Any, Any]:
    """Count, mean and deviation of each channel, less NaN, infinities and `nodata`."""
    if nodata is None and image.itemsize <= 2 and image.dtype.kind == "u" and image.shape[2] <= 4:
        height, width, channels = image.shape
        # OpenCV has vector code for four channels and not for three, so a view's fourth comes along.
        base = image.base
        padded = (
            channels == 3
            and image.strides == (4 * width, 4, 1)
            and getattr(base, "shape", ()) == (height, width, 4)
        )
        mean, deviation = cv2.meanStdDev(base if padded else image)
        return [height * width] * channels, mean[:channels, 0].tolist(), deviation[:channels, 0].tolist()
    by_band = [_band_moments(np.ascontiguousarray(image[:, :, i]), nodata) for i in range(image.shape[2])]
    count, means, deviations = zip(*by_band, strict=True)
    return count, means, deviations


def _is_data(values: np.ndarray, nodata: float | None) -> np.ndarray:
    with np.errstate(over="ignore"):  # a float band is compared in its own precision
        return np.isfinite(values) & (values != nodata) if nodata is not None else np.isfinite(values)


def _band_moments(band: np.ndarray, nodata: float | None) -> tuple[int, float, float]:
    mask = _is_data(band, nodata)
    count = int(np.count_nonzero(mask))
    if band.dtype.kind == "u" and band.itemsize <= 2:
        mean, deviation = cv2.meanStdDev(band, mask=mask.view(np.uint8))
        return count, mean.item(), deviation.item()
    values = band if count == band.size else band[mask]
    return (count, values.mean(dtype=np.float64), values.std(dtype=np.float64)) if count else (0, 0.0, 0.0)


def pixel_sample(images: list[np.ndarray], nodata: list[float | None]) -> bytes:
    """float32, pixels × channels, with NaN for what is no data."""
    height, width = images[0].shape[:2]
    count = max(16, _SAMPLE_VALUES // sum(image.shape[2] for image in images))
    # Steps of the golden ratio cover the image evenly, and fall on no grid.
    spots = (
        np.arange(height * width)
        if count >= height * width
        else np.arange(count) * 0.6180339887 % 1 * height * width
    )
    rows, cols = np.divmod(spots.astype(np.int64), width)
    picked = [(image[rows, cols], value) for image, value in zip(images, nodata, strict=True)]
    with np.errstate(over="ignore"):
        return np.hstack(
            [np.where(_is_data(v, value), v, np.nan).astype("<f4") for v, value in picked]
        ).tobytes()


def sample_share(images: int) -> float:
    """Of those that give pixels to the histograms. A power of two, so that a few more images change nothing."""
    return 1 / (1 << (images // SAMPLE_IMAGES).bit_length())


def are_sampled(names: columns.Column, share: float) -> np.ndarray:
    return hash_texts(names) / 2.0**64 < share


def is_sampled(name: str, share: float) -> bool:
    return content_hash(name.encode(errors="replace")) / 2.0**64 < share


class PixelMeasure(NamedTuple):
    moments: list[float]  # each channel's count, then each one's mean, then each one's deviation
    sample: bytes | None
    thumbnail: bytes | None


def measure_pixels(
    images: list[np.ndarray], nodata: list[float | None], sampled: bool, small: bool = True
) -> PixelMeasure:
    """From the pixels of each of a record's files. `small` asks for the thumbnail."""
    each = zip(*map(moments, images, nodata), strict=True)
    return PixelMeasure(
        [value for moment in each for of_one_file in moment for value in of_one_file],
        pixel_sample(images, nodata) if sampled else None,
        thumbnail(images[0]) if small else None,
    )


class PixelColumns:
    """The columns `moments`, `sample` and `thumbnail` of a batch's refs, a record at a time."""

    def __init__(self, channels: int) -> None:
        self._channels = channels
        self.measures: list[PixelMeasure] = []

    def add(self, images: list[np.ndarray], nodata: list[float | None], sampled: bool) -> None:
        self.measures.append(measure_pixels(images, nodata, sampled))

    def columns(self) -> dict[str, pa.Array]:
        if not self.measures:
            return {}
        values, samples, thumbnails = zip(*self.measures, strict=True)
        return {
            "moments": pa.FixedSizeListArray.from_arrays(np.array(values, float).ravel(), 3 * self._channels),
            "sample": pa.array(samples, pa.large_binary()),
            "thumbnail": pa.array(thumbnails, pa.large_binary()),
        }


def measure_images(refs: pa.Table, channels: int, sampled: np.ndarray) -> dict[str, Any]:
    height, width, size = (refs[key].to_numpy().astype(np.int64) for key in ("height", "width", "bytes"))
    shapes, counts = np.unique(height << 32 | width, return_counts=True)
    measured: dict[str, Any] = {
        "shapes": dict(zip(shapes.tolist(), counts.tolist(), strict=True)),
        "formats": {row["values"]: row["counts"] for row in pc.value_counts(refs["format"]).to_pylist()},
        "bytes": {
            "sum": int(size.sum()),
            "ends": [int(size.min()), int(size.max())],
            "sample": [size[sampled]],
        },
    }
    if "nodata" in refs.column_names:
        values = refs["nodata"].drop_null()
        first, every = pc.count(pc.list_element(values, 0)), pc.count(pc.list_flatten(values))
        measured["nodata"] = {"first file": first.as_py(), "any file": every.as_py()}
    if "moments" in refs.column_names:
        each = columns.unlist(refs["moments"])[0].to_numpy().reshape(len(refs), 3, channels)
        count, mean, variance = each[:, 0], each[:, 1], each[:, 2] ** 2
        measured["pixels"] = Moments.pooled(count, mean, variance)
        measured["per_image"] = Moments.pooled(np.minimum(count, 1), mean, variance)
        measured["sample"] = refs["sample"].drop_null().to_pylist()
    return measured


def describe_images(measured: dict[str, Any], pixels: Pixels) -> tuple[dict[str, Any], dict[str, Any]]:
    shapes, counts = np.array(sorted(measured["shapes"].items())).T
    height, width, size = shapes >> 32, shapes & 2**32 - 1, measured["bytes"]
    sizes: dict[str, Any] = {
        name: {
            "min": int(side.min()),
            "max": int(side.max()),
            "mean": float(np.average(side, weights=counts)),
            "histogram": _histogram(side, counts, 32),
        }
        for name, side in (("height", height), ("width", width))
    }
    sample = np.concatenate(size["sample"])
    sizes["bytes"] = {
        "min": min(size["ends"]),
        "max": max(size["ends"]),
        "mean": size["sum"] / int(counts.sum()),
        "histogram": _histogram(sample, None, 32),
        "sample": len(sample),
    }
    sizes["common"] = [
        {"height": int(height[i]), "width": int(width[i]), "count": int(counts[i])}
        for i in np.argsort(-counts, kind="stable")[:10]
    ]
    described = {"sizes": sizes, "formats": dict(sorted(measured["formats"].items()))}
    if "pixels" in measured:
        values = np.frombuffer(b"".join(measured["sample"]), "<f4").reshape(-1, pixels.channels)
        depths = [file.dtype for file in pixels.files for _ in range(file.channels)]
        described["pixels"] = {
            **_mean_and_std(measured["pixels"]),
            "count": measured["pixels"].count.astype(np.int64).tolist(),
            "per_image": _mean_and_std(measured["per_image"]),
            "histograms": [_pixel_histogram(values[:, i], dtype) for i, dtype in enumerate(depths)],
            "sample_images": len(measured["sample"]),
            "sample_pixels": len(values),
        }
    alike = len(shapes) == 1
    facts = {"height": int(height[0]) if alike else None, "width": int(width[0]) if alike else None}
    if measured.get("nodata", {}).get("any file"):
        facts["nodata_from"] = 0 if measured["nodata"]["first file"] else pixels.files[0].channels
    return described, facts


def _mean_and_std(pooled: Moments) -> dict[str, Any]:
    """Null for a channel that holds no data at all."""
    pairs = {"mean": pooled.mean, "std": np.sqrt(pooled.variance())}
    return {
        key: [float(v) if n else None for v, n in zip(values, pooled.count, strict=True)]
        for key, values in pairs.items()
    }


def _pixel_histogram(values: np.ndarray, dtype: str) -> dict[str, Any]:
    values = values[np.isfinite(values)]
    if dtype == "uint8":
        return {
            "edges": list(range(257)),
            "counts": np.bincount(values.astype(np.uint8), minlength=256).tolist(),
        }
    return _histogram(values.astype(np.float64), None, _BINS)


def _histogram(values: np.ndarray, weights: np.ndarray | None, bins: int) -> dict[str, Any]:
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    edges = np.linspace(low, high, bins + 1) if high > low else np.array([low, low + 1])
    return {"edges": edges.tolist(), "counts": np.histogram(values, edges, weights=weights)[0].tolist()}
