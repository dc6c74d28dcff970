"""Takes a visitor's own picture: the field that receives it, and its decoding."""

from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import TypedDict

import gradio as gr
from PIL import Image

from vl_common import images
from vl_common.errors import UserError

MAX_MEGABYTES = 30
MAX_PIXELS = 25_000_000
"""The largest upload. It is below the commands' limit, because any visitor can make the page decode one."""
LONGEST_SIDE = 1280
"""The side to which a larger upload is shrunk. The default models see no more, and it keeps every redrawing quick."""
_DECODING = Lock()
# Gradio's field is as tall as a picture. These rules leave one line of text, or the upload's progress.
UPLOAD_STYLE = """
.upload button:has(> input[type=file]) { min-height: 0; }
.upload button > .wrap { min-height: 72px; padding-top: 28px; flex-direction: row; gap: 0.4em; }
.upload .icon-wrap { display: none; }
"""


class UploadedFile(TypedDict):
    """What Gradio sends of an upload. It has checked that the path is among the uploads."""

    path: str


@dataclass(eq=False)
class ChosenPicture:
    """The picture that a visitor picked or uploaded."""

    image: Image.Image | None = None
    note: str = ""
    """What the page says of it: that it is being read, that it was shrunk, or why there is none."""
    unread_file: Path | None = None
    """The upload, until it has been decoded."""

    @classmethod
    def uploaded(cls, file: UploadedFile) -> "ChosenPicture":
        """Return an upload that `read` has yet to decode."""
        path = Path(file["path"])
        return cls(note=f"Reading {path.name}…", unread_file=path)

    def read(self) -> None:
        """Decode the upload, if there is one. A bad file leaves no image, and the reason in `note`."""
        if self.unread_file is not None:  # a picture that is ready does not wait for another visitor's
            with _DECODING:
                if self.unread_file is not None:
                    self._decode(self.unread_file)

    def _decode(self, path: Path) -> None:
        try:
            image = _load_within_limit(path)
            width, height = image.size
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
            shrunk = f"The picture was shrunk from {width}×{height} to {image.width}×{image.height} pixels."
            self.image, self.note = image, "" if image.size == (width, height) else shrunk
        except UserError as error:
            self.note = str(error)
        finally:
            self.unread_file = None


def upload_field() -> gr.File:
    """Return a field that shows an upload's progress.

    An upload button shows none, and an image field would decode the file itself and say only "Error" of a bad one.
    """
    return gr.File(label="Upload a picture", elem_classes="upload")


def _load_within_limit(path: Path) -> Image.Image:
    limit = f"{MAX_PIXELS:,}"
    try:
        width, height = images.image_size(path, name=path.name)
    except UserError as error:  # a picture over the commands' limit is over the page's too
        raise UserError(str(error).replace(f"{images.MAX_PIXELS:,}", limit)) from None
    if width * height > MAX_PIXELS:
        raise UserError(f"{path.name} is {width}×{height}; the limit is {limit} pixels.")
    return images.load_image(path, name=path.name)
