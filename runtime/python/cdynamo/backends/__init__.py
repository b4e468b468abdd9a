"""Backends turn a captured graph into a callable. `registry` names them."""
