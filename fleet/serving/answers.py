"""From the body of a request to /predict, to its answer. What is wrong with it is an InputError."""

from collections.abc import Sequence
from typing import Any

from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoded
from peergrad.data.predicting import Predictions, predict_rows
from peergrad.data.reading.formats.json_lines import DECODER
from peergrad.fleet.serving.health import ServedModel
from peergrad.fleet.serving.rows import Object

MAX_ROWS = 1000


def answer(served: ServedModel, body: bytes, threshold: float | None) -> Any:
    """An object for an object, and a list for a list."""
    try:
        given = DECODER.decode(body.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request is not JSON: {error}.") from None
    objects = given if isinstance(given, list) else [given]
    if not all(isinstance(row, dict) for row in objects):
        raise InputError('Send an object of columns, such as {"age": 39}, or a list of them.')
    if len(objects) > MAX_ROWS:
        raise InputError(f"A request holds at most {MAX_ROWS:,} rows.")
    if not objects:
        return []
    encoding, found = served.encoding, predictions(served, objects, threshold)
    answers: list[dict[str, Any]]
    if encoding.task == "regression":
        answers = [{"prediction": value} for value in found.targets.tolist()]
    else:
        names = encoding.label_names
        answers = [
            {"prediction": label, "probabilities": dict(zip(names, shares, strict=True))}
            for label, shares in zip(found.labels, found.probabilities.tolist(), strict=True)
        ]
    return answers if isinstance(given, list) else answers[0]


def predictions(
    served: ServedModel, objects: Sequence[Object], threshold: float | None
) -> Predictions:
    encoded = Encoded(served.encoder.features(objects), None)
    return predict_rows(served.encoding, served.model, served.estimate, encoded, threshold)
