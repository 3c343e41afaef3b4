"""Seeded damage to a model file: to its bytes, and to its contents under fresh checksums."""

import hashlib
import io
import json
import zipfile

import numpy as np

ODD_VALUES = [None, True, 0, -1, 1, 2, 1000, 10**9, 10**30, 0.5, -1e308, {"float": "nan"}, {"float": "inf"}]
ODD_VALUES += ["", "forest", [], [[]], [1, 1], {"list": []}, {"array": 0}]
ODD_VALUES += [{"record": "sphere/1", "fields": {"dim": 2}}]


def unpack(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(members, *, sign=False, compression=zipfile.ZIP_STORED):
    """A zip with valid checksums of its own. `sign` makes coverfold's digest valid too."""
    if sign:
        members = {name: content for name, content in members.items() if name != "sha256.txt"}
        members["sha256.txt"] = hashlib.sha256(b"".join(members.values())).hexdigest()
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def as_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def with_field(content, route, value):
    """The file, signed again after one field has been replaced by JSON, or by a function of what it held."""
    members = unpack(content)
    document = json.loads(members["model.json"])
    *parents, name = route.split(".")
    fields = document["model"]["fields"]
    for parent in parents:
        fields = fields[parent]["fields"]
    if callable(value) and isinstance(fields[name], dict):
        member = f"arrays/{fields[name]['array']}.npy"
        members[member] = as_npy(value(np.load(io.BytesIO(members[member]))))
    else:
        fields[name] = value(fields[name]) if callable(value) else value
    return pack(members | {"model.json": json.dumps(document).encode()}, sign=True)


def damage_bytes(content, rng):
    """Cut, flip, blank, drop or insert. Half the time it is aimed at zip's directory, at the end."""
    damaged = bytearray(content)
    at = int(rng.integers(content.find(b"PK\x01\x02") if rng.random() < 0.5 else 0, len(content)))
    span = int(rng.integers(1, 9))
    match rng.integers(6):
        case 0:
            del damaged[at:]
        case 1:
            damaged[at : at + span] = b"\xff" * span
        case 2:
            del damaged[at : at + span]
        case 3:
            damaged[at:at] = rng.bytes(span)
        case _:
            damaged[at] ^= 1 << int(rng.integers(8))
    return bytes(damaged)


def edit(content, rng):
    """The file's members, with one array or one value of the document changed."""
    members = unpack(content)
    if rng.random() < 0.7:
        name = f"arrays/{rng.integers(len(members) - 2)}.npy"
        members[name] = as_npy(_edit_array(np.load(io.BytesIO(members[name])), rng))
        return members
    document = json.loads(members["model.json"])
    places = list(_places(document["model"]))
    (parent, key), (other, other_key) = (places[at] for at in rng.integers(len(places), size=2))
    match rng.integers(6):
        case 0:
            del parent[key]
        case 1:
            parent[key] = json.loads(json.dumps(other[other_key]))
        case _:
            parent[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    return members | {"model.json": json.dumps(document).encode()}


def _places(node):
    for key in node.keys() if isinstance(node, dict) else range(len(node) if isinstance(node, list) else 0):
        yield node, key
        yield from _places(node[key])


def _edit_array(array, rng):
    if not array.size or not array.ndim or array.dtype == bool:
        return np.zeros(3, array.dtype)
    axis = rng.integers(array.ndim)
    odd = [np.nan, np.inf, -np.inf, 0, -1, 1e30, np.finfo(array.dtype).max] if array.dtype.kind == "f" else []
    odd = odd or [0, -1, -2, 1, array.max(), array.max() + 1, len(array), np.iinfo(array.dtype).max]
    match rng.integers(10):
        case 0:
            return array.take(np.arange(rng.choice([0, 1, array.shape[axis] - 1])), axis)
        case 1:
            return np.concatenate([array, array], axis)
        case 2:
            return [array.T, array[None], np.asfortranarray(array), array > 0][rng.integers(4)]
        case 3:
            return rng.permutation(array)
        case 4:
            return np.full_like(array, rng.choice(np.array(odd).astype(array.dtype)))
    array.flat[rng.integers(array.size)] = rng.choice(np.array(odd).astype(array.dtype))
    return array
