"""NumPy's sources of random numbers, as plain values and back."""

from copy import deepcopy
from typing import Any

from numpy import random

from coverfold.compute.arrays import require

SOURCES = (random.Generator, random.RandomState, random.BitGenerator, random.SeedSequence)
_BITS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (random.MT19937, random.PCG64, random.PCG64DXSM, random.Philox, random.SFC64)
}


def describe_source(source: Any) -> dict[str, Any]:
    """What `build_source` needs to go on from where `source` stands."""
    if isinstance(source, random.Generator):
        return {"kind": "Generator", "bits": source.bit_generator}
    if isinstance(source, random.RandomState):
        return {"kind": "RandomState", "state": source.get_state(legacy=False)}
    if isinstance(source, random.SeedSequence):
        return {"kind": "SeedSequence", "state": source.state}
    return {"kind": "BitGenerator", "state": source.state, "seeds": source.seed_seq}


def build_source(kind: str, state: Any = None, bits: Any = None, seeds: Any = None) -> Any:
    """The source that `describe_source` described."""
    if kind == "Generator":
        require(isinstance(bits, random.BitGenerator), "a generator's bits")
        return random.Generator(bits)
    if kind == "SeedSequence":
        require(state["pool_size"] <= 1024, "a pool of at most 1,024 seeds")
        return random.SeedSequence(**state)
    bits = _bits(state, seeds)
    if kind == "BitGenerator":
        return bits
    legacy = random.RandomState(bits)
    legacy.set_state(state)
    return legacy


def _bits(state: dict[str, Any], seeds: Any) -> random.BitGenerator:
    # NumPy trusts a position in its buffer, and would draw for ever from a stream that is stuck.
    require(0 <= state["state"].get("pos", 0) <= 624, "a position within the generator's key")
    require(0 <= state.get("buffer_pos", 0) <= 4, "a position within the generator's buffer")
    bits = _BITS[state["bit_generator"]](seeds)
    bits.state = state
    require(len(set(deepcopy(bits).random_raw(2048))) > 2000, "a generator that moves")
    return bits
