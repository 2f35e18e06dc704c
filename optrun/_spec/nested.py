"""Merges and walks the nested dicts and lists of a configuration."""

from collections.abc import Callable, Iterator
from typing import Any

KeyPath = tuple[str, ...]


def merge(target: dict[str, Any], source: dict[str, Any]) -> None:
    """Update `target` in place. Dicts are merged, and any other value is replaced."""
    for key, value in source.items():
        if isinstance(value, dict):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            merge(target[key], value)
        else:
            target[key] = value


def leaf_keys(node: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of each value that is not a dict."""
    for key, value in node.items():
        yield from leaf_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [f"{prefix}{key}"]


def leaves(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each value that is neither a dict nor a list, with its path."""
    if not isinstance(node, dict | list):
        yield path, node
        return
    for name, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from leaves(child, (*path, str(name)))


def texts_in(node: Any) -> list[str]:
    if isinstance(node, dict | list):
        children = node.values() if isinstance(node, dict) else node
        return [text for child in children for text in texts_in(child)]
    return [node] if isinstance(node, str) else []


def map_texts(node: Any, change: Callable[[str], str]) -> Any:
    if isinstance(node, dict):
        return {key: map_texts(value, change) for key, value in node.items()}
    if isinstance(node, list):
        return [map_texts(item, change) for item in node]
    return change(node) if isinstance(node, str) else node
