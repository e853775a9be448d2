"""--normalize and --preprocess, with TensorFlow Transform.

Contract: `(batches, census) | Preprocess(job)` takes a PCollection of `steps.Assigned` and one `Census`, and gives
the same pair. `steps.load_refs(census, ticket)` and `ticket.cargo()` read a batch; `inspection.save_batch` saves a
changed one (keep the ticket's index, the rows and their order, and the saved refs' columns). The Census that comes out
has the final `layout`, and a fresh random `stamp`, so that shards of two runs never mix. It must come out only once
`transform/` is whole under its `staged(job)`, from where it is published. After expansion the graph goes on with
`self.job`, so its `source` may be replaced by one that encodes the changed cargo. Statistics are of the raw values.
"""

from typing import Any

from evenshard.transforms.running import Step


class Preprocess(Step):
    def expand(self, inputs: Any) -> Any:
        raise NotImplementedError
