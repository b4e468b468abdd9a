"""The files that hold packages, compiled functions and replay records. docs/stored_files.md has their format."""

from typing import Any

Data = dict[str, Any]
"""An entry or a graph as plain data, with live Python objects where the compiled code refers to them."""
