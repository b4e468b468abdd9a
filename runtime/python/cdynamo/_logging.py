"""Connects `TORCH_LOGS` to the loggers `cdynamo.<topic>`."""

import logging
import os

TOPICS = ("graph", "graph_breaks", "guards", "recompiles")


def enable_requested_topics() -> None:
    """Prints each topic that `TORCH_LOGS` names on stderr. `dynamo` names them all."""
    requested = {name.strip().lstrip("+") for name in os.environ.get("TORCH_LOGS", "").split(",")}
    for topic in TOPICS:
        if requested & {topic, "dynamo"}:
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter(f"[{topic}] %(message)s"))
            logger = logging.getLogger(f"cdynamo.{topic}")
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            logger.propagate = False
