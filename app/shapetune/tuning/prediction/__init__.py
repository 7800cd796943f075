"""How candidates rank at a shape that was never tuned, learned from the shapes that were.

predictor = Predictor()
for shape in shapes:
    predictor.tell(shape, [(config, measure(shape, config)) for config in predictor.shortlist(shape, configs)])
"""

from shapetune.tuning.prediction.predictor import Predictor

__all__ = ["Predictor"]
