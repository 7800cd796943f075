"""A fitted model as bytes: NumPy's arrays, and JSON for the rest. Its categories must be text."""

import io
import json
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from shapetune.tuning.prediction.features import Columns, FeatureMap
from shapetune.tuning.prediction.model import Experience, Fold, RankingModel
from shapetune.tuning.prediction.shortlists import Audit
from shapetune.tuning.prediction.trees import BoostedTrees

FORMAT = 2  # changes with the features, the trees' depth or the prices, which a stored model takes for granted
_ARRAYS = [field.name for field in fields(BoostedTrees)]


def dump(model: RankingModel) -> bytes:
    header = {
        "features": [asdict(fold.features) for fold in model.folds],
        "error": model.error,
        "audits": list(map(asdict, model.audits)),
        "ranges": model.experience.ranges,
        "shape_values": list(model.experience.shape_values),
        "config_values": list(model.experience.config_values),
    }
    arrays: dict[str, Any] = {name: np.stack([getattr(fold.trees, name) for fold in model.folds]) for name in _ARRAYS}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def load(content: bytes) -> RankingModel:
    with np.load(io.BytesIO(content)) as file:
        header, arrays = json.loads(file["header"].tobytes()), [file[name] for name in _ARRAYS]
    folds = [
        Fold(FeatureMap(Columns(**each["shapes"]), Columns(**each["configs"]), each["averages"]), BoostedTrees(*trees))
        for each, *trees in zip(header["features"], *arrays, strict=True)
    ]
    shape_values, config_values = (frozenset(map(tuple, header[name])) for name in ("shape_values", "config_values"))
    experience = Experience(header["ranges"], shape_values, config_values)
    return RankingModel(folds, header["error"], [Audit(**audit) for audit in header["audits"]], experience)
