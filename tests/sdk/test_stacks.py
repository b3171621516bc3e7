"""What a real main thread is seen to be doing."""

import json
import subprocess
import sys

# Run with -c, so that there is no source to read. Each case blocks until it has been sampled.
PROGRAM = """
import json, threading
from mldiagnostics.runtime.stacks import sampler
main, seen = threading.get_ident(), {}
def sample(name, held):
    while not entered.locked():
        pass
    found = sampler.position_of(main)
    seen[name] = found.activity, found.location.function
    held.release()
class Array:
    block_until_ready = staticmethod(lambda: None)
def load(block): entered.acquire(); block()
def wait_for_device(block, loss=Array): entered.acquire(); block(); loss.block_until_ready()
def barrier(block): entered.acquire(); block()
def save_checkpoint(block): load(block)
def eval_loop(block): load(block)
def validate_batch(block): load(block)
def train_with_checkpointing(block): load(block)
for case in (load, wait_for_device, barrier, save_checkpoint, eval_loop, validate_batch, train_with_checkpointing):
    entered, held = threading.Lock(), threading.Lock()
    held.acquire()
    threading.Thread(target=sample, args=(case.__name__, held)).start()
    case(held.acquire)
print(json.dumps(seen))
"""


def test_activities_are_told_by_bytecode_and_by_names():
    seen = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], timeout=60))
    assert {name: activity for name, (activity, _) in seen.items()} == {
        "load": "work",
        "wait_for_device": "wait",
        "barrier": "wait",
        "save_checkpoint": "checkpoint",
        "eval_loop": "evaluate",
        "validate_batch": "work",
        "train_with_checkpointing": "work",
    }
    assert seen["load"][1] == "load"
