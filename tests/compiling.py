"""XLA's flags for the tests, whose arrays are tiny and whose time goes to compiling."""

import importlib.metadata
import re

_JAXLIB = tuple(map(int, re.findall(r"\d+", importlib.metadata.version("jaxlib"))[:3]))
QUICK = "--xla_backend_optimization_level=0"
QUICK += " --xla_cpu_parallel_codegen_split_count=1"  # the other core is busy too
# The older emitters compile in half the time or less. A later XLA aborts on their flag.
if _JAXLIB <= (0, 10, 2):
    QUICK += " --xla_cpu_use_fusion_emitters=false"
