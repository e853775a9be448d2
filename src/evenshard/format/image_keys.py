"""The keys of an image's Example that both builds and exports need."""

from evenshard.format.record_schema import Feature

CORNERS = ("xmin", "ymin", "xmax", "ymax")
CLASS_LABEL = Feature("image/object/class/label", "int64", "int64", (None,))
CLASS_TEXT = Feature("image/object/class/text", "string", "bytes", (None,))
LABEL, LABEL_TEXT = "image/class/label", "image/class/text"
MASK = Feature("image/segmentation/class/encoded", "bytes", "bytes")
MASK_FORMAT = Feature("image/segmentation/class/format", "string", "bytes")
