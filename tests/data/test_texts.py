"""Texts become tokens: the user's file however it was saved, a download, and the generated language."""

import functools
import hashlib
import http.server
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from optrun._base import limits
from optrun._base.errors import InputError
from optrun._data import texts
from tests.support.datasets import load_data

TEXT = "Zoë said: “the café is closed”.\n\nWe went home, and made thé ourselves.\n" * 20


def load_text(content, **options):
    Path("input.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_data("text", path="input.txt", **options)


def text_of(data, split):
    assert (split.x[1:] == split.y[:-1]).all()
    return "".join(data.classes[token] for token in (*split.x, split.y[-1]))


def test_the_splits_are_the_text_in_its_order():
    data = load_text(TEXT[:1000], test_fraction=0.2, val_fraction=0.25)
    assert [text_of(data, split) for split in data.splits.values()] == [
        TEXT[:600],
        TEXT[600:800],
        TEXT[800:1000],
    ]
    assert data.encoding == {"vocabulary": sorted(set(TEXT))}
    assert "1,000 characters (600 train, 200 validation, 200 test)" in data.describe()
    assert list(load_text(TEXT, test_fraction=0, val_fraction=0).splits) == ["train"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_gives_the_same_however_it_was_saved(encoding, line_end):
    data = load_text(TEXT.replace("\n", line_end).encode(encoding))
    assert data.fingerprint == load_text(TEXT).fingerprint


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
def test_an_encoding_that_could_only_be_guessed_must_be_named(encoding):
    with pytest.raises(InputError, match=r"data\.encoding"):
        load_text(TEXT.encode(encoding))
    data = load_text(TEXT.encode(encoding), encoding=encoding)
    assert data.fingerprint == load_text(TEXT).fingerprint


@pytest.mark.parametrize("count", [256, 257, 3000])
def test_a_large_vocabulary_keeps_its_characters_apart(count):
    text = "".join(chr(0x20000 + index) for index in range(count))
    data = load_text(text, val_fraction=0, test_fraction=0)
    assert text_of(data, data.train) == text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b"a" * 1000, "from 2 to 20,000 different characters, and this one has 1"),
        (TEXT[:200], "the validation split has 18, and data.context=32 needs 33"),
        (f"{TEXT}é".encode()[:-1], "last character is cut off"),
        (TEXT[:20], "the training split has 16"),
        (np.random.default_rng(0).bytes(5000), "not a text file"),
        (np.arange(1000.0).tobytes(), "not a text file"),
        ("".join(chr(0x20000 + index) for index in range(20_001)), "this one has 20,001"),
    ],
    ids=lambda value: str(len(value)),
)
def test_an_unusable_file_is_refused(content, expected):
    with pytest.raises(InputError, match=expected):
        load_text(content)


def test_a_file_past_the_memory_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 5000)
    with pytest.raises(InputError, match="limit"):
        load_text(TEXT)


def test_a_long_text_is_held_at_one_byte_for_each_character():
    text = TEXT * 1000  # longer than the pieces in which it is converted
    load_text(TEXT)
    tracemalloc.start()
    data = load_text(text)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.5 * len(text) and text_of(data, data.test) == text[-len(text) // 10 :]


def test_shakespeare_is_downloaded_once_or_says_where_to_get_it(monkeypatch, tmp_path):
    expected = load_text(TEXT).fingerprint
    sums = {"input.txt": f"sha256:{hashlib.sha256(TEXT.encode()).hexdigest()}"}
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(texts, "SHAKESPEARE", (address, {"input.txt": "sha256:" + "0" * 64}))
        with pytest.raises(InputError, match="wrong checksum"):
            load_data("shakespeare")
        monkeypatch.setattr(texts, "SHAKESPEARE", (address, sums))
        assert load_data("shakespeare").fingerprint == expected
        server.shutdown()
    assert load_data("shakespeare").fingerprint == expected
    monkeypatch.setenv("OPTRUN_CACHE", str(tmp_path / "empty"))
    with pytest.raises(InputError, match=rf"{address}input.txt failed.*data\.path=FILE"):
        load_data("shakespeare")
    assert load_data("shakespeare", path="input.txt").fingerprint == expected


def test_the_generated_language_follows_its_seed_and_its_description():
    data = load_data("language", characters=300_000)
    assert data.fingerprint == load_data("language", characters=300_000).fingerprint
    assert data.fingerprint != load_data("language", characters=300_000, seed=1).fingerprint
    words = np.array(text_of(data, data.train).split()[:-1])
    lexicon, counts = np.unique(words, return_counts=True)
    assert 1000 < len(lexicon) <= 2000 and counts.max() > 100 * np.median(counts)
    _, following = np.unique(words[1:][words[:-1] == lexicon[counts.argmax()]], return_counts=True)
    assert np.sort(following)[-4:].sum() / following.sum() == pytest.approx(0.78, abs=0.06)
