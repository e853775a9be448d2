"""A picture as a small grey square, which is the same for its resized and re-compressed copies."""

import cv2
import numpy as np

SIDE = 16
_SAMPLED = 128


def padded_of(image: np.ndarray) -> np.ndarray | None:
    """The four channels of which a decoded photo is a view, if it is one. OpenCV would copy the view."""
    base = image.base
    is_view = image.shape[2] == 3 and image.strides[1:] == (4, 1)
    return base if is_view and getattr(base, "shape", ()) == (*image.shape[:2], 4) else None


def thumbnail(image: np.ndarray) -> bytes:
    """SIDE × SIDE bytes, from the first three channels."""
    padded = padded_of(image)
    if padded is not None:
        image = padded
    elif image.dtype != np.uint8 or image.shape[2] > 4:
        image = _stretched(image[:, :, :3])
    if min(image.shape[:2]) > _SAMPLED:
        # Reading every pixel would cost half of a decode.
        image = cv2.resize(image, (_SAMPLED, _SAMPLED), interpolation=cv2.INTER_LINEAR)
    if image.ndim == 3:
        channels = image.shape[2]
        to_grey = cv2.COLOR_RGB2GRAY if channels == 3 else cv2.COLOR_RGBA2GRAY
        image = cv2.cvtColor(image, to_grey) if channels > 2 else np.ascontiguousarray(image[:, :, 0])
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA).tobytes()


def _stretched(image: np.ndarray) -> np.ndarray:
    step = max(1, min(image.shape[:2]) // (2 * _SAMPLED))
    with np.errstate(over="ignore"):
        values = np.nan_to_num(image[::step, ::step].astype(np.float32), posinf=0, neginf=0)
    return cv2.normalize(values, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U).reshape(values.shape)
