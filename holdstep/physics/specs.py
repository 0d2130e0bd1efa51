"""An `MjSpec` as text and bytes that depend on no folder."""

import contextlib
import copyreg
import ctypes
from collections.abc import Iterator
from pathlib import Path, PurePath

import mujoco


def portable(spec: mujoco.MjSpec) -> tuple[str, dict[str, bytes]]:
    """Its MJCF, with includes written out, and the files that this names."""
    folder = Path(spec.modelfiledir)
    known = dict(spec.assets)
    spec = spec.copy()
    files: dict[str, bytes] = {}

    def gather(name: str, *folders: str) -> str:
        if not name:
            return name
        short = PurePath(name).name
        places = [folder / where / file for where in (*folders, "") for file in (name, short)]
        held = [known[key] for key in known if PurePath(key).name == short or key == name]
        found = [place.read_bytes() for place in places if place.is_file()]
        if not (content := [known[name]] if name in known else found or held):
            raise ValueError(f"The model's file {name} is not to be found beside {folder}.")
        files[renamed := f"{len(files)}_{short}"] = content[0]
        return renamed

    for asset in (*spec.meshes, *spec.hfields, *spec.skins, *spec.textures):
        is_texture = isinstance(asset, mujoco.MjsTexture)
        compilers = [getattr(asset, "compiler", spec.compiler), spec.compiler]
        folders = [c.texturedir if is_texture else c.meshdir for c in compilers]
        asset.name = asset.name or PurePath(asset.file).stem
        asset.file = gather(asset.file, *folders)
        if is_texture:
            asset.cubefiles = [gather(face, *folders) for face in asset.cubefiles]
    for mesh in spec.meshes:
        mesh.compiler.meshdir = ""
    spec.meshdir = spec.texturedir = spec.modelfiledir = ""
    spec.assets = files
    with _every_digit():
        return spec.to_xml(), files


@contextlib.contextmanager
def _every_digit() -> Iterator[None]:
    """MuJoCo writes six digits, and its Python bindings have no way to ask for more."""
    library = ctypes.CDLL(mujoco._specs.__file__)
    digits = library._mjPRIVATE__get_xml_precision()
    library._mjPRIVATE__set_xml_precision(17)
    try:
        yield
    finally:
        library._mjPRIVATE__set_xml_precision(digits)


def _restore(xml: str, files: dict[str, bytes]) -> mujoco.MjSpec:
    return mujoco.MjSpec.from_string(xml, assets=files)


def make_specs_pickle() -> None:
    """Gymnasium copies an env's keywords, and envs pickle, which an `MjSpec` by itself refuses."""
    copyreg.pickle(mujoco.MjSpec, lambda spec: (_restore, portable(spec)))
