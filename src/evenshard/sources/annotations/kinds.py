"""Every kind of annotation."""

from evenshard.sources.annotations.base import Annotation
from evenshard.sources.annotations.boxes import Boxes
from evenshard.sources.annotations.labels import Columns, Labels
from evenshard.sources.annotations.masks import Masks

# In the order in which they are matched, and their features are written.
ANNOTATIONS: tuple[Annotation, ...] = (Masks(), Columns(), Boxes(), Labels())
