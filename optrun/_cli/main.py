"""Finds the command, parses its flags, and turns errors into messages and exit statuses."""

import argparse
import gc
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import NoReturn

import optrun
from optrun._base.errors import InputError, suggest
from optrun._base.streams import PipeSafeStream
from optrun._cli.help import COMMANDS, HELP
from optrun._launch.process import head_start

# The keys in whose values a comma is no syntax.
_TAKES_TEXT = re.compile(r"\+*(out|reuse|settings|plot\.(metrics|title|xlabel|ylabel)|.*\.(dir|path))")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See optrun --help.")


def _with_lists_joined(argv: Sequence[str]) -> list[str]:
    """Undo the shell's cut at a space beside a comma, as in `optimizer=adam, sgd`."""
    joined: list[str] = []
    for word in argv:
        key, equals, _ = joined[-1].partition("=") if joined else ("", "", "")
        is_value = "=" not in word and not re.match(r"~|-[-a-z]", word)
        takes_list = equals and not _TAKES_TEXT.fullmatch(key)
        if takes_list and is_value and (joined[-1].endswith(",") or word.startswith(",")):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")  # Hydra's flag. --cfg always resolves
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp", action="append", default=[])
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    flags = parser.parse_intermixed_args(_with_lists_joined(argv))
    flags.command = "train"
    if flags.words and "=" not in flags.words[0] and not flags.words[0].startswith("~"):
        word = flags.words.pop(0)
        if word not in COMMANDS:
            from optrun._config.compose import Composer

            hint = Composer(flags.config_dir).hint_for_names([word]) or suggest(word, COMMANDS)
            raise InputError(f"{word}: expected a command or KEY=VALUE. {hint}")
        flags.command = word
    return flags


def _dispatch(argv: Sequence[str]) -> int:
    flags = _parse(argv)
    if flags.help or flags.version:
        print(HELP[flags.command] if flags.help else f"optrun {optrun.__version__}")
        return 0
    takes_config = flags.command in ("train", "plot", "compare")
    if not takes_config and (flags.multirun or flags.cfg or flags.config_name):
        raise InputError(f"optrun {flags.command} takes no -m, --cfg or --config-name.")
    if (flags.package or flags.resolve) and not flags.cfg:
        raise InputError("--package and --resolve go with --cfg job.")
    module = "train" if flags.command == "compare" else flags.command
    if flags.shell_completion or flags.cfg:
        module = "completion" if flags.shell_completion else "show_config"
    # Each command imports only what it needs, which is why most of them answer at once.
    with head_start() if module == "train" else nullcontext():
        return import_module(f"optrun._cli.{module}").main(flags)


def program() -> NoReturn:
    # Garbage collection finds nothing while libraries load, and costs a fifth of that time.
    gc.set_threshold(100_000)
    sys.stdout, sys.stderr = PipeSafeStream(sys.stdout), PipeSafeStream(sys.stderr)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # which a terminal sends as it closes
    status = main()
    gc.freeze()  # skip the garbage collection at exit
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    # SIGINT too: a shell starts its background jobs with it ignored.
    interrupts = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, signal.default_int_handler) for number in interrupts}
    try:
        return _dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        return 130
    except (InputError, OSError, MemoryError) as error:
        from optrun._cli.terminal import explain, say_error

        say_error(explain(error))
        return 2 if isinstance(error, InputError) else 1
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
