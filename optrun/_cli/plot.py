"""optrun plot"""

from argparse import Namespace


def main(flags: Namespace) -> int:

    from optrun._cli import plot_schedules

    return plot_schedules.main(flags)
