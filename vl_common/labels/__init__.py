"""Turns a folder into labelled images in upright pixels, for the dataset builder and the masking benchmark alike."""

from vl_common.labels.folder import read_labelled_folder
from vl_common.labels.formats.columns import TableOptions
from vl_common.labels.records import Label, LabelledFolder, LabelledImage

__all__ = ["Label", "LabelledFolder", "LabelledImage", "TableOptions", "read_labelled_folder"]
