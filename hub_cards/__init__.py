"""Dataset folders, the cards that describe them, and publishing."""

from vl_common import public_names

__getattr__, __dir__, __all__ = public_names(
    __name__,
    {
        "publish": ["check_access", "push"],
        "storage.integrity": ["check_folder", "damaged_files"],
    },
)
