"""The line editor in which `chat` takes its questions."""

import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prompt_toolkit.key_binding import KeyPressEvent


def line_editor(commands: Collection[str]) -> Callable[[], str]:
    """It raises as `input` does. Its history stays in memory, since questions are private."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.keys import Keys
    from prompt_toolkit.output import create_output

    keys = KeyBindings()

    @keys.add("escape", "enter")
    def _break_line(event: "KeyPressEvent") -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("enter")
    def _send(event: "KeyPressEvent") -> None:
        # A terminal does not mark what is pasted during an answer, and some never do. But no one
        # types so fast that more text is already waiting.
        waiting = event.app.key_processor.input_queue
        is_pasted = any(not isinstance(press.key, Keys) for press in waiting)
        if is_pasted and event.current_buffer.text.strip() not in commands:
            _break_line(event)
        else:
            event.current_buffer.validate_and_handle()

    session: PromptSession[str] = PromptSession(
        "> ",
        multiline=True,
        prompt_continuation="  ",
        key_bindings=keys,
        enable_suspend=True,
        # Answers may be going to a file.
        output=None if sys.stdout.isatty() else create_output(sys.stderr),
    )
    return session.prompt
