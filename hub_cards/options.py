"""The options that let a command publish what it writes."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from vl_common.errors import UserError

PushToHub = Annotated[
    str | None,
    typer.Option(metavar="OWNER/NAME", help="Publish the result. The token is checked first.", rich_help_panel="Hub"),
]
Public = Annotated[bool, typer.Option("--public", help="Let anyone see the repository.", rich_help_panel="Hub")]


def publisher(repo_id: str | None, repo_type: str, public: bool) -> Callable[[Path], None]:
    """Check access now, and return what to call with the finished folder. Without `repo_id`, that does nothing."""
    if repo_id is None:
        if public:
            raise UserError("--public needs --push-to-hub")
        return lambda folder: None
    from hub_cards.publish import check_access, push

    check_access(repo_id, repo_type=repo_type, public=public)
    return lambda folder: push(folder, repo_id, public=public)
