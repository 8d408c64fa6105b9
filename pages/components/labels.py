"""The picker of a collection's label column, for Probe and Edit."""

from pages.components import widgets
from svae.analysis.collection import Collection


def select_label_column(collection: Collection) -> str | None:
    """Show a picker of the other columns of `collection`, if it has any, and return the choice.

    The default is the column that colours its map, or None if no column is suitable.
    """
    columns = [name for name in collection.table if name != "sentence"]
    if not columns:
        return None
    none = "(none)" if "(none)" not in columns else ""
    default = collection.default_label if collection.default_label in columns else none
    name = widgets.select_dropdown("Label column", [none, *columns], "label", default, width=200)
    return None if name == none else name
