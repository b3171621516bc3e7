"""From typed findings to English. Text only leaves here: nothing reads it back, so it is free to change."""

from mldiag_server.diagnosis.wording.failures import failure, non_finite_loss
from mldiag_server.diagnosis.wording.hangs import hang
from mldiag_server.diagnosis.wording.names import with_node_record
from mldiag_server.diagnosis.wording.speed import slowdown, straggler

__all__ = ["failure", "hang", "non_finite_loss", "slowdown", "straggler", "with_node_record"]
