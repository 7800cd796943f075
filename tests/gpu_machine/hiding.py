"""An environment that sees only some of this one's packages, and what they require."""

import shutil
import site
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def create(folder, requirements):
    """Returns its Python. Nothing is copied: it borrows this environment's files, and hides the rest."""
    import venv
    from importlib import metadata

    from packaging.utils import canonicalize_name

    kept = _closure(requirements) | {"shapetune"}
    modules = metadata.packages_distributions()
    hidden_modules = {module for module, names in modules.items() if not kept & set(map(canonicalize_name, names))}
    hidden = {d.name for d in metadata.distributions() if canonicalize_name(d.name) not in kept}
    venv.create(folder, symlinks=True)
    (packages,) = Path(folder).glob("lib/*/site-packages")
    shutil.copy(__file__, packages / "_hiding.py")
    # NVIDIA's libraries are looked for in site-packages itself.
    (packages / "nvidia").symlink_to(Path(site.getsitepackages()[0], "nvidia"))
    call = f"import _hiding; _hiding.hide({sorted(hidden_modules)}, {sorted(hidden)})"
    (packages / "hiding.pth").write_text("\n".join([*site.getsitepackages(), call]))
    return str(Path(folder, "bin/python"))


def hide(modules, distributions):
    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            spec = super().find_spec(name, path, target)
            places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec and name in modules else []
            return None if any("-packages/" in place for place in places) else spec

        @staticmethod
        def find_distributions(*args, **options):
            return (d for d in PathFinder.find_distributions(*args, **options) if d.name not in distributions)

    sys.meta_path[:] = [Finder if finder is PathFinder else finder for finder in sys.meta_path]


def _closure(requirements):
    from importlib import metadata

    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    seen, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in {"", *wanted.extras} - {extra for other, extra in seen if other == name}:
            seen.add((name, extra))
            for found in metadata.distributions(name=name):
                needs = map(Requirement, found.requires or ())
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}
