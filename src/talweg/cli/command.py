"""What all commands share: arguments that begin with a minus sign, and exit statuses."""

import sys
from enum import IntEnum
from typing import Any, NoReturn

import click

from talweg.cli.output import show_error
from talweg.cli.user_code import describe_user_error
from talweg.errors import DeviceError


class Status(IntEnum):
    """The exit status."""

    SUCCESS = 0
    NO_SUCCESS = 1
    BAD_INPUT = 2
    INTERRUPTED = 130


def exit_with(success: bool) -> NoReturn:
    sys.exit(Status.SUCCESS if success else Status.NO_SUCCESS)


_BAD_INPUT = ValueError, TypeError, OSError, DeviceError


class Command(click.Command):
    """A command that takes `-x^2` for a formula, and reports bad input without a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        is_flag = {name: option.is_flag for option in options for name in option.opts}

        def escape(previous: str, argument: str) -> str:
            """Put a space before a positional argument that Click would take for an option."""
            is_option = argument in is_flag or argument.startswith("--")
            is_value = not is_flag.get(previous, True)
            has_minus = argument.startswith("-") and argument != "-"
            return f" {argument}" if has_minus and not (is_option or is_value) else argument

        return super().parse_args(ctx, list(map(escape, ["", *args], args)))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(Status.INTERRUPTED)
        except BrokenPipeError:  # As after `| head`. Click ends quietly.
            raise
        except (Exception, SystemExit) as error:
            message = describe_user_error(error)
            if not message and not isinstance(error, _BAD_INPUT):
                raise
            show_error(message or str(error))
            sys.exit(Status.BAD_INPUT)
