"""The one-time costs, measured in new processes on an empty cache."""

import json
import os
import subprocess
import sys
import tempfile

# The first op pays for starting CUDA and NVRTC; the second shows what one more kernel costs.
_SCRIPT = """
import json, sys, time, torch, eachwise as ew
xs = [torch.ones(1000, device=sys.argv[1], dtype=torch.bfloat16) for _ in range(200)]
seconds = []
for step in (ew._binding.load, lambda: ew.foreach.mul_(xs, 1.0), lambda: ew.foreach.addcmul_(xs, xs, xs, 0.5)):
    start = time.perf_counter()
    step()
    seconds.append(time.perf_counter() - start)
print(json.dumps(seconds))
"""


def measure(device: str) -> dict[str, float]:
    """In seconds."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "EACHWISE_CACHE_DIR": cache}
        cold, warm = (
            json.loads(subprocess.check_output([sys.executable, "-c", _SCRIPT, device], env=environment))
            for _ in range(2)
        )
    times = {"build the binding": cold[0], "load the binding": warm[0]}
    if device == "cuda":
        times |= {"compile the first kernel": cold[1], "compile a kernel": cold[2], "load a cached kernel": warm[2]}
    return times
