"""Reads the batches of one connection, and refuses those that break the protocol."""

from __future__ import annotations

from pydantic import ValidationError

from mldiag_schema import wire


class BadBatch(ValueError):
    pass


class BatchReader:
    def __init__(self) -> None:
        self._widths: dict[int, int] = {}
        """How many series each layout has. A sidecar lists them once on each connection."""

    def read(self, data: str | bytes) -> wire.Batch:
        try:
            batch = wire.Batch.model_validate_json(data)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise BadBatch(
                f"{'.'.join(map(str, first['loc']))[:200] or 'the batch'}: {first['msg']}"
            ) from None
        if len({update.key for update in batch.processes}) < len(batch.processes):
            raise BadBatch("a process appears twice")
        for sample in batch.samples:
            if sample.series is not None:
                self._widths[sample.layout] = len(sample.series)
            if (width := self._widths.get(sample.layout, len(sample.values))) != len(sample.values):
                raise BadBatch(f"a sample has {len(sample.values)} values for {width} series")
        return batch
