"""The main job, as a user does it: `shapetune tune matmul` on the device named, and then a call through the SDK."""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.service_process import Service


def main(device):
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(-1, 1, shape).astype(np.float32) for shape in [(512, 256), (256, 512)])
    xp = importlib.import_module("cupy" if device == "cuda" else "numpy")
    with tempfile.TemporaryDirectory() as folder:
        try:
            with Service(Path(folder), f"--devices={device}") as service:
                tune = [sys.executable, "-m", "shapetune", "tune", "matmul", "a=512x256", "b=256x512"]
                env = service.environment | {"SHAPETUNE_URL": service.url}
                subprocess.run([*tune, f"--device={device}"], env=env, check=True)
                product = service.client.kernel("matmul")(xp.asarray(a), xp.asarray(b))
                np.testing.assert_allclose(product.get() if device == "cuda" else product, a @ b, atol=1e-3)
                print(f"The SDK's call on {xp.__name__} arrays agrees with NumPy.")
        finally:
            print("The service's log:", Path(folder, "log").read_text(), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
