"""The workloads. Each module here has a list `WORKLOADS`, and a line in `MODULES`."""

from importlib import import_module

from benchmarks.harness.workload import Workload

MODULES = [
    "deposits",
    "features",
    "collections",
    "windows",
    "latency",
    "calls",
    "transfers",
    "workflows",
    "limits",
    "handoff",
    "entities",
    "growth",
    "cluster",
    "scale",
    "sql",
    "backups",
]


def registered() -> dict[str, Workload]:
    modules = [import_module(f"{__name__}.{name}") for name in MODULES]
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}
