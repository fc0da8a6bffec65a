"""Each job at its usual size and at ten times that. A large input is removed after its run: each takes 9 to 13 GB."""

from importlib import import_module

from tests.bench.measure import discard, empty_store, in_turn, size_of


def measure(name, times):
    folder, command = import_module(f"tests.bench.bench_{name}").job(times)
    (cost,) = in_turn(command, before=empty_store, rounds=1)
    print(f"{name}, {size_of(folder)}: {cost}", flush=True)
    return folder


def run():
    for name in ("regime", "diagnose", "aiperf", "traces", "acceptance", "trials"):
        measure(name, 1)
        discard(measure(name, 10))
