"""optrun plot"""

from argparse import Namespace

from optrun._cli.words import is_folder


def main(flags: Namespace) -> int:
    # Hydra deletes a key with ~KEY, and a path may begin with ~/.
    if any(is_folder(word) and (word[:1] != "~" or "/" in word) for word in flags.words):
        from optrun._cli import plot_results

        return plot_results.main(flags)
    from optrun._cli import plot_schedules

    return plot_schedules.main(flags)
