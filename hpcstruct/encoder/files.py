"""Finding an encoder's files, and making sure that they are the ones that a model names.

An encoder's identity is its `name`, its `revision` on the hub, and the `digest` of its weights.
"""

import functools
import hashlib
import importlib.util
from pathlib import Path
from typing import Any

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.table import load
from hpcstruct.core.types import Tree
from hpcstruct.models.base import Model
from hpcstruct.mpi.team import Team

_WANTED = ["config.json", "model*.safetensors*", "tokenizer*", "special_tokens_map.json"]
_WANTED += ["vocab.*", "merges.txt", "*.model"]
_places: dict[str, tuple[str, str]] = {}
"""By digest, the folder that this process has checked, and the device to use."""


def find_encoder(name: str, team: Team, device: str, wanted: Tree | None = None) -> Tree:
    """Collective. Rank 0 downloads the encoder if need be, and all get its identity."""
    team.together(_require_extra)
    found: Any = team.broadcast(team.on_root(lambda: _identified(name, wanted)))
    folder, identity = found
    team.together(lambda: _require_weights(Path(folder), "some nodes cannot see these files"))
    if device == "cuda":
        device = team.together(lambda: load("encoder.network:gpu_for")(team.node_rank))
    _places[identity["digest"]] = folder, device
    return identity


def use_encoder(model: Model, team: Team, name: str | None, device: str) -> None:
    """Collective. Prepare a trained model's encoder, which is at `name` if it has moved."""
    if identity := model.state.get("encoder"):
        find_encoder(name or identity["name"], team, device, identity)
    elif name is not None or device != "cpu":
        flag = "--device" if name is None else "--encoder"
        team.raise_together(InputError(f"This model has no encoder. Leave {flag} out."))


def encoder_of(identity: Tree) -> Any:
    """This process's `network.Encoder`."""
    if identity["digest"] not in _places:
        find_encoder(identity["name"], Team(), "cpu", identity)
    return _loaded(*_places[identity["digest"]])


def download(name: str, revision: str | None = None) -> Path:
    """The encoder's folder. The hub is asked only if its cache lacks the files."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser().absolute()
    _require_extra()
    from huggingface_hub import snapshot_download

    fetch = functools.partial(snapshot_download, name, revision=revision, allow_patterns=_WANTED)
    for is_offline in (True, False):
        try:
            folder = Path(fetch(local_files_only=is_offline))
        except Exception as error:  # The hub's client raises many kinds, its transport's too.
            reason = str(error).strip().partition("\n")[0].rstrip(".")
        else:
            if not is_offline or any(folder.glob("model*.safetensors")):
                return folder
    raise InputError(
        f"The encoder {name} is no folder, and cannot be downloaded ({reason}). Check its name, or "
        f"run `hpcstruct fetch --encoder {name}` on a node with internet that shares HF_HOME."
    )


def _identified(name: str, wanted: Tree | None) -> tuple[str, Tree]:
    is_same = wanted is not None and name == wanted["name"]
    folder = download(name, wanted["revision"] if wanted and is_same else None)
    digest = hashlib.sha256()
    for path in _require_weights(
        folder, "it has no model.safetensors, and no other kind is loaded"
    ):
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    is_local = Path(name).expanduser().is_dir()
    identity = {"name": str(folder) if is_local else name, "digest": digest.hexdigest()}
    identity["revision"] = "" if is_local else folder.name
    if wanted is not None and wanted["digest"] != identity["digest"]:
        cause = f"these are not the weights of {wanted['name']} that the model was trained on"
        raise bad_file(name, cause, "Name the folder that has those with --encoder")
    return str(folder), wanted or identity


def _require_weights(folder: Path, cause: str) -> list[Path]:
    if not (files := sorted(folder.glob("model*.safetensors"))):
        raise bad_file(folder, cause, "Give an encoder in safetensors that all nodes can read")
    return files


def _require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise InputError('An encoder needs torch and transformers: pip install ".[encoder]".')


@functools.lru_cache(2)
def _loaded(folder: str, device: str) -> Any:
    return load("encoder.network:Encoder")(folder, device)
